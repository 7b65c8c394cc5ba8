"""Compile MLIR to a cubin and its manifest, NAME.cubin and NAME.json. No GPU is needed.

The default target is the GPU that is present, else sm_90a.
"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import counted, refusal
from mlsysc.compiler.options import TEXT_STAGES
from mlsysc.compiler.source import STANDARD_INPUT, SUFFIXES
from mlsysc.tools import flags

if TYPE_CHECKING:
    from mlsysc.compiler.lowering import Lowering, Observer
    from mlsysc.compiler.pipeline import Call
    from mlsysc.runtime import Program

KIB = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser, needs_file=False)
    parser.add_argument(
        "-o",
        dest="output",
        metavar="PATH",
        help="the output (default NAME.cubin, or standard output for text)",
    )
    ends = parser.add_mutually_exclusive_group()
    ends.add_argument("--emit", choices=(*TEXT_STAGES, "plan", "ptx", "cubin"), help="the stage to stop at")
    ends.add_argument("--stop-after", metavar="PASS", help="emit the IR after a pass")
    ends.add_argument("--stop-before", metavar="PASS", help="emit the IR before a pass")
    group = parser.add_argument_group("looking inside")
    group.add_argument("--list-passes", action="store_true", help="print the pipeline, with your edits")
    group.add_argument(
        "--print-ir-after-all",
        "--mlir-print-ir-after-all",
        action="store_true",
        help="print the IR after each pass on standard error",
    )
    group.add_argument("--time-passes", action="store_true", help="print each pass's time on standard error")


def main(args: argparse.Namespace) -> int:
    if args.list_passes:
        from mlsysc.tools.listing import print_pipeline

        print_pipeline(flags.options_from(args), args.json)
    elif args.file is None:
        raise flags.UsageError(
            "mlsysc: error: no input FILE\nnote: `mlsysc --help` lists the commands and flags"
        )
    elif args.stop_after or args.stop_before or args.emit not in (None, "cubin"):
        _emit_text(args)
    else:
        _save_program(args)
    return 0


def _observer(args: argparse.Namespace) -> "Observer | None":
    if not args.print_ir_after_all and not args.time_passes:
        return None
    from mlsysc.tools.listing import trace

    def observe(work: "Lowering", call: "Call", seconds: float) -> None:
        trace(work.module, call, seconds, args.print_ir_after_all, args.time_passes)

    return observe


def _emit_text(args: argparse.Namespace) -> None:
    source = flags.source_from(args)
    from mlsysc.compiler import driver
    from mlsysc.compiler.lowering import lowering

    with lowering(source, flags.options_from(args)) as work:
        if args.emit == "ptx":
            work.run(work.calls, _observer(args))
            text = work.ptx()[0]
        else:
            calls = work.calls_through(args.emit or args.stop_after or args.stop_before)
            work.run(calls[:-1] if args.stop_before else calls, _observer(args))
            text = work.text()
    if args.remarks:  # Some come only from the last passes, and from ptxas.
        flags.warned(driver.build(source, flags.options_from(args)), args)
    if args.output not in (None, "-") or not args.json:
        flags.write_output(args.output, text, args.file)
    if args.json:
        print(json.dumps({"text": text} if args.output in (None, "-") else {"output": args.output}))


def _save_program(args: argparse.Namespace) -> None:
    if args.output == "-":
        raise flags.UsageError("mlsysc: error: a cubin needs a file name, since its manifest goes beside it")
    if args.emit is None and (args.output or "").endswith((".ptx", *SUFFIXES)):
        raise flags.UsageError(
            f"mlsysc: error: {args.output} would be a cubin\nnote: --emit=STAGE writes text"
        )
    source = flags.source_from(args)
    from mlsysc.compiler import driver, ptxas

    if ptxas.locate() is None:
        raise refusal("ptxas was not found, and a cubin needs it", ptxas.REMEDY)
    program = flags.warned(driver.build(source, flags.options_from(args), _observer(args)), args)
    name = "kernel.cubin" if source.name == STANDARD_INPUT else f"{Path(args.file).stem}.cubin"
    path = Path(args.output or name)
    if path.is_dir() or (args.output or "").endswith("/"):
        path /= name
    flags.protect_inputs(path, args.file)
    manifest = None if path.is_char_device() else program.save(path)
    report = describe(program) | {"cubin": str(path), "manifest": manifest and str(manifest)}
    print(json.dumps(report) if args.json else _summary(report))


def describe(program: "Program") -> dict[str, Any]:
    """Each kernel's schedule and resources."""
    report = program.manifest.get("ptxas", {})
    kernels = [
        {
            "name": launch["kernel"],
            "variant": variant["name"],
            "schedule": launch.get("schedule", ""),
            "threads": launch["block"][0] * launch["block"][1] * launch["block"][2],
            "shared_bytes": launch["shared_bytes"],
            **report.get("kernels", {}).get(launch["kernel"], {}),
        }
        for variant in program.manifest["variants"]
        for launch in variant["launches"]
    ]
    messages = report.get("messages", [])
    return {"function": program.name, "target": program.target, "kernels": kernels, "messages": messages}


def _summary(report: dict[str, Any]) -> str:
    kernels = report["kernels"]
    first = [kernel for kernel in kernels if kernel["variant"] == kernels[0]["variant"]]
    written = " and ".join(filter(None, (report["cubin"], report["manifest"])))
    others = f", {counted(len(kernels) - len(first), 'fallback kernel')}" if len(kernels) > len(first) else ""
    lines = [f"wrote {written} for {report['target']}{others}"]
    for kernel in first:
        spills = f"{kernel['spill_bytes']} bytes spilled" if kernel.get("spill_bytes") else "no spills"
        shared = f"{kernel['shared_bytes'] / KIB:.0f} KiB of shared memory"
        resources = f"{kernel.get('registers')} registers, {spills}, {shared}"
        lines.append(f"{kernel['name']}: " + "; ".join(filter(None, (kernel["schedule"], resources))))
    return "\n".join(lines)
