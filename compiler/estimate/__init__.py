"""Predicts a program's time on a Hopper card from its PTX, with no card (docs/estimate.md). Internal."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from mlsysc.compiler.estimate.cards import CARDS, Card
from mlsysc.compiler.estimate.code import Code
from mlsysc.compiler.estimate.launch import LaunchModel
from mlsysc.compiler.estimate.memory import ASSUMED_INTEGERS, Call
from mlsysc.compiler.estimate.results import Estimate
from mlsysc.compiler.messages import counted, nearest, quoted, refusal
from mlsysc.dialects.target import KIB, REGISTERS_PER_SM, TARGETS, WARP_SIZE
from mlsysc.runtime import Program, plan, sim
from mlsysc.runtime.arguments import check_extents, type_text
from mlsysc.runtime.manifest import Launch, Value, Variant
from mlsysc.runtime.sim.config import MAX_SM_CTAS, MAX_SM_THREADS

__all__ = ["CARDS", "TARGET", "Estimate", "Model", "estimate"]

TARGET, DEFAULT_CARD = "sm_90a", "h100"
REPLAY_STEPS, LEAST_REPLAY_STEPS = 24_000, 3000
"""For a whole program, and for each of its launches."""
ASSUMED_REGISTERS, REGISTER_STEP = 128, 8
MOST_COPIES = 128
"""Benchmarks go through at most this many sets of inputs, so smaller ones stay in L2."""

_code = lru_cache(maxsize=16)(Code)


def estimate(program: Program, arguments: Sequence[Any], card: str = DEFAULT_CARD) -> Estimate:
    """Each argument is a number, a NumPy array, or just an array's shape."""
    if card.lower() not in CARDS:
        raise refusal(
            f"there is no card {quoted(card)}", nearest(card, CARDS), f"the cards are {', '.join(CARDS)}"
        )
    return Model(program, arguments, CARDS[card.lower()]).estimate(CARDS[card.lower()])


