"""Predict a program's time on a Hopper card, with no card, and say what limits it.

mlsysc estimate matmul.mlir --size=4096
mlsysc estimate kernels.py:attention --size=1x32x4096x4096 --trace=attention.json
"""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import counted
from mlsysc.errors import CompileError
from mlsysc.tools import flags, inputs
from mlsysc.tools.chart import Bar, bar_chart

if TYPE_CHECKING:
    from mlsysc.compiler.estimate import Estimate
    from mlsysc.runtime import Program

CARDS = ("h100", "h200")
SHOWN_LOADS = 4


def add_estimate_flag(group: Any) -> None:
    """For a command that otherwise measures."""
    group.add_argument(
        "--estimate",
        nargs="?",
        const=CARDS[0],
        choices=CARDS,
        type=str.lower,
        metavar="CARD",
        help=f"use no GPU, and estimate the times for {' or '.join(CARDS)} (default {CARDS[0]})",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    group = parser.add_argument_group("estimating")
    flags.add_size_flags(group)
    group.add_argument(
        "--input",
        nargs="+",
        action="extend",
        metavar="A.npy",
        help="a file for each array and a number for each scalar, where the time depends on their values",
    )
    group.add_argument("--card", choices=CARDS, default=CARDS[0], type=str.lower, help=f"default {CARDS[0]}")
    group.add_argument("--trace", metavar="FILE.json", help="write a timeline that Perfetto opens")


def _lines(found: "Estimate") -> Iterator[str]:
    for kernel in found.kernels:
        limit = f"waits, then {kernel.limit}" if kernel.is_waiting else kernel.limit
        yield f"{kernel.kernel}: {kernel.microseconds:,.1f} us, limited by {limit}"
        ctas = counted(kernel.ctas, "CTA")
        yield f"  {ctas}, up to {kernel.resident} on an SM, at {kernel.megahertz:.0f} MHz"
        yield "  busy: " + ", ".join(
            f"{unit} {x:.0%}" for unit, x in list(kernel.loads.items())[:SHOWN_LOADS]
        )
        for wait in kernel.waits:
            yield f"  {wait.line}: {wait.role} waits {wait.share:.0%} of its time for {wait.waits_for}"
    yield from (f"assumed: {assumption}" for assumption in found.assumptions)


def main(args: argparse.Namespace) -> int:
    from mlsysc.compiler.estimate import estimate
    from mlsysc.compiler.estimate.examples import ASSUMED_SCALAR, describe, example_arguments

    if args.trace:
        flags.protect_inputs(args.trace, args.file, *(args.input or ()))
    program = flags.program_from(args)
    arguments = inputs.arguments_from(args, program) if args.input else example_arguments(program, args.size)
    found = estimate(program, arguments, args.card)
    heading = (
        f"{program.name}({describe(arguments)}): an estimated {found.microseconds:,.1f} us on an {found.card}"
    )
    lines = [heading, *_lines(found)]
    if not args.input and any(x.kind == "scalar" and x.dtype.is_integer for x in program.spec.arguments):
        lines.append(f"assumed: integer arguments are {ASSUMED_SCALAR}; --input gives others")
    if args.trace:
        flags.write_output(args.trace, json.dumps(found.perfetto()) + "\n", args.file)
        lines.append(f"wrote {args.trace}; open it at ui.perfetto.dev")
    report = {"function": program.name, "arguments": describe(arguments), **found.as_dict()}
    print(
        json.dumps(report) if args.json else "\n".join(lines),
        file=sys.stderr if args.trace == "-" else sys.stdout,
    )
    return 0


def sweep(
    compiled: "Mapping[str, Program | CompileError]",
    sizes: Sequence[Any],
    plot: str | None,
    args: argparse.Namespace,
) -> int:
    """What `mlsysc bench --estimate` does with the programs that it would have timed."""
    from mlsysc.compiler.estimate import estimate
    from mlsysc.compiler.estimate.examples import describe, example_arguments

    first = next(program for program in compiled.values() if not isinstance(program, CompileError))
    card, rows, bars, lines = args.estimate.upper(), list[dict[str, Any]](), list[Bar](), list[str]()
    for size in sizes:
        arguments = example_arguments(first, size)
        lines.append(f"{first.name}({describe(arguments)}), estimated for an {card}")
        for name, program in compiled.items():
            row = {"arguments": describe(arguments), "name": name, "microseconds": None, "estimated": True}
            if isinstance(program, CompileError):
                rows.append(row | {"error": str(program)})
                length, caption = 0.0, "does not compile"
            else:
                found = estimate(program, arguments, card)
                rows.append(
                    row | {key: getattr(found, key) for key in ("microseconds", "limit", "assumptions")}
                )
                length, caption = found.microseconds, f"about {found.microseconds:,.1f} us, {found.limit}"
            bars.append(Bar(f"{row['arguments']}: {name}" if len(sizes) > 1 else name, length, caption))
            lines.append(f"  {name:{max(map(len, compiled))}}  {caption}")
    if plot:
        subtitle = f"The estimated time of one call on an {card}; shorter is better"
        flags.write_output(plot, bar_chart(first.name, subtitle, bars), args.file)
    lines += [
        f"assumed: {text}" for text in dict.fromkeys(x for row in rows for x in row.get("assumptions", ()))
    ]
    report = {"function": first.name, "gpu": card, "estimated": True, "rows": rows, "plot": plot}
    print(json.dumps(report) if args.json else "\n".join([*lines, *[f"wrote {plot}"] * bool(plot)]))
    return 0
