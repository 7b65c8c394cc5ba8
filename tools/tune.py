"""Find the fastest schedule on this GPU, and keep it in a record that later compiles of the source use.

Candidates compile in parallel. Each one's results are checked, and one that fails, faults or hangs is
left out. Keys that --schedule gives stay as they are.

  mlsysc tune matmul.mlir --size=512x512x32768 --seconds=30
  mlsysc tune kernels.py:gemm --size=4096 --vary rows=64,128 --vary columns=128,256
"""

import argparse
import collections
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from mlsysc.compiler.messages import counted, refusal
from mlsysc.tools import estimate, flags

if TYPE_CHECKING:
    from mlsysc.compiler.tuner.search import Tuning

MAX_JOBS = 64
SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    group = parser.add_argument_group("tuning")
    flags.add_size_flags(group)
    group.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=A,B,...",
        help="values to try for a constant of a Python kernel, or for a schedule key",
    )
    group.add_argument("--seconds", type=flags.seconds, default=60.0, help="the time budget (default 60)")
    group.add_argument(
        "--timeout",
        type=flags.seconds,
        default=5.0,
        metavar="SECONDS",
        help="when one call has hung (default 5)",
    )
    group.add_argument(
        "--jobs",
        type=int,
        choices=range(1, MAX_JOBS + 1),
        metavar="N",
        help="compilers to run at once (default: one a core, up to 16)",
    )
    group.add_argument("--no-save", action="store_true", help="print the result, but write no record")
    estimate.add_estimate_flag(group)


def _summary(tuning: "Tuning") -> str:
    counts = collections.Counter(each.outcome for each in tuning.candidates)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    timed = sorted(
        (each for each in tuning.candidates if each.speedup), key=lambda each: -(each.speedup or 0)
    )
    lines = [f"tried {counted(len(tuning.candidates), 'schedule')}: {outcomes}"]
    lines += [f"  {each.speedup:.3f}  {each.name or 'default'}" for each in timed[:SHOWN]]
    if best := " ".join(filter(None, [*map("=".join, tuning.constants.items()), tuning.schedule])):
        lines.append(f"best: {tuning.microseconds:.1f} us, {tuning.speedup:.3f} of the default, with {best}")
    else:
        lines.append(f"best: {tuning.microseconds:.1f} us, with the default schedule")
    return "\n".join(lines + [f"wrote {tuning.record}"] * bool(tuning.record))


def main(args: argparse.Namespace) -> int:
    if flags.is_saved(args.file):
        raise flags.UsageError(refusal("a cubin is compiled already", "tune its source", at=args.file))
    vary = flags.axes_from("--vary", args.vary, "rows=64,128")
    source = flags.kernel_from(args) if flags.is_python(args.file) else flags.source_from(args)
    from mlsysc.compiler.tuner.sources import tune_source

    tuning = tune_source(
        source,
        flags.options_from(args),
        vary=vary,
        size=args.size,
        seed=args.seed,
        seconds=args.seconds,
        timeout=args.timeout,
        jobs=args.jobs,
        save=not args.no_save,
        estimate=args.estimate,
    )
    flags.warned(tuning.program, args)
    for each in tuning.candidates:
        if each.outcome in ("wrong", "failed"):
            what = "gave wrong results" if each.outcome == "wrong" else "did not run"
            print(f"warning: {each.name} {what}: {each.detail.splitlines()[0]}", file=sys.stderr)
    report = {
        "function": tuning.program.name,
        "schedule": tuning.schedule,
        "constants": tuning.constants,
        "microseconds": tuning.microseconds,
        "default_microseconds": tuning.default_microseconds,
        "estimated": bool(args.estimate),
        "record": tuning.record and str(tuning.record),
        "candidates": list(map(dataclasses.asdict, tuning.candidates)),
    }
    caution = (
        f"\nall times are estimates for an {args.estimate.upper()}; nothing ran" if args.estimate else ""
    )
    print(json.dumps(report) if args.json else _summary(tuning) + caution)
    return 0
