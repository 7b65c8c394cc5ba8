"""Compiles and runs one case, and says how it failed."""

import re
import runpy
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

import mlsysc
from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.linalg import linalg_text
from mlsysc.tools.fuzz.reference import Evaluation, evaluate

Kind = Literal["passed", "declined", "wrong", "hazard", "crashed", "hung", "refused"]

GPU_SECONDS = 10
GPU_REPEATS = 3
"""A race need not show in the first launch."""
_INTERNAL = re.compile(r"note: to reproduce|left invalid IR|ptxas \S+ refused|has no lowering")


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


def _complaint(program: mlsysc.Program, right: Evaluation, device: str, seed: int) -> str | None:
    arguments = [item.copy() if isinstance(item, np.ndarray) else item for item in right.arguments]
    got = program(*arguments, device=device, seed=seed, timeout=GPU_SECONDS)
    results = () if got is None else got if isinstance(got, tuple) else (got,)
    checks = [(f"result {at}", *pair) for at, pair in enumerate(zip(right.results, results, strict=True))]
    checks += [(f"argument {at}", expected, arguments[at]) for at, expected in right.afterwards.items()]
    for name, expected, array in checks:
        if complaint := expected.complaint(array):
            return f"{name} {complaint}"
    return None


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
                if complaint := _complaint(program, right, str(device), seed=number):
                    return Verdict("wrong", f"in call {number}, {complaint}")
            except mlsysc.HazardError as error:
                return Verdict("hazard", str(error))
            except mlsysc.LaunchError as error:
                return Verdict("hung" if "did not finish" in str(error) else "crashed", str(error))
    return Verdict("passed")
