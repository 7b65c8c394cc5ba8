"""Compiles and runs one case, and says how it failed."""

import itertools
import re
import runpy
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

import mlsysc
from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.layouts import ARGUMENT, Placed
from mlsysc.tools.fuzz.linalg import linalg_text
from mlsysc.tools.fuzz.reference import Evaluation, evaluate
from mlsysc.tools.fuzz.reference.numbers import TYPES

Kind = Literal["passed", "declined", "wrong", "hazard", "crashed", "hung", "refused"]

GPU_SECONDS = 10
GPU_REPEATS = 3
"""A race need not show in the first launch."""
_INTERNAL = re.compile(
    r"to reproduce: |in the upstream pass|left invalid IR|ptxas \S+ refused|has no lowering"
)


@dataclass(frozen=True)
class Verdict:
    """A schedule that was asked for may be `declined`. If the default one is `refused`, that is a failure."""

    kind: Kind
    message: str = ""

    @property
    def is_failure(self) -> bool:
        return self.kind not in ("passed", "declined")

    @property
    def cause(self) -> str:
        """The message without its places and numbers, so that failures of one cause compare equal."""
        headline = self.message.partition("\n")[0].rpartition("error: ")[2]
        headline = re.sub(r"<.*>|(?<![\w.])[%-]?\d[\w.]*|\b[a-z]+\d+\b", "_", headline)
        return self.kind if self.kind in ("wrong", "passed") else f"{self.kind}: {headline[:110]}"


def _compile(case: Case) -> mlsysc.Program:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of spills, mostly.
        Path(folder, "case.py").write_text(case.text())
        source = runpy.run_path(f"{folder}/case.py")["program"] if case.form == "lang" else linalg_text(case)
        return mlsysc.compile(source, cache=False, tuned=False, **case.options)


def _outs(right: Evaluation, placed: dict[int, Placed], layout: str | None) -> Iterator[list[Placed | None]]:
    """What to try as `out=`, until the program accepts one."""
    blanks = [np.ones(result.low.shape, TYPES[result.dtype]) for result in right.results]
    if layout == ARGUMENT:
        for (at, blank), given in itertools.product(enumerate(blanks), reversed(placed.values())):
            if (blank.shape, blank.dtype) == (given.view.shape, given.view.dtype):
                yield [given if other == at else None for other in range(len(blanks))]
    yield [None if layout in (None, ARGUMENT) else Placed(blank, str(layout)) for blank in blanks]


def _complaint(program: mlsysc.Program, case: Case, right: Evaluation, **keywords: Any) -> str | None:
    names, items = list(right.arguments), list(right.arguments.values())
    placed = {at: Placed(items[at], case.layouts.get(names[at], "dense")) for at in right.afterwards}
    arguments = [placed[at].view if at in placed else item for at, item in enumerate(items)]
    for outs in _outs(right, placed, case.layouts.get("out")):
        try:
            views = tuple(out and out.view for out in outs)
            got = program(*arguments, out=views[0] if len(views) == 1 else views or None, **keywords)
            break
        except mlsysc.LaunchError as error:
            if "overlaps" not in str(error) or not any(out in placed.values() for out in outs):
                raise
    results = () if got is None else got if isinstance(got, tuple) else (got,)
    checks = [(f"result {at}", *pair) for at, pair in enumerate(zip(right.results, results, strict=True))]
    checks += [(names[at], right.afterwards[at], x.view) for at, x in placed.items() if x not in outs]
    for name, expected, array in checks:
        if complaint := expected.complaint(array):
            return f"{name} {complaint}"
    is_contained = all(each.is_contained() for each in (*placed.values(), *outs) if each)
    return None if is_contained else "memory beside an array was written"


def judge(case: Case, device: str | None) -> Verdict:
    """Try a case in this process. With no device, it is only compiled."""
    try:
        program = _compile(case)
    except mlsysc.CompileError as error:
        is_default = not (case.options.get("schedule") or case.options.get("skip"))
        kind: Kind = "refused" if is_default else "declined"
        return Verdict("crashed" if _INTERNAL.search(str(error)) else kind, str(error))
    for number, right in enumerate(evaluate(case) if device else ()):
        for _ in range(GPU_REPEATS if device == "gpu" else 1):
            try:
                if complaint := _complaint(
                    program, case, right, device=device, seed=number, timeout=GPU_SECONDS
                ):
                    return Verdict("wrong", f"in call {number}, {complaint}")
            except mlsysc.HazardError as error:
                return Verdict("hazard", str(error))
            except mlsysc.LaunchError as error:
                return Verdict("hung" if "did not finish" in str(error) else "crashed", str(error))
    return Verdict("passed")
