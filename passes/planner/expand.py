"""The second half of pipelining: rewrites a loop as its plan says. It knows nothing of rings or MMAs.

Ops that run ahead are guarded, and get a prologue:

    for i: A(i); B(i)        A(0); A(1); for i: (if i + 2 < n: A(i + 2)); B(i)

Ops that run behind are peeled, because a guard around an MMA in flight would make ptxas serialise it:

    for i: B(i); C(i)        if n > 0: B(0); (for i from 1: B(i); C(i - 1)); C(n - 1)
"""

from collections.abc import Sequence

from mlir import ir

from mlsysc.passes.analysis.limits import Limits
from mlsysc.passes.kit import (
    Op,
    V,
    ValueMap,
    before,
    clone,
    closure,
    constant,
    constant_value,
    defined_in,
    erase,
    error,
    for_loop,
    if_else,
    inputs,
    maximum,
    move,
    parent,
    producer,
    replace,
    select,
    terminator,
    trip_count,
    when,
)
from mlsysc.passes.planner.plan import Plan, loop_ops


def never_runs(loop: Op) -> bool:
    start, stop = constant_value(loop.lowerBound), constant_value(loop.upperBound)
    return start is not None and stop is not None and stop <= start


def expand(loop: Op, plan: Plan) -> None:
    """Apply a plan to its loop."""
    if never_runs(loop):  # It would vanish from this role alone, and leave its rings with one end.
        return
    for stage in sorted({stage for stage in plan.stages.values() if stage < 0}):
        _run_ahead(loop, plan, [op for op in plan.order if plan.stage(op) == stage], -stage)
    _Skew(loop, plan).apply()


def _run_ahead(loop: Op, plan: Plan, ops: list[Op], distance: int) -> None:
    def makers(op: Op) -> list[Op]:
        inside = [
            value for value in inputs(op) if defined_in(value, loop) and value != loop.induction_variable
        ]
        if any(producer(value) is None for value in inside):
            raise error(op, "an op of a negative stage cannot depend on a value that the loop carries")
        return [producer(value) for value in inside]

    needed = set(closure(ops, makers))
    ordered = [op for op in loop_ops(loop) if op in needed]

    def guarded(counter: ir.Value, ahead: int, end: V) -> None:
        with when(V(counter) < end):
            mapping: ValueMap = {loop.induction_variable: V(loop.step) * ahead + counter}
            for op in ordered:
                clone(op, mapping)

    with before(loop):
        for ahead in range(distance):
            guarded(loop.lowerBound, ahead, _end_for(loop, ahead))
        end = _end_for(loop, distance)
    known = set(loop_ops(loop))
    with before(terminator(loop.body)):
        guarded(loop.induction_variable, distance, end)
    place = plan.order.index(ops[0])
    plan.order[place:place] = [op for op in loop_ops(loop) if op not in known]
    for op in reversed([op for op in ordered if op in ops]):
        if any(list(result.uses) for result in op.results):
            raise error(op, "the result of an op of a negative stage can be used only in that stage")
        plan.order.remove(op)
        del plan.stages[op]
        erase(op)


def _end_for(loop: Op, ahead: int) -> V:
    """Build what a counter must be below for the loop to run `ahead` more times. Adding to it could wrap."""
    if (step := constant_value(loop.step)) is None:  # Only in IR that `normalize-loops` has not seen.
        return V(loop.upperBound) - V(loop.step) * ahead
    least, greatest = Limits.of_type(loop.step.type)
    if least + step * ahead > greatest:
        return constant(least, loop.step.type)
    return maximum(loop.upperBound, least + step * ahead) - V(loop.step) * ahead


Aged = tuple[ir.Value, int]
"""A value of the old loop, and how many steps ago it was made."""


