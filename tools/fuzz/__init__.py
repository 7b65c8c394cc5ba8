"""Draw random programs, check their results, and shrink those that fail. docs/fuzzing.md describes it."""

import argparse
import contextlib
import math
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, get_args

from mlsysc.compiler import pipeline, plugins
from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.messages import counted
from mlsysc.compiler.options import Edit, EditKind
from mlsysc.compiler.worker import available_cores
from mlsysc.dialects.schedule import Schedule
from mlsysc.tools import flags
from mlsysc.tools.fuzz.campaign import Campaign
from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.draw import STYLES, Request, draw_case
from mlsysc.tools.fuzz.trial import judge

__all__ = ["replay"]

LISTED_FILES = 4


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE.py", help="cases to try again, in place of drawn ones")
    add("--device", choices=("sim", "gpu"), default="sim", help="where programs run (default sim)")
    add("--seed", type=int, default=0, help="the first program's seed; the others follow it (default 0)")
    add("--count", type=_count, default=1000, help="how many programs to draw (default 1000)")
    add("--seconds", type=flags.seconds, default=math.inf, help="start no program after this time")
    add("--shrink-seconds", type=float, default=300, help="the time for shrinking failures (default 300)")
    add("--timeout", type=flags.seconds, default=120, help="when a program counts as hung (default 120)")
    add("--jobs", type=_count, default=available_cores(), help="worker processes (default: one a core)")
    add("--failures", type=Path, default=Path("failures"), metavar="FOLDER", help="where failing cases go")
    add("--style", action="append", choices=STYLES, help="draw only programs of this kind")
    add("--containing", type=_pattern, default="", metavar="REGEX", help="draw only sources that match")
    add("--show", action="store_true", help="print the first seed's case, and run nothing")
    group = parser.add_argument_group("compiling", "A target or a schedule that is not given is drawn.")
    group.add_argument("--target", help="the one target to compile for")
    group.add_argument("--schedule", metavar="KEY=VALUE,...", help="the one schedule; '' is the default")
    group.add_argument("--load", action="append", metavar="FILE.py", help="register a file's passes")
    for kind in get_args(EditKind):
        metavar = "PASS" if kind == "skip" else "PASS:NEW"
        group.add_argument(f"--{kind}", action="append", metavar=metavar, help="as when compiling")


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `mlsysc.compile` that the flags fix."""
    options = {name: getattr(args, name) for name in ("target", "insert_after", "insert_before", "replace")}
    options["skip"], options["load"] = args.skip, args.load and list(map(os.path.abspath, args.load))
    options["schedule"] = None if args.schedule is None else list(filter(None, args.schedule.split(",")))
    return {name: value for name, value in options.items() if value is not None}


def _check(options: dict[str, Any]) -> None:
    """Refuse a misspelt flag once, and not for each program."""
    with session():
        plugins.load(options.get("load", ()))
        Schedule.parse(",".join(options.get("schedule", ())))
        kinds = get_args(EditKind)
        pipeline.plan(Edit(kind, text) for kind in kinds for text in options.get(kind.replace("-", "_"), ()))


def _report(campaign: Campaign) -> None:
    for cause, failures in campaign.by_cause().items():
        paths = [str(failure.path(campaign.folder)) for failure in failures[:LISTED_FILES]]
        print(f"{len(failures):5}  {cause}\n       {' '.join(paths)}", flush=True)


def main(args: argparse.Namespace) -> int:
    _check(options := _options(args))
    request = Request(args.device, tuple(args.style or STYLES), options, args.containing)
    if args.show:
        print(draw_case(args.seed, request).text(f"The program of seed {args.seed}."), end="")
        return 0
    kept = {Path(path).stem.rpartition("_")[2]: Case.read(path) for path in args.files}
    kept = {name: replace(case, options={**case.options, **options}) for name, case in kept.items()}
    start = time.monotonic()
    with contextlib.closing(Campaign(args.device, args.failures, args.jobs, args.timeout)) as campaign:
        if kept:
            campaign.repeat(kept, args.seconds)
        else:
            campaign.draw(request, range(args.seed, args.seed + args.count), args.seconds)
        counts = ", ".join(f"{count} {kind}" for kind, count in campaign.counts.most_common())
        took = time.monotonic() - start
        programs = counted(campaign.counts.total(), "program")
        print(f"{programs} on {args.device} in {took:.0f} s: {counts}", flush=True)
        _report(campaign)
        campaign.shrink(args.shrink_seconds)
    return 1 if campaign.failures or campaign.undrawn else 0


def replay(path: str) -> NoReturn:
    """Try a case's file in this process, where a debugger can follow it: `python FILE [gpu]`."""
    verdict = judge(Case.read(path), "gpu" if "gpu" in sys.argv[1:] else "sim")
    print(f"{verdict.kind}: {verdict.message}".removesuffix(": "))
    sys.exit(int(verdict.is_failure))
