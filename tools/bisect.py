"""Name the first pass after which the result is wrong or a hazard appears.

The exit status is 0 if the program is right, and 1 if it is not.
"""

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import Source
from mlsysc.errors import HazardError, LaunchError
from mlsysc.tools import flags, inputs
from mlsysc.tools.guard import FAILED

if TYPE_CHECKING:
    from mlsysc.compiler.bisection import Finding
    from mlsysc.runtime import Program

SHOWN_LINES = 40
SHOWN_COLUMNS = 160


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_compile_flags(parser)
    inputs.add_run_flags(parser, device="sim")


def main(args: argparse.Namespace) -> int:
    if flags.is_saved(args.file):
        raise refusal("bisect compiles many times, so it needs the MLIR and not a cubin", at=args.file)
    source = flags.source_from(args)
    from mlsysc.compiler import check
    from mlsysc.compiler.bisection import Bisection

    trials: list[dict[str, str]] = []

    def report(name: str, outcome: str) -> None:
        trials.append({"trial": name, "outcome": outcome})
        print(f"{name}: {outcome}", file=sys.stderr if args.json else sys.stdout, flush=True)

    bisection = Bisection(source, flags.options_from(args), args.device != "sim", report)
    whole = bisection.compile()
    arguments = inputs.arguments_from(args, whole)
    reference = inputs.reference_from(args, whole)
    expected = reference and check.evaluate(
        reference, arguments, flags.options_from(args).function if args.reference else None
    )

    def differences(outputs: check.Outputs) -> str | None:
        return "\n".join(check.failures(check.compare(expected, outputs, args.rtol, args.atol))) or None

    def judge(program: "Program") -> str | None:
        try:
            outputs = check.execute(program, arguments, args.device, args.seed, args.timeout or None)
        except HazardError as hazard:
            return str(hazard)
        except LaunchError as failure:
            if args.device == "sim":
                raise
            raise LaunchError(
                f"{failure}\nnote: a GPU cannot go on after a fault; bisect with --device=sim"
            ) from None
        return differences(outputs) if expected else None

    def judge_text(text: str) -> str | None:
        got = check.evaluate(Source(source.name, text), arguments)
        written = {position: each.values for position, each in got.written.items()}
        return differences(check.Outputs([each.values for each in got.results], written))

    symptom = judge(whole)
    report("the whole pipeline", "wrong" if symptom else "right")
    finding = bisection.search(symptom, judge, judge_text if expected else None) if symptom else None
    device = whole.last_run.description if whole.last_run else "simulator"
    if args.json:
        print(json.dumps(_as_json(finding) | {"device": device, "trials": trials}))
    elif finding is None:
        checked = "the result is right" if expected else "there is no reference for the result"
        print(
            f"no pass is at fault on {device}: {checked}"
            + (", and no hazard appears" if "sim" in device else "")
        )
    else:
        print(_describe(finding, device))
    return FAILED if finding else 0


def _culprit(finding: "Finding") -> str | None:
    return (
        finding.suspects[0].call.label if len(finding.suspects) == 1 and not finding.input_suspected else None
    )


def _as_json(finding: "Finding | None") -> dict[str, Any]:
    if finding is None:
        return {"ok": True, "pass": None}
    suspects = [step.call.label for step in finding.suspects]
    return {"ok": False, "pass": _culprit(finding), "suspects": suspects, "symptom": finding.symptom}


def _describe(finding: "Finding", device: str) -> str:
    from mlsysc.compiler.history import difference

    symptom = f"on {device}: {finding.symptom}"
    if (culprit := _culprit(finding)) is None:
        names = ["the input itself"] * finding.input_suspected + [
            step.call.label for step in finding.suspects
        ]
        return f"\nthe fault is in one of these, which no trial separates: {', '.join(names)}\n{symptom}"
    change = [
        line[:SHOWN_COLUMNS] for line in difference(finding.suspects[0].before, finding.suspects[0].after)
    ]
    if len(change) > SHOWN_LINES:
        change[SHOWN_LINES:] = [f"... and {len(change) - SHOWN_LINES} more lines"]
    return "\n".join(
        [
            f"\nthe first bad pass is {culprit}",
            symptom,
            "\nwhat it changed:" if change else "\nit changed nothing, unlike the pass that it replaces",
            *change,
            f"\n--stop-before={culprit} and --stop-after={culprit} print the whole IR",
        ]
    )
