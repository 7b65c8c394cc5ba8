"""Check and time the kernels that this card's target can compile, and write a report to pass on.

Most targets have run only on the simulator, so a report from such a card is news. It names the card, the
driver and the versions of the tools. Without a card, only the checks run, on the simulator.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING

import mlsysc
from mlsysc.compiler.messages import counted, quoted, refusal
from mlsysc.tools import flags
from mlsysc.tools.guard import FAILED

if TYPE_CHECKING:
    from mlsysc.tools.trials import Outcome, Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="the default is that of the GPU that is present")
    parser.add_argument(
        "--device",
        choices=("auto", "gpu", "sim"),
        default="auto",
        help="auto simulates when no card can run the target (default auto)",
    )
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="run the trials whose names have this"
    )
    parser.add_argument(
        "--seconds", type=flags.seconds, default=1.0, help="GPU time for each timing (default 1)"
    )
    parser.add_argument(
        "--output", "-o", default="report.md", metavar="FILE", help="the report (default report.md)"
    )


def _apart(trial: "Trial", target: str, seconds: float) -> "Outcome":
    """A fault leaves a process's GPU unusable, so each trial has its own process."""
    from mlsysc.tools.trials import Outcome, run_trial

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(run_trial, trial, target, "gpu", seconds).result()
        except BrokenProcessPool:
            return Outcome(error="the process died")


def _row(name: str, outcome: "Outcome") -> str:
    figures = [(outcome.microseconds, ".1f"), (outcome.tflops, ".0f"), (outcome.ratio, ".2f")]
    cells = [name, "FAILED" if outcome.error else "right", outcome.resources]
    return "| " + " | ".join([*cells, *("" if n is None else format(n, form) for n, form in figures)]) + " |"


def _heading(target: str, card: str | None) -> list[str]:
    from mlsysc.compiler import ptxas
    from mlsysc.runtime.cuda.driver import driver_version

    assembler, driver = ptxas.find(), driver_version()
    tools = [f"mlsysc {mlsysc.__version__}", f"ptxas {assembler.version}" if assembler else "no ptxas"]
    tools += [f"driver for CUDA {driver[0]}.{driver[1]}"] if driver and card else []
    return [
        f"# {target} on {card or 'the simulator'}",
        "",
        ", ".join(tools) + ". A ratio is PyTorch's time over ours.",
        "",
        "| Trial | Result | Registers, spills, shared memory | us | TFLOP/s | Ratio |",
        "|---|---|---|---|---|---|",
    ]


def main(args: argparse.Namespace) -> int:
    from mlsysc.compiler.cards import default_target
    from mlsysc.dialects.target import find_target
    from mlsysc.runtime import gpus
    from mlsysc.tools.trials import run_trial, trials_for

    target = find_target(args.target or default_target())
    card = next((gpu for gpu in gpus() if args.device != "sim" and gpu.runs_ptx(target.name)), None)
    if card is None and args.device == "gpu":
        raise refusal(f"no GPU here can run {target.name}", "--device=sim runs the checks on the simulator")
    known = trials_for(target)
    trials = [trial for trial in known if any(text in trial.name for text in args.only or [""])]
    if not trials:
        names = "; ".join(trial.name for trial in known)  # The names have commas.
        raise flags.UsageError(
            refusal(f"no trial is named like {quoted(args.only[0])}", f"the trials are {names}")
        )
    lines, details, failures = _heading(target.name, f"{card.name}, {card.sms} SMs" if card else None), [], 0
    print(*lines, sep="\n")
    for trial in trials:
        outcome = (
            _apart(trial, target.name, args.seconds) if card else run_trial(trial, target.name, "sim", 0)
        )
        lines.append(_row(trial.name, outcome))
        print(lines[-1], flush=True)
        details += [
            "",
            f"## {trial.name}",
            "",
            "```text",
            *filter(None, [outcome.schedule, outcome.error]),
            "```",
        ]
        failures += bool(outcome.error)
        # After each trial, in case the next one takes the machine down.
        flags.write_output(args.output, "\n".join([*lines, *details, ""]))
    print(f"\nwrote {args.output}: {counted(len(trials), 'trial')}, {failures} failed")
    return FAILED if failures else 0
