"""Run a program with a profiler in its kernels, and write a Perfetto trace of its roles' work and waits."""

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Edit, Options
from mlsysc.tools import flags, inputs

DEFAULT_CTAS = 8
DEFAULT_SPANS = 4096
_SIMULATED = "the simulator has no timing: one nanosecond stands for one simulated instruction"


def _count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    inputs.add_run_flags(parser, device="auto", compares=False)
    group = parser.add_argument_group("profiling")
    group.add_argument("--output", "-o", metavar="PATH", help="the trace (default NAME.trace.json)")
    group.add_argument(
        "--ctas",
        type=_count,
        default=DEFAULT_CTAS,
        help=f"how many of each kernel's first CTAs record (default {DEFAULT_CTAS})",
    )
    group.add_argument(
        "--spans",
        type=_count,
        default=DEFAULT_SPANS,
        help=f"the most spans that one warpgroup records (default {DEFAULT_SPANS})",
    )


def with_profiler(options: Options, ctas: int = DEFAULT_CTAS, spans: int = DEFAULT_SPANS) -> Options:
    """The same options, with the `profile` pass in the pipeline."""
    edit = Edit("insert-after", f"derive-waits:profile{{ctas={ctas} spans={spans}}}")
    return replace(options, edits=(*options.edits, edit))


def main(args: argparse.Namespace) -> int:
    if flags.is_saved(args.file):
        raise refusal("a cubin cannot be profiled", "give its source: the profiler is a pass", at=args.file)
    from mlsysc.compiler import check
    from mlsysc.compiler.driver import build
    from mlsysc.passes.profile import trace

    path = args.output or f"{'stdin' if args.file == '-' else Path(args.file).stem}.trace.json"
    flags.protect_inputs(path, args.file)
    options = with_profiler(flags.options_from(args), args.ctas, args.spans)
    program = flags.warned(build(flags.source_from(args), options), args)
    arguments = inputs.arguments_from(args, program)
    outputs = check.execute(program, arguments, args.device, args.seed, args.timeout or None)
    run = program.last_run
    assert run is not None
    if run.device == "gpu":  # The first launch also fetches the kernel's code.
        outputs = check.execute(program, arguments, args.device, args.seed, args.timeout or None)
    launches = next(each["launches"] for each in program.manifest["variants"] if each["name"] == run.variant)
    tracks = trace.read_tracks(launches, outputs.results[-1])
    if not tracks:
        raise refusal("no kernel was launched for these inputs, so there is nothing to trace", at=args.file)
    flags.write_output(path, json.dumps(trace.perfetto(tracks, run.description)) + "\n", args.file)

    shares, dropped = trace.shares(tracks), max(track.dropped for track in tracks)
    lines = [f"ran on {run.description}, variant {run.variant}", *[_SIMULATED] * (run.device == "sim")]
    for kernel, names in shares.items():
        lines.append(kernel)
        for name, parts in names.items():
            lines.append(f"  {name:<12} " + ", ".join(f"{share:.0%} {what}" for what, share in parts.items()))
    lines.append(f"wrote {path}; open it at ui.perfetto.dev")
    report = {
        "device": run.device,
        "variant": run.variant,
        "trace": path,
        "shares": shares,
        "dropped": dropped,
    }
    print(
        json.dumps(report) if args.json else "\n".join(lines), file=sys.stderr if path == "-" else sys.stdout
    )
    if dropped:
        print(
            f"warning: the trace ends early; --spans={args.spans + dropped} holds all of it", file=sys.stderr
        )
    return 0
