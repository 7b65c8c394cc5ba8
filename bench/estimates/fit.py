"""Fit the constants of compiler/estimate/cards.py to the calibration cases, and report on all the cases.

    python bench/estimates/fit.py [measured.json] [--rounds 4]

It needs no GPU. Each round moves the constants' logarithms by one step of damped least squares.
"""

import json
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import accuracy
import numpy as np
from cases import CASES

from mlsysc.compiler.estimate import Model
from mlsysc.compiler.estimate.cards import Card
from mlsysc.compiler.worker import available_cores

FITTED = (
    "port_bytes",
    "store_cost",
    "congestion",
    "cta_latency",
    "launch_microseconds",
    "unhidden",
    "extra_instructions",
    "crowding",
    "stalling",
    "turn",
    "interference",
    "line_cycles",
    "lone_cycles",
    "mma_queue",
    "tail",
    "sharing",
    "event_cycles",
    "tensor_power",
    "issue_power",
    "spare_power",
    "dram_share",
)
PROBE, LONGEST_STEP, DAMPINGS = 0.2, 0.9, (0.01, 0.04, 0.2)
PULL = 0.01
"""Towards the present constants, for those that the cases say little about."""
OUTLIER = 0.06
"""Errors above this count by their size, and not by its square."""
REPLAY_STEPS = 6000

_models: list[Model] = []
"""Each process keeps its share."""


def _survey(pairs: Sequence[accuracy.Pair], programs: Path | None, card: Card) -> None:
    _models.extend(accuracy.models_of(pairs, programs, card))


def _times(cards: Sequence[Card]) -> list[list[float]]:
    return [[model.estimate(card, REPLAY_STEPS).microseconds for card in cards] for model in _models]


def fit(pairs: Sequence[accuracy.Pair], programs: Path | None, card: Card, rounds: int) -> Card:
    def card_at(point: Any) -> Card:
        return replace(
            card, **{name: float(f"{x:.3g}") for name, x in zip(FITTED, np.exp(point), strict=True)}
        )

    cores = available_cores()
    shares = [pairs[start::cores] for start in range(cores)]
    measured = np.array([pair.microseconds for share in shares for pair in share])
    point = start = np.log([getattr(card, name) for name in FITTED])
    identity = np.eye(len(FITTED))
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1)) for _ in shares]
        for done in [pool.submit(_survey, x, programs, card) for pool, x in zip(pools, shares, strict=True)]:
            done.result()

        def errors(points: Sequence[Any]) -> Any:
            futures = [pool.submit(_times, list(map(card_at, points))) for pool in pools]
            return np.log(np.array([row for each in futures for row in each.result()]).T / measured)

        for _ in range(rounds):
            here, *probed = errors([point, *(point + PROBE * identity)])
            weights = np.sqrt(OUTLIER / np.maximum(abs(here), OUTLIER))
            slopes = ((probed - here) / PROBE * weights).T
            gradient = slopes.T @ (here * weights) + PULL * (point - start)
            steps = [np.linalg.solve(slopes.T @ slopes + each * identity, gradient) for each in DAMPINGS]
            points = [point - np.clip(step, -LONGEST_STEP, LONGEST_STEP) for step in steps]
            means = [*abs(errors(points)).mean(1), abs(here).mean()]
            point = [*points, point][int(np.argmin(means))]
            print(f"mean error {min(means):.1%} with {card_at(point)}", flush=True)
    return card_at(point)


def main() -> None:
    parser = accuracy.parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    measured = json.loads(options.measured.read_text())
    calibration = accuracy.pairs_of(measured, [name for name, case in CASES.items() if case.calibrates])
    card = fit(calibration, accuracy.programs_for(options), accuracy.card_of(measured), options.rounds)
    pairs = accuracy.pairs_of(measured, options.kernels)
    accuracy.report(accuracy.groups(pairs, accuracy.programs_for(options), card), options.each)


if __name__ == "__main__":
    main()
