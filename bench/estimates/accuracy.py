"""Compare `mlsysc estimate` with the times that `measure.py` took. It needs no GPU.

    python bench/estimates/accuracy.py [measured.json] [--programs programs.json] [--kernels NAME ...]

The summary keeps the cases that the model was calibrated on apart from the others.
"""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cases import CASES

import mlsysc
from mlsysc.compiler import driver
from mlsysc.compiler.estimate import CARDS
from mlsysc.runtime import Program

MEASURED = Path(__file__).with_name("measured.json")
SCALAR, TIE, NEAR_BEST = 0.1, 0.03, 0.05


class Group(NamedTuple):
    """The schedules of one kernel at one size."""

    kernel: str
    size: Sequence[int]
    choices: list[str]
    measured: Any
    estimated: Any

    @property
    def errors(self) -> Any:
        return np.abs(self.estimated / self.measured - 1)

    @property
    def correlation(self) -> float:
        """Spearman's."""
        return float(
            np.corrcoef(*(times.argsort().argsort() for times in (self.measured, self.estimated)))[0, 1]
        )

    @property
    def regret(self) -> float:
        """How much slower the schedule that is estimated to be best is than the best."""
        return float(self.measured[self.estimated.argmin()] / self.measured.min() - 1)

    @property
    def in_order(self) -> list[bool]:
        """For each two schedules that are no tie, whether the estimate has the faster one right."""
        pairs = itertools.permutations(zip(self.measured, self.estimated, strict=True), 2)
        return [bool(a[1] < b[1]) for a, b in pairs if a[0] * (1 + TIE) < b[0]]


def card_of(measured: dict[str, Any]) -> str:
    return next(name for name in CARDS if name in measured["gpu"].lower())


def arguments_for(kernel: str, size: Sequence[int]) -> list[Any]:
    return [SCALAR if shape is None else shape for shape in CASES[kernel].shapes(*size)]


def _saved(manifest: dict[str, Any]) -> Program:
    return Program(manifest | {"cubin_sha256": None}, None)


def groups(measured: dict[str, Any], manifests: dict[str, Any], kernels: Sequence[str]) -> Iterator[Group]:
    card = card_of(measured)
    for kernel in kernels:
        case, rows = CASES[kernel], [row for row in measured["rows"] if row["kernel"] == kernel]
        estimates: dict[str, list[float]] = {}
        for choice in case.choices:
            if rows and (name := str(choice)) in rows[0]["microseconds"]:
                saved = manifests.get(kernel, {}).get(name)
                program = _saved(saved) if saved else driver.build(*case.job(choice))
                calls = (arguments_for(kernel, row["size"]) for row in rows)
                estimates[name] = [mlsysc.estimate(program, *x, card=card).microseconds for x in calls]
        for row, estimated in zip(rows, zip(*estimates.values(), strict=True), strict=True):
            times = np.array([row["microseconds"][name] for name in estimates])
            yield Group(kernel, row["size"], list(estimates), times, np.array(estimated))


def summary(found: Sequence[Group]) -> str:
    errors = np.concatenate([group.errors for group in found])
    in_order = [each for group in found for each in group.in_order] or [True]
    return (
        f"{len(errors)} pairs, median error {np.median(errors):.1%}, "
        f"{np.mean(errors <= 0.25):.0%} within 25%; "
        f"median rank correlation {np.median([group.correlation for group in found]):.2f}, "
        f"{np.mean(in_order):.0%} of the comparisons that are no tie right, "
        f"the predicted best within {NEAR_BEST:.0%} in {np.mean([g.regret <= NEAR_BEST for g in found]):.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measured", type=Path, nargs="?", default=MEASURED)
    parser.add_argument(
        "--programs", type=Path, help="the manifests that were timed; without, they are compiled"
    )
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--each", action="store_true", help="print each pair")
    options = parser.parse_args()
    manifests = json.loads(options.programs.read_text()) if options.programs else {}
    found = list(groups(json.loads(options.measured.read_text()), manifests, options.kernels))
    for group in found if options.each else []:
        for choice, measured, estimated in zip(*group[2:], strict=True):
            print(f"{group.kernel} {group.size} {choice}: {measured:.1f} us, estimated {estimated:.1f}")
    for kernel, own in itertools.groupby(found, lambda group: group.kernel):
        print(f"{kernel}: {summary(list(own))}")
    for title, calibrates in (("Calibration", True), ("Not used in calibration", False)):
        if part := [group for group in found if CASES[group.kernel].calibrates == calibrates]:
            print(f"{title}: {summary(part)}")


if __name__ == "__main__":
    main()