class Model:
    """A program's launches for some arguments, surveyed and ready to be timed with any rates."""

    def __init__(self, program: Program, arguments: Sequence[Any], card: Card) -> None:
        if program.target != TARGET:
            note = (
                f"compile with --target={TARGET}; `mma=sync,copy=async` gives the code of older cards there"
            )
            raise refusal(
                f"the estimate is calibrated for {TARGET} alone, and not for {program.target}", note
            )
        self.program, self.module, spec = program, sim.parse(program.located_ptx), program.spec
        facts: list[plan.Fact] = [_fact(value, argument) for value, argument in _paired(program, arguments)]
        sizes = plan.Facts(facts, card.sms)
        for requirement in spec.requires:
            if not sizes(requirement.condition):
                raise refusal(
                    f"{program.name} refuses these sizes: {requirement.message.partition(' ({0}')[0]}"
                )
        shapes = [sizes.each(value.shape) for value in spec.values]
        for value, shape in zip(spec.values, shapes, strict=True):
            check_extents(value, shape)
        known = plan.Facts([*facts, *map(plan.Layout.dense, shapes[len(facts) :])], card.sms)
        self.variant = plan.choose_variant(spec, known)[0]
        self.call = Call(
            spec,
            shapes,
            [np.ascontiguousarray(x) if isinstance(x, np.ndarray) and x.ndim else x for x in arguments],
        )

        def resident(launch: Launch) -> int:
            fitting = card.sms * self._resident(launch)
            return fitting - fitting % math.prod(launch.cluster)

        with np.errstate(all="ignore"):
            self.launches = [
                LaunchModel(
                    _code(self.module, self.module.kernels[x.spec.kernel]),
                    self.call,
                    x,
                    self._resident(x.spec),
                    card,
                )
                for x in plan.make_plan(_with_a_cta_for_each_item(self.variant), known, resident).launches
            ]

    def _report(self, launch: Launch) -> dict[str, int]:
        return dict(self.program.manifest.get("ptxas", {}).get("kernels", {}).get(launch.kernel, {}))

    def _resident(self, launch: Launch) -> int:
        """The CTAs that fit on one SM."""
        threads = -(-math.prod(launch.block) // WARP_SIZE) * WARP_SIZE
        stated = self.module.kernels[launch.kernel].directives.get("maxnreg", [ASSUMED_REGISTERS])
        registers = -(-self._report(launch).get("registers", stated[0]) // REGISTER_STEP) * REGISTER_STEP
        by_memory = (TARGETS[TARGET].shared_bytes + KIB) // (launch.shared_bytes + KIB)
        return max(
            min(by_memory, REGISTERS_PER_SM // (registers * threads), MAX_SM_THREADS // threads, MAX_SM_CTAS),
            1,
        )

    def estimate(self, card: Card, steps: int = REPLAY_STEPS) -> Estimate:
        values, size = self.program.spec.values, self.call.size
        is_tiny = sum(size(value.index) for value in values) * MOST_COPIES < card.l2_capacity
        cached, kernels = {value.index for value in values if is_tiny}, []
        budget = max(steps // max(len(self.launches), 1), LEAST_REPLAY_STEPS)
        with np.errstate(all="ignore"):
            for launch in self.launches:
                kernels.append(launch.estimate(card, cached, budget))
                used = {array for array, _ in launch.requested if array in range(len(values))}
                fits = sum(map(size, used | cached)) < card.l2_capacity
                cached = (
                    used | cached if fits else {x for x in used if size(x) < card.l2_capacity / len(used)}
                )
        return Estimate(card.name, self.variant.name, kernels, list(dict.fromkeys(self._assumptions())))

    def _assumptions(self) -> Iterator[str]:
        has_inputs = any(isinstance(argument, np.ndarray) for argument in self.call.arguments)
        for launch in self.launches:
            code, name, report = launch.code, launch.spec.kernel, self._report(launch.spec)
            if launch.loads and not has_inputs:
                yield (
                    f"{code.place(launch.loads[0]).line}: loops or addresses depend on loaded integers. "
                    f"They are taken to be random and below {ASSUMED_INTEGERS}; give the inputs to use theirs"
                )
            for position in sorted(set().union(*(survey.guessed for survey in launch.surveys))):
                is_loop = code.exit_of(code.instructions[position]) is not None
                guess = "the loop runs once" if is_loop else "the code under it runs"
                yield f"{code.place(position).line}: a branch depends on computed data; {guess}"
            if any(survey.live for survey in launch.surveys):
                yield f"a loop of {name} is too long and irregular to count, so it takes longer than this"
            if report.get("spill_bytes"):
                yield f"{name} spills registers, which the PTX does not show, so it takes longer than this"
            if not report:
                yield f"without ptxas, the registers of {name} and so the CTAs on an SM are a guess"


def _with_a_cta_for_each_item(variant: Variant) -> Variant:
    """The survey cannot follow CTAs that ask for their items, but the hardware would deal those alike."""
    launches = (x if x.items is None else replace(x, grid=(x.items, 1, 1)) for x in variant.launches)
    return replace(variant, launches=tuple(launches))


def _paired(program: Program, arguments: Sequence[Any]) -> Iterable[tuple[Value, Any]]:
    if len(arguments) != len(program.spec.arguments):
        raise refusal(
            f"{program.name} takes {counted(len(program.spec.arguments), 'argument')}, not {len(arguments)}"
        )
    return zip(program.spec.arguments, arguments, strict=True)


def _fact(value: Value, argument: Any) -> plan.Fact:
    if value.kind == "scalar":
        if not isinstance(argument, int | float | np.number):
            raise refusal(f"{value.name} is a scalar, so give a number for it, not {argument!r:.40}")
        return argument if isinstance(argument, int | float) else argument.item()
    shape = getattr(argument, "shape", argument)
    is_shape = isinstance(shape, tuple | list) and len(shape) == len(value.shape)
    if not is_shape or any(isinstance(a, int) and a != b for a, b in zip(value.shape, shape, strict=True)):
        raise refusal(f"{value.name} has shape {shape!r:.60}, but its type is {type_text(value)}")
    return plan.Layout.dense(tuple(map(int, shape)))
