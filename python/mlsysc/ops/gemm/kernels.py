"""The tile programs of the products. They say what is computed; the passes decide how."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlsysc import lang
from mlsysc.dialects.schedule import Schedule
from mlsysc.lang import Array, Value
from mlsysc.ops.epilogue import activated
from mlsysc.ops.gemm.forms import BLOCK, Operand, ProductForm
from mlsysc.ops.tiles import Index

_FOR_SCALARS = "consumers=1,cluster=1x1,ping_pong=0"


@dataclass(frozen=True)
class Matrices:
    """An operand as the caller sees it, whichever of its last two axes is contiguous."""

    array: Array
    flipped: bool = False

    def _ordered(self, row: Any, column: Any) -> tuple[Any, Any]:
        return (column, row) if self.flipped else (row, column)

    @property
    def shape(self) -> tuple[Any, ...]:
        return (*self.array.shape[:-2], *self._ordered(*self.array.shape[-2:]))

    def _matrix(self, batch: Sequence[Index]) -> list[Index]:
        """Batch axes align at the right, and one of extent 1 serves every position."""
        extents = self.array.shape[:-2]
        own = zip(batch[len(batch) - len(extents) :], extents, strict=True)
        return [at if isinstance(extent, int) else lang.minimum(at, extent - 1) for at, extent in own]

    def load(self, batch: Sequence[Index], row: Index, column: Index, rows: int, columns: int) -> Value:
        offsets = (*self._matrix(batch), *self._ordered(row, column))
        tile = self.array.load(offsets, self._ordered(rows, columns))
        return tile.T if self.flipped else tile

    def gather(self, batch: Sequence[Index], rows: Index, columns: Index) -> Value:
        return self.array.gather((*self._matrix(batch), *self._ordered(rows, columns)))


class ProductWork:
    """The arguments of one kernel, and what a work item does with them."""

    def __init__(self, form: ProductForm, schedule: Schedule, arguments: Sequence[Any]) -> None:
        self.form = form
        self.rows, self.columns, self.depth = schedule.tile
        self.given = dict(zip(dict(form.operands), arguments, strict=True))
        # Each block of columns has a scale of its own, so it gets a dot and an accumulator of its own.
        self.width = min(self.columns, BLOCK) if form.scale_grain("b_scale")[0] == BLOCK else self.columns
        self.parts = range(0, self.columns, self.width)
        self.factors = [name for name in ("b", "gate") if name in self.given]

    def __getitem__(self, name: str) -> Matrices:
        return Matrices(self.given[name], self.form[name].flipped)

    def scale(self, name: str, batch: Sequence[Index], first: Index, at: Index) -> Value:
        """A factor's scales for the tile that starts at row or column `first`, and at `at` along K."""
        if self.form[name].shape is None:
            return self.given[name]
        if len(self.given[name].shape) < 2:
            return self.given[name].load([0] * len(self.given[name].shape))
        across, along = self.form.scale_grain(name)
        step = at // along if along else 0
        if name == "a_scale":
            return self[name].gather((), first + lang.arange(self.rows)[:, None] if across else 0, step)
        columns = first + lang.arange(self.width)[None, :] if across == 1 else first // BLOCK if across else 0
        return self[name].gather(batch, step, columns)

    def scales(self, batch: Sequence[Index], row: Index, column: Index, at: Index | None) -> list[Value]:
        """Those that vary along K, or with no place `at` along it, those that do not."""
        return [
            self.scale(name, batch, first, 0 if at is None else at)
            for name, first in (("a_scale", row), ("b_scale", column))
            if name in self.given and (self.form.scale_grain(name)[1] is None) == (at is None)
        ]

    @lang.function
    def sums(self, batch: Sequence[Index], row: Index, column: Index, stop: Index) -> list[list[Value]]:
        """For each part of the tile's columns, the product with each factor."""
        is_exact = self.form["a"].dtype == "i8" and not self.form.has_block_scales
        zeros = lang.zeros((self.rows, self.width), lang.i32 if is_exact else lang.f32)
        totals = [[zeros for _ in self.factors] for _ in self.parts]
        for at in range(0, stop, self.depth):
            totals = self._step(totals, batch, row, column, at)
        return totals

    def _step(
        self, totals: list[list[Value]], batch: Sequence[Index], row: Index, column: Index, at: Index
    ) -> list[list[Value]]:
        # The scales are asked for first, so that they arrive while the dot runs.
        scales = [self.scales(batch, row, column + part, at) for part in self.parts]
        a = self["a"].load(batch, row, at, self.rows, self.depth)

        def added(total: Value, name: str, part: int, scales: list[Value]) -> Value:
            b = self[name].load(batch, at, column + part, self.depth, self.width)
            return total + (a @ b * math.prod(scales[1:], start=scales[0]) if scales else a @ b)

        return [
            [added(total, name, part, own) for total, name in zip(sums, self.factors, strict=True)]
            for sums, part, own in zip(totals, self.parts, scales, strict=True)
        ]

    def finish(self, sums: list[Value], batch: Sequence[Index], row: Index, column: Index) -> Value:
        """The epilogue of one part."""
        value = sums[0]
        for scale in self.scales(batch, row, column, None):
            value = value * scale
        if "bias" in self.given:
            group = batch if self.form.groups else ()
            value = value + self.given["bias"].load((*group, column), self.width).to(lang.f32)[None, :]
        value = activated(value, self.form.activation, *sums[1:])
        if "residual" in self.given:
            value = value + self["residual"].load(batch, row, column, self.rows, self.width).to(lang.f32)
        return value.to(self.form.result)

    def result(self, shape: Sequence[Any]) -> Array:
        residual = [self.given["residual"]] if self.form.in_place else []
        return lang.empty(shape, self.form.result, may_alias=residual)


