"""Run MLIR or a saved cubin on a GPU or on the simulator, which also checks for hazards."""

import argparse
import functools
import json
import math
import operator
import os
import sys
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import counted, refusal
from mlsysc.compiler.scripts import split_name
from mlsysc.errors import HazardError
from mlsysc.tools import flags, inputs
from mlsysc.tools.guard import FAILED

if TYPE_CHECKING:
    from mlsysc.runtime import Program

_NO_REFERENCE = "this IR carries no source to compare with; --reference=FILE gives one"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    group = inputs.add_run_flags(parser, device="auto")
    group.add_argument("--check", action="store_true", help="compare with a float64 evaluation of the source")
    group.add_argument(
        "--output",
        "-o",
        nargs="+",
        action="extend",
        metavar="C.npy",
        help="a file for each result, then for each argument that is written",
    )
    group.add_argument(
        "--counters", action="store_true", help="simulate, and print traffic and bank conflicts"
    )


def _output_names(program: "Program") -> list[str]:
    spec = program.spec
    written = [
        f"arg{value.index}" for value in spec.arguments if value.written and value.index not in spec.results
    ]
    return [*(f"result{position}" for position in range(len(spec.results))), *written]


def _check_output_paths(args: argparse.Namespace, names: list[str]) -> None:
    """Before the run, which may be long."""
    if len(args.output) != len(names):
        raise refusal(
            f"the program has {counted(len(names), 'output')}, but --output gives {len(args.output)}"
        )
    if len(set(map(os.path.realpath, args.output))) < len(names):
        raise flags.UsageError("error: --output names one file twice")
    for path in args.output:
        flags.protect_inputs(path, args.file, *split_name(args.reference or "")[:1])
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise refusal("cannot write this file: its folder does not exist", at=path)


def _device(args: argparse.Namespace, only_hazards: bool) -> str:
    if args.device == "gpu" and args.counters:
        raise flags.UsageError(
            "error: --counters come from the simulator, so they cannot go with --device=gpu"
        )
    if args.device == "gpu" and only_hazards:
        raise refusal(f"nothing can be checked on a GPU: {_NO_REFERENCE}", "--device=sim checks for hazards")
    return "sim" if args.counters or only_hazards else str(args.device)


def _type(array: Any) -> str:
    return "x".join([*map(str, array.shape), array.dtype.name]) if hasattr(array, "shape") else repr(array)


def main(args: argparse.Namespace) -> int:
    checking = args.check or args.reference or args.rtol is not None or args.atol is not None
    program = flags.program_from(args)
    from mlsysc.compiler import check

    names = _output_names(program)
    if args.output:
        _check_output_paths(args, names)
    arguments = inputs.arguments_from(args, program)
    reference = inputs.reference_from(args, program) if checking else None
    device = _device(args, only_hazards=checking and reference is None)
    report: dict[str, Any] = {"function": program.name, "target": program.target, "seed": args.seed}
    try:
        outputs = check.execute(program, arguments, device, args.seed, args.timeout or None)
    except HazardError as hazard:
        if args.json:
            found = {"kind": getattr(hazard, "kind", None), "message": str(hazard)}
            print(json.dumps(report | {"device": "sim", "ok": False, "hazard": found}))
        raise HazardError(f"{hazard}\nnote: this ran on the simulator") from hazard
    run = program.last_run
    assert run is not None
    arrays = [*outputs.results, *(outputs.written[int(name[3:])] for name in names[len(outputs.results) :])]
    lines = [
        f"{program.name}({', '.join(map(_type, arguments))}) -> {', '.join(map(_type, arrays)) or 'nothing'}",
        f"ran on {run.description}, variant {run.variant}" + ("; no hazards" if run.device == "sim" else ""),
    ]
    report |= {"device": run.device, "description": run.description, "variant": run.variant}
    report |= {"schedule": run.schedule, "shapes": [list(getattr(x, "shape", ())) for x in arguments]}
    if run.counters:
        counters = functools.reduce(operator.add, run.counters)
        report["counters"] = counters.as_dict()
        lines += [str(counters)] if args.counters else []

    comparisons = {}
    if reference is not None:
        expected = check.evaluate(
            reference, arguments, flags.options_from(args).function if args.reference else None
        )
        comparisons = check.compare(expected, outputs, args.rtol, args.atol)
    wrong = check.failures(comparisons)
    if checking and reference is None:
        lines.append(f"only hazards were checked: {_NO_REFERENCE}")
    elif checking and not wrong:
        lines += [f"check passed: {name}: {each}" for name, each in comparisons.items()] or [
            "no output to check"
        ]
    if args.output:
        inputs.write_arrays(args.output, arrays)
        lines.append(f"wrote {', '.join(args.output)}")

    report |= {"ok": not wrong, "checks": {name: _as_json(each) for name, each in comparisons.items()}}
    print(json.dumps(report) if args.json else "\n".join(lines), flush=True)
    for line in wrong:
        print(refusal(f"check failed: {line}", at=args.file), file=sys.stderr)
    if wrong:
        print("note: `mlsysc bisect` with the same flags looks for the pass at fault", file=sys.stderr)
    return FAILED if wrong else 0


def _as_json(comparison: Any) -> dict[str, Any]:
    numbers = {key: float(getattr(comparison, key)) for key in ("max_error", "rtol", "atol")}
    return {
        "ok": bool(comparison.ok),
        "wrong": int(comparison.wrong),
        "total": int(comparison.total),
        **{key: number if math.isfinite(number) else None for key, number in numbers.items()},
    }
