"""Compare `mlsysc estimate` with the times that `measure.py` took. It needs no GPU.

    python bench/estimates/accuracy.py [measured.json] [--compile] [--kernels NAME ...]

The summary keeps the cases that the model was calibrated on apart from the others.
"""

import argparse
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timed
from cases import CASES

from mlsysc.compiler import driver
from mlsysc.compiler.estimate import CARDS, Model
from mlsysc.compiler.estimate.cards import Card
from mlsysc.compiler.worker import available_cores

MEASURED = Path(__file__).with_name("measured.json")
SCALAR, TIE, NEAR_BEST = 0.1, 0.03, 0.05


class Group(NamedTuple):
    """The schedules of one kernel at one size."""

    kernel: str
    size: Sequence[int]
    choices: Any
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


def card_of(measured: dict[str, Any]) -> Card:
    return next(card for name, card in CARDS.items() if name in measured["gpu"].lower())


def arguments_for(kernel: str, size: Sequence[int]) -> list[Any]:
    return [SCALAR if shape is None else shape for shape in CASES[kernel].shapes(*size)]


class Pair(NamedTuple):
    kernel: str
    choice: str
    size: tuple[int, ...]
    microseconds: float


def pairs_of(measured: dict[str, Any], kernels: Sequence[str]) -> list[Pair]:
    return sorted(
        Pair(row["kernel"], choice, tuple(row["size"]), microseconds)
        for row in measured["rows"]
        if row["kernel"] in kernels
        for choice, microseconds in row["microseconds"].items()
    )


def models_of(pairs: Sequence[Pair], programs: Path | None, card: Card) -> Iterator[Model]:
    """From the programs that were timed, or else from today's compiler."""
    for (kernel, choice), own in itertools.groupby(pairs, lambda pair: pair[:2]):
        if programs:
            program = timed.load(programs, kernel, choice)
        else:
            case = CASES[kernel]
            program = driver.build(*case.job(next(each for each in case.choices if str(each) == choice)))
        yield from (Model(program, arguments_for(kernel, pair.size), card) for pair in own)


def _estimates(pairs: Sequence[Pair], programs: Path | None, card: Card) -> list[float]:
    return [model.estimate(card).microseconds for model in models_of(pairs, programs, card)]


def groups(pairs: Sequence[Pair], programs: Path | None, card: Card) -> list[Group]:
    shares = [list(own) for _, own in itertools.groupby(pairs, lambda pair: pair[:2])]
    with ProcessPoolExecutor(available_cores()) as pool:
        estimates = pool.map(functools.partial(_estimates, programs=programs, card=card), shares)
        rows: dict[tuple[str, tuple[int, ...]], list[tuple[str, float, float]]] = {}
        for pair, estimate in zip(pairs, itertools.chain.from_iterable(estimates), strict=True):
            rows.setdefault((pair.kernel, pair.size), []).append((pair.choice, pair.microseconds, estimate))
    return [Group(*key, *map(np.array, zip(*own, strict=True))) for key, own in rows.items()]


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


def report(found: Sequence[Group], each: bool) -> None:
    for group in found if each else []:
        for choice, measured, estimated in zip(*group[2:], strict=True):
            print(f"{group.kernel} {group.size} {choice}: {measured:.1f} us, estimated {estimated:.1f}")
    for kernel, own in itertools.groupby(found, lambda group: group.kernel):
        print(f"{kernel}: {summary(list(own))}")
    parts = {
        "Calibration": [group for group in found if CASES[group.kernel].calibrates],
        "Not used in calibration": [group for group in found if not CASES[group.kernel].calibrates],
        "Of those, not seen while the model was made": [x for x in found if CASES[x.kernel].is_fresh],
    }
    for title, part in parts.items():
        if part:
            print(f"{title}: {summary(part)}")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measured", type=Path, nargs="?", default=MEASURED)
    parser.add_argument("--compile", action="store_true", help="compile afresh, and use today's code")
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--each", action="store_true", help="print each pair")
    return parser


def programs_for(options: argparse.Namespace) -> Path | None:
    return None if options.compile else timed.beside(options.measured)


def main() -> None:
    options = parser_for(__doc__).parse_args()
    measured = json.loads(options.measured.read_text())
    pairs = pairs_of(measured, options.kernels)
    report(groups(pairs, programs_for(options), card_of(measured)), options.each)


if __name__ == "__main__":
    main()
