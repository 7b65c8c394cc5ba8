"""From a manifest and the layouts of one call's arrays to launches made of plain numbers.

A plan names arrays by index and holds no address, so one plan serves every call with the same layouts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

from mlsysc.errors import LaunchError
from mlsysc.runtime import manifest as m
from mlsysc.runtime.expressions import Expr, Leaf, evaluate


class Layout(NamedTuple):
    """All that an expression can learn about an array. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int

    @staticmethod
    @lru_cache(maxsize=256)
    def dense(shape: tuple[int, ...]) -> "Layout":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(shape, strides, 0)


Fact: TypeAlias = Layout | int | float
"""What is known of one value: an array's layout, or a scalar's number."""


@dataclass(frozen=True)
class Facts:
    values: Sequence[Fact]
    sms: int = 0
    resident: Callable[[], int] = field(default=lambda: 0)

    def __call__(self, expr: Expr) -> int:
        return evaluate(expr, self._lookup)

    def each(self, exprs: Sequence[Expr]) -> tuple[int, ...]:
        return tuple([evaluate(expr, self._lookup) for expr in exprs])

    def _lookup(self, leaf: Leaf) -> int:
        if leaf[0] == "sms":
            return self.sms
        if leaf[0] == "resident":
            return self.resident()
        fact = self.values[leaf[1]]
        if not isinstance(fact, Layout):
            return int(fact)
        if leaf[0] == "misalignment":
            return fact.misalignment
        return int((fact.shape if leaf[0] == "dim" else fact.strides)[leaf[2]])


@dataclass(frozen=True)
class Pointer:
    value: int
    offset: int


@dataclass(frozen=True)
class Integer:
    bits: int
    number: int


@dataclass(frozen=True)
class TensorMap:
    value: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    spec: m.TensorMapParam
    upper: tuple[int, ...] = ()
    """The corner of a map in im2col mode."""


Param: TypeAlias = Pointer | Integer | m.ScalarParam | TensorMap


@dataclass(frozen=True)
class PlannedLaunch:
    spec: m.Launch
    grid: tuple[int, ...]
    params: tuple[Param, ...]


@dataclass(frozen=True)
class LaunchPlan:
    variant: m.Variant
    launches: tuple[PlannedLaunch, ...]


def choose_variant(manifest: m.Manifest, facts: Facts) -> tuple[m.Variant, list[int]]:
    """The variant to run, and the values that must be replaced by dense copies for it."""
    if variant := _first_variant(manifest, facts):
        return variant, []
    trial = [Layout.dense(fact.shape) if isinstance(fact, Layout) else fact for fact in facts.values]
    variant = _first_variant(manifest, replace(facts, values=trial))
    if variant is None:
        names = ", ".join(variant.name for variant in manifest.variants)
        raise LaunchError(f"no variant of {manifest.name} ({names}) accepts arrays of these sizes")
    # Take back each copy that this variant can do without.
    copies = []
    for index, (fact, dense) in enumerate(zip(facts.values, list(trial), strict=True)):
        if isinstance(fact, Layout) and fact != dense:
            trial[index] = fact
            if not replace(facts, values=trial)(variant.guard):
                trial[index] = dense
                copies.append(index)
    return variant, copies


def _first_variant(manifest: m.Manifest, facts: Facts) -> m.Variant | None:
    return next((variant for variant in manifest.variants if facts(variant.guard)), None)


def make_plan(variant: m.Variant, facts: Facts, resident: Callable[[m.Launch], int]) -> LaunchPlan:
    launches = []
    for launch in variant.launches:
        grid = Facts(facts.values, facts.sms, partial(resident, launch)).each(launch.grid)
        if 0 in grid:
            continue
        if not all(0 < size <= most for size, most in zip(grid, m.MAX_GRID, strict=True)):
            raise LaunchError(
                f"these sizes need a grid of {grid} for {launch.kernel}, and CUDA allows {m.MAX_GRID}.\n"
                "note: split the arrays, or use a persistent schedule"
            )
        params = tuple(_plan_param(param, facts, launch.kernel) for param in launch.params)
        launches.append(PlannedLaunch(launch, grid, params))
    return LaunchPlan(variant, tuple(launches))


def _plan_param(param: m.Param, facts: Facts, kernel: str) -> Param:
    match param:
        case m.PointerParam():
            return Pointer(param.value, facts(param.offset))
        case m.TensorMapParam():
            shape, strides = facts.each(param.shape), facts.each(param.strides)
            if min(shape) < 1 or min(strides) < 0 or strides[-1] != 1:
                raise LaunchError(f"{kernel} asks for a tensor map of shape {shape} and strides {strides}")
            upper = facts.each(param.im2col.upper) if param.im2col else ()
            return TensorMap(param.value, facts(param.offset), shape, strides, param, upper)
        case m.IntegerParam():
            number = facts(param.expr)
            if not -(2 ** (param.bits - 1)) <= number < 2 ** (param.bits - 1):
                raise LaunchError(
                    f"these arrays are too large for {kernel}: {number} does not fit its "
                    f"{param.bits}-bit parameter.\nnote: split the arrays"
                )
            return Integer(param.bits, number)
    return param
