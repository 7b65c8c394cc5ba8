"""Time MLIR or a saved cubin on a GPU, after checking its results.

A plain matrix product is timed beside cuBLAS if PyTorch is installed; a ratio above 1 means faster than it.

  mlsysc bench matmul.mlir --size=4096
  mlsysc bench matmul.mlir --sweep stages=2,3,4 --sweep cluster=1x1,2x1
  mlsysc bench matmul.mlir --load=mine.py --insert-after=pipeline:mine --sweep
"""

import argparse
import itertools
import json
import math
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import quoted, refusal
from mlsysc.compiler.options import RUNGS, Options
from mlsysc.errors import CompileError
from mlsysc.tools import estimate, flags
from mlsysc.tools.chart import Bar, bar_chart
from mlsysc.tools.guard import FAILED
from mlsysc.tools.inputs import DEFAULT_TIMEOUT

if TYPE_CHECKING:
    from mlsysc.runtime import Program
    from mlsysc.tools.measure import Row

MAX_SETTINGS = 256


@dataclass(frozen=True)
class Sweep:
    settings: dict[str, Options]
    sizes: list[Any]
    constants: dict[str, list[str]] = field(default_factory=dict)
    """What each setting adds to `--set`."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    group = parser.add_argument_group("timing")
    flags.add_size_flags(group)
    group.add_argument(
        "--sweep",
        action="append",
        nargs="?",
        const="",
        metavar="KEY=A,B,...",
        help="time each value of a schedule key, a constant, `rung` or `size`; repeat it for all "
        "combinations. With or without a key, edits of the pipeline are timed on and off",
    )
    group.add_argument(
        "--plot", metavar="FILE.svg", help="draw the times (default for a sweep: NAME.sweep.svg)"
    )
    group.add_argument(
        "--seconds",
        type=flags.seconds,
        default=2.0,
        help="about how much GPU time to spend on each size (default 2)",
    )
    group.add_argument(
        "--timeout",
        type=flags.seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"how long to wait for one call (default {DEFAULT_TIMEOUT:g})",
    )
    group.add_argument("--no-check", action="store_true", help="do not compare with the float64 evaluator")
    estimate.add_estimate_flag(group)


def _usage(message: str, *notes: str) -> flags.UsageError:
    return flags.UsageError(refusal(message, *notes))


def _with(options: Options, key: str, value: str) -> Options:
    if key != "rung":
        return options.with_schedule(f"{key}={value}")
    if value not in map(str, RUNGS):
        raise _usage(f"a rung is from {RUNGS[0]} to {RUNGS[-1]}, not {quoted(value)}")
    return replace(options, rung=int(value))


def plan_sweep(args: argparse.Namespace) -> Sweep:
    base, axes = flags.options_from(args), flags.axes_from("--sweep", args.sweep, "stages=2,3,4")
    if not axes and not base.edits:
        raise _usage(
            "--sweep has nothing to vary",
            "give it a key, as in --sweep stages=2,3,4, or edit the pipeline, as in --insert-after=PASS:NEW",
        )
    if flags.is_saved(args.file) and (axes.keys() - {"size"} or base.edits):
        raise _usage("a cubin is compiled already, so only `size` can be swept")
    size_parser = flags.Parser(prog="mlsysc bench")
    flags.add_size_flags(size_parser)
    sizes = [size_parser.parse_args([f"--size={text}"]).size for text in axes.pop("size", [])] or [args.size]
    if (count := math.prod(map(len, axes.values()))) > MAX_SETTINGS:
        raise _usage(f"this sweep has {count} combinations, and the limit is {MAX_SETTINGS}")
    known = flags.kernel_from(args).defaults if flags.is_python(args.file) else {}
    sweep = Sweep({}, sizes)
    for values in itertools.product(*axes.values()):
        options, label = base, ",".join(map("=".join, zip(axes, values, strict=True)))
        for key, value in zip(axes, values, strict=True):
            options = options if key in known else _with(options, key, value)
        settings = {f"{label} edits off".lstrip(): replace(options, edits=())} if base.edits else {}
        settings[f"{label} edits on".lstrip() if base.edits else label or "mlsysc"] = options
        sweep.settings.update(settings)
        constants = [f"{key}={value}" for key, value in zip(axes, values, strict=True) if key in known]
        sweep.constants.update(dict.fromkeys(settings, constants) if constants else {})
    return sweep


def _compile_all(args: argparse.Namespace, sweep: Sweep) -> "dict[str, Program | CompileError]":
    """A setting that does not compile becomes a row with its error, unless none compiles."""
    from tqdm import tqdm

    from mlsysc.compiler.driver import build

    if len(sweep.settings) == 1 and flags.is_saved(args.file):
        return dict.fromkeys(sweep.settings, flags.program_from(args))
    source = None if sweep.constants else flags.source_from(args)
    compiled: dict[str, Program | CompileError] = {}
    for name, options in tqdm(sweep.settings.items(), "compiling", leave=False, disable=None):
        try:
            compiled[name] = flags.warned(
                build(source or flags.source_from(args, sweep.constants[name]), options), args
            )
        except CompileError as error:
            compiled[name] = error
    errors = [error for error in compiled.values() if isinstance(error, CompileError)]
    if len(errors) == len(compiled):
        raise errors[0]
    return compiled


def _caption(row: "Row") -> str:
    if row.microseconds is None:
        return "wrong result" if row.check == "failed" else "does not compile"
    speed = f"{row.tflops:.0f} TFLOP/s" if row.tflops else f"{row.gigabytes_per_second:.0f} GB/s"
    ratio = f", {row.ratio:.3f} of cuBLAS" if row.ratio and not row.is_peer else ""
    return f"{row.microseconds:.1f} us, {speed}{ratio}"


def _line(row: "Row", width: int) -> str:
    remarks = [f"noise {row.noise:.1%}"] if row.noise is not None else []
    remarks += ["not checked"] * (row.check == "skipped") + [row.schedule] * bool(row.schedule)
    line = f"  {row.name:{width}}  {_caption(row)}" + (f" ({'; '.join(remarks)})" if remarks else "")
    return line + "".join(f"\n    {text}" for text in row.error.splitlines())


def _plot(name: str, gpu: str, tables: "dict[str, list[Row]]") -> str:
    bars = [
        Bar(
            f"{shapes}: {row.name}" if len(tables) > 1 else row.name,
            row.microseconds or 0,
            _caption(row),
            row.is_peer,
        )
        for shapes, rows in tables.items()
        for row in rows
    ]
    title = name if len(tables) > 1 else f"{name}({next(iter(tables))})"
    return bar_chart(title, f"The time of one call on {gpu}; shorter is better", bars)


def main(args: argparse.Namespace) -> int:
    plot = args.plot
    if args.sweep is None:
        sweep = Sweep({"mlsysc": flags.options_from(args)}, [args.size])
    else:
        sweep = plan_sweep(args)
        plot = plot or f"{'stdin' if args.file == '-' else Path(args.file).stem}.sweep.svg"
    if plot and not (plot.endswith(".svg") and os.path.isdir(os.path.dirname(plot) or ".")):
        raise _usage(f"--plot takes an .svg file in a folder that exists, not {quoted(plot)}")
    compiled = _compile_all(args, sweep)
    if args.estimate:
        return estimate.sweep(compiled, sweep.sizes, plot, args)

    from mlsysc.tools.measure import Session

    session = Session(
        compiled, seed=args.seed, seconds=args.seconds, timeout=args.timeout, check=not args.no_check
    )
    tables: dict[str, list[Row]] = {}
    for size in sweep.sizes:
        shapes, rows = session.measure(size)
        tables[shapes] = rows
        if not args.json:
            width = max(len(row.name) for row in rows)
            print(
                f"{session.name}({shapes}) on {session.gpu.name}",
                *(_line(row, width) for row in rows),
                sep="\n",
            )
    if plot:
        flags.write_output(plot, _plot(session.name, session.gpu.name, tables), args.file)
    if args.json:
        listed = [{"arguments": shapes, **vars(row)} for shapes, rows in tables.items() for row in rows]
        print(json.dumps({"function": session.name, "gpu": session.gpu.name, "rows": listed, "plot": plot}))
    elif plot:
        print(f"wrote {plot}")
    for note in session.notes:
        print(f"note: {note}", file=sys.stderr)
    wrong = [row for rows in tables.values() for row in rows if row.check == "failed"]
    for row in wrong:
        print(
            refusal(f"check failed, so {row.name} was not timed: {row.error}", at=args.file), file=sys.stderr
        )
    return FAILED if wrong else 0