class _Skew:
    """Step T runs the ops of stage S for iteration T - S. Values that cross steps are carried."""

    def __init__(self, loop: Op, plan: Plan) -> None:
        self.loop, self.plan = loop, plan
        self.depth = max((plan.stage(op) for op in plan.order), default=0)
        self.yielded = dict(zip(loop.inner_iter_args, terminator(loop.body).operands, strict=True))
        self.initial = dict(zip(loop.inner_iter_args, loop.initArgs, strict=True))
        self.carried: list[Aged] = []
        self._check_and_find_carried()

    def stage_of(self, value: ir.Value) -> int:
        """A carried value is made one iteration before its own, by whatever is yielded."""
        if value not in self.yielded:
            return self.plan.stage(producer(value))
        maker = self._maker(value)
        return (0 if maker is None else self.plan.stage(maker)) - 1

    def _maker(self, value: ir.Value) -> Op:
        maker = producer(self.yielded.get(value, value))
        return maker if maker is not None and parent(maker) == self.loop else None

    def _uses(self, op: Op) -> list[ir.Value]:
        return [v for v in inputs(op) if defined_in(v, self.loop) and v != self.loop.induction_variable]

    def _check_and_find_carried(self) -> None:
        oldest = {value: 1 for value in self.yielded if self.stage_of(value) < 0}
        done: set[Op] = set()
        for op in self.plan.order:
            for value in self._uses(op):
                age = self.plan.stage(op) - self.stage_of(value)
                if age < 0 or (age == 0 and self._maker(value) not in done):
                    raise error(
                        op,
                        f"the pipeline's plan runs {op.operation.name} before the op that makes its operand",
                    )
                oldest[value] = max(oldest.get(value, 0), age)
            done.add(op)
        for source in self.yielded.values():
            if source in self.yielded and self.stage_of(source) >= 0:
                raise error(
                    self.loop, "a pipelined loop cannot yield a carried value that a later stage makes"
                )
        self.carried = [(value, age) for value, most in oldest.items() for age in range(1, most + 1)]

    def apply(self) -> None:
        loop = self.loop
        if self.depth == 0:
            with before(terminator(loop.body)):
                move(self.plan.order)
            return
        with before(loop):
            trips = trip_count(loop)
            short = (lambda: loop.initArgs) if self.depth == 1 else (lambda: clone(loop, {}).results)
            results = if_else(
                trips >= self.depth, [r.type for r in loop.results], lambda: self._build(trips), short
            )
        replace(loop, results)

    def _build(self, trips: V) -> list[ir.Value]:
        loop, step = self.loop, V(self.loop.step)
        state = {(value, 1): self.initial[value] for value in self.yielded if self.stage_of(value) < 0}
        for number in range(self.depth):
            state = self._step(state, step * number + loop.lowerBound, range(number + 1))

        # A carried value and the result yielded for it are the same, once the first iteration is behind.
        # One that is given another carried value stays an iteration behind it, however they began.
        made = {value: source for value, source in self.yielded.items() if self._maker(value) is not None}
        twins = {key: (made.get(key[0], key[0]), key[1]) for key in self.carried}
        homes = {
            key: twin if twin in twins and state[twin] == state[key] else key for key, twin in twins.items()
        }
        kept = list(dict.fromkeys(homes.values()))

        def unpacked(values: list[V]) -> dict[Aged, ir.Value]:
            return {key: values[kept.index(home)] for key, home in homes.items()}

        def steady(counter: V, values: list[V]) -> list[ir.Value]:
            after = self._step(unpacked(values), counter, range(self.depth + 1))
            return [after[key] for key in kept]

        first = step * self.depth + loop.lowerBound
        may_have_wrapped = constant_value(first) is None
        end = select(trips > self.depth, loop.upperBound, first) if may_have_wrapped else loop.upperBound
        state = unpacked(for_loop(first, end, step, [state[key] for key in kept], steady))
        results = {value: state[value, 1] for value in self.yielded if self.stage_of(value) < 0}
        for number in range(self.depth):
            state = self._step(
                state, (trips + number) * step + loop.lowerBound, range(number + 1, self.depth + 1)
            )
            results |= {value: state[value, 1] for value in self.yielded if self.stage_of(value) == number}
        return [results[value] for value in self.yielded]

    def _step(self, state: dict[Aged, ir.Value], counter: V, stages: Sequence[int]) -> dict[Aged, ir.Value]:
        """Build one step, and give the state after it."""
        made: ValueMap = {}
        counters = {stage: counter - V(self.loop.step) * stage if stage else counter for stage in stages}

        def find(value: ir.Value, stage: int) -> ir.Value:
            if value == self.loop.induction_variable:
                return counters[stage]
            if not defined_in(value, self.loop):
                return value
            age = stage - self.stage_of(value)
            return state[value, age] if age else fresh(value)

        def fresh(value: ir.Value) -> ir.Value:
            if value not in self.yielded:
                return made[value]
            stage = self.stage_of(value) + 1
            return find(self.yielded[value], stage) if stage in stages else self.initial[value]

        for op in self.plan.order:
            if (stage := self.plan.stage(op)) in stages:
                copy = clone(op, {value: find(value, stage) for value in inputs(op)})
                made.update(zip(op.results, copy.results, strict=True))
        made |= {value: fresh(value) for value in self.yielded}
        return {(value, age + 1): old for (value, age), old in state.items()} | {
            (value, 1): new for value, new in made.items()
        }
