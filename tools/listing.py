"""Prints the pipeline, the passes and what they did."""

import inspect
import json
import sys

from mlir import ir

from mlsysc.compiler import pipeline, plugins
from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.options import Options
from mlsysc.compiler.parsing import to_text
from mlsysc.passes.registry import PASSES


def purpose(name: str) -> str:
    """The first line of a pass's docstring."""
    if name not in PASSES:
        return "Upstream MLIR."
    return (inspect.getdoc(PASSES[name]) or "").partition("\n")[0]


def print_pipeline(options: Options, as_json: bool = False) -> None:
    """Print the passes in order, then those that are registered and not in the pipeline."""
    plugins.load(options.load)
    with session():
        calls = pipeline.plan(options.edits)
    rows = [(call.stage, call.label, call.optional, purpose(call.name)) for call in calls]
    unused = sorted(set(PASSES) - {call.name for call in calls})
    rows += [("not in the pipeline", name, True, purpose(name)) for name in unused]
    if as_json:
        print(
            json.dumps(
                [dict(zip(("stage", "name", "optional", "purpose"), row, strict=True)) for row in rows]
            )
        )
        return
    width, last = max(len(row[1]) for row in rows), None
    groups = [call.group for call in calls] + [""] * len(unused)
    for (stage, label, optional, text), group, earlier in zip(rows, groups, ["", *groups], strict=False):
        if stage != last:
            print(f"{stage}:")
        if group not in ("", earlier):
            print(f" [{group}]")
        print(f"  {label:<{width}}  {'optional' if optional else 'required'}  {text}")
        last = stage


def trace(module: ir.Module, call: pipeline.Call, seconds: float, print_ir: bool, print_time: bool) -> None:
    """Report on standard error on a pass that has just run."""
    label = call.label or call.name
    if print_ir:
        print(f"// -----// IR Dump After {label} //----- //\n{to_text(module)}", file=sys.stderr)
    if print_time:
        print(f"{seconds * 1000:8.1f} ms  {label}", file=sys.stderr)