def _broadcast(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    longer, shorter = sorted((left, right), key=len, reverse=True)
    extra = len(longer) - len(shorter)
    shared = zip(longer[extra:], shorter, strict=True)
    return [*longer[:extra], *(lang.where(one == 1, other, one) for one, other in shared)]


@lang.kernel
def matmul(*arguments: Any, form: ProductForm, schedule: Schedule) -> Array:
    work = ProductWork(form, schedule, arguments)
    (*leading, m, k), n = work["a"].shape, form.n
    extents = _broadcast(leading, work["b"].shape[:-2])
    c = result = work.result((*extents, m, n))
    if extents and not form.is_batched:
        m, extents = math.prod(extents, start=m), []
        c = result.reshape(m, n)
        for name in sorted(work.given.keys() & {"a", "residual"}):
            work.given[name] = work.given[name].reshape(m, work.given[name].shape[-1])
    tiles = lang.cdiv(m, work.rows), lang.cdiv(n, work.columns)
    for *batch, i, j in lang.grid(*extents, *tiles, prefer=str(schedule)):
        row, column = i * work.rows, j * work.columns
        for part, sums in zip(work.parts, work.sums(batch, row, column, k), strict=True):
            c.store((*batch, row, column + part), work.finish(sums, batch, row, column + part))
    return result


@lang.function
def _find_tile(offsets: Array, m: Value, number: Value, rows: int) -> tuple[Value, Value, Value]:
    """The group, the first row and the group's end for a row of tiles. Each group starts a new one.

    The rows after the last group are a group of their own. After those, the first row is past the end.
    """
    (groups,) = offsets.shape
    start = seen = group = first = end = lang.zeros((), lang.index)
    for at in range(groups + 1):
        stop = lang.minimum(lang.maximum(offsets.load(at, fill=2**31 - 1).to(lang.index), start), m)
        reached = seen <= number
        group, end = lang.where(reached, at, group), lang.where(reached, stop, end)
        first = lang.where(reached, start + (number - seen) * rows, first)
        start, seen = stop, seen + lang.cdiv(lang.maximum(stop - start, 0), rows)
    return group, first, end


@lang.function
def list_tiles(offsets: Array, m: Any, rows: int) -> Array:
    """`_find_tile` for each row of tiles. A search in each work item would hold up its tensor cores."""
    most = lang.minimum(lang.cdiv(m, rows) + offsets.shape[0], m)
    table = lang.empty((most, 3), lang.i32)
    for number in lang.grid(most, prefer=_FOR_SCALARS):
        for place, found in enumerate(_find_tile(offsets, m, number, rows)):
            table[number, place] = found
    return table


@lang.kernel
def grouped_matmul(*arguments: Any, form: ProductForm, schedule: Schedule) -> Array:
    work = ProductWork(form, schedule, arguments)
    (m, k), n, groups = work["a"].shape, form.n, work["b"].shape[0]
    c = work.result((m, n))
    table = list_tiles(work.given["offsets"], m, work.rows)
    for i, j in lang.grid(table.shape[0], lang.cdiv(n, work.columns), prefer=str(schedule)):
        group, row, end = (table[i, place].to(lang.index) for place in range(3))
        column, is_real = j * work.columns, group < groups
        totals = work.sums([group], row, column, lang.where(is_real, k, 0))
        for part, sums in zip(work.parts, totals, strict=True):
            # Only a store without bounds can go by TMA.
            if row + work.rows <= end:
                c.store((row, column + part), work.finish(sums, [group], row, column + part))
            elif row < end:
                c.store((row, column + part), work.finish(sums, [group], row, column + part), (end, None))
    return c


def _type_of(operand: Operand) -> lang.ArrayType | lang.DType:
    if operand.shape is None:
        return lang.dtype(operand.dtype)
    shape = (*operand.shape[:-2], *operand.shape[-2:][::-1]) if operand.flipped else operand.shape
    return lang.array(operand.dtype, *shape)


def kernel_for(form: ProductForm, schedule: Schedule) -> lang.Kernel:
    """`schedule` has a tile, and whatever else was chosen for the product's sizes."""
    kernel = matmul if form.groups is None else grouped_matmul
    return kernel.specialize(
        *(_type_of(operand) for _, operand in form.operands), form=form, schedule=schedule
    )
