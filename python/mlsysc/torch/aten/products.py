"""Products of matrices. They add up in at least 32 bits, and round once."""

from typing import Any

import torch

from mlsysc.passes.kit import V, maximum, select
from mlsysc.torch.aten.arrays import Array, Index, Like, full, generated, loops, mapped, structured
from mlsysc.torch.aten.function import number, prefer_pytorch
from mlsysc.torch.aten.scalars import as_index, cast, widened
from mlsysc.torch.aten.table import Declined, Kind, aten, lowers
from mlsysc.torch.sizes import Size, count, example

MOST_SLOW_TERMS = 2**26
"""Beyond this many multiplications, a product is too slow without the tensor cores."""


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def check_speed(dtype: torch.dtype, terms: Size) -> None:
    has_tensor_cores = dtype.itemsize <= 2 or (dtype == torch.float32 and allows_tf32())
    if not has_tensor_cores and example(terms) > MOST_SLOW_TERMS:
        prefer_pytorch(f"for large products in {dtype}")


def contracted(out: Like, a: tuple[Array, list[Any]], b: tuple[Array, list[Any]], summed: int) -> Array:
    """The wide sum over the last `summed` loops of the product of two arrays, each at its index."""
    wide = widened(out.dtype)

    def step(x: V, y: V, total: V) -> V:
        return total + cast(x, a[0].dtype, wide) * cast(y, b[0].dtype, wide)

    return structured(full(out.to(wide), 0), [(x.stored(), index) for x, index in (a, b)], step, summed)


def _product(out: Like, a: Array, b: Array) -> Array:
    check_speed(a.dtype, count(out.shape) * a.shape[-1])
    *batch, row, column, depth = loops(a.rank + 1)
    return contracted(out, (a, [*batch, row, depth]), (b, [*batch, depth, column]), 1)


# A batch of products is usually one half of an attention, which no cut should part from the other.
@lowers(aten.bmm.default)
@lowers(aten.mm.default, aten._int_mm.default, kind=Kind.PRODUCT)
def _mm(out: Like, a: Array, b: Array) -> Array:
    return _product(out, a, b).to(out.dtype)


@lowers(aten.baddbmm.default)
@lowers(aten.addmm.default, kind=Kind.PRODUCT)
def _addmm(out: Like, bias: Array, a: Array, b: Array, beta: Any = 1, alpha: Any = 1) -> Array:
    wide = widened(out.dtype)

    def scaled(x: V, factor: Any) -> V:
        return x if factor == 1 else x * number(factor, wide)

    def element(total: V, addend: V) -> V:
        total = scaled(total, alpha)
        return cast(
            total if beta == 0 else total + scaled(cast(addend, bias.dtype, wide), beta), wide, out.dtype
        )

    return mapped(out, element, _product(out, a, b), bias)


@lowers(aten._scaled_mm.default, kind=Kind.PRODUCT)
def _scaled_mm(
    out: Like,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    bias: Array | None = None,
    *_: Any,
    **__: Any,
) -> Array:
    for scale, along in ((a_scale, 1), (b_scale, 0)):
        if scale.dtype != torch.float32 or (scale.rank == 2 and scale.shape[along] != 1):
            raise Declined("its scales are by block")
    if out.dtype.itemsize == 1:
        raise Declined("its result has a scale")

    def element(total: V, row: V, column: V, addend: V | None = None) -> V:
        total = total * row * column
        return cast(total if addend is None else total + addend, torch.float32, out.dtype)

    addends = [] if bias is None else [bias.to(torch.float32)]
    return mapped(out, element, _product(out, a, b), a_scale, b_scale, *addends)


@lowers(aten._grouped_mm.default, kind=Kind.PRODUCT)
def _grouped_mm(out: Like, a: Array, b: Array, ends: Array | None = None, bias: Any = None, *_: Any) -> Array:
    """Every group multiplies all the rows, with zeros for those of the others."""
    if ends is None or bias is not None or a.rank != 2:
        raise Declined("its groups are not rows of its first factor, or it has a bias")
    prefer_pytorch("for these groups")
    ragged = 0 if b.rank == 3 else 1

    def own(index: Index) -> V:
        group, at = index[0], index[1 + ragged]
        start = select(group.equals(0), 0, as_index(ends.at([maximum(group - 1, 0)])))
        return select((at >= start) & (at < as_index(ends.at([group]))), a.at(index[1:]), 0)

    masked = generated(Like.plain([ends.shape[0], *a.shape], a.dtype), own)
    if ragged:
        return _mm(out, masked, b.expanded([ends.shape[0], *b.shape]))
    row, column, group, depth = loops(4)
    return contracted(out, (masked, [group, row, depth]), (b, [group, depth, column]), 2).to(out.dtype)
