"""Splits a reduction, a scan or a sort whose axis crosses warps into steps inside each warp.

Between the steps stand ops that only move data, which `lower-conversions` then sends through shared memory.
A reduction or a scan that `spread-rows` has marked also takes in the other CTAs of its cluster.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from mlir import ir
from mlir.dialects import arith, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import LANE, REG, WARP, Digit, Layout
from mlsysc.dialects.pipe.attributes import OVER_CLUSTER, SCRATCH, TO_PEERS
from mlsysc.passes.analysis.axes import after_sort, crosses_warps, in_one_warp, with_axis
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.rings import acquire, buffer_for, cluster_shape, declare_ring, wait
from mlsysc.passes.kit import (
    Op,
    V,
    body,
    clone,
    constant,
    constant_value,
    convert,
    element_bytes,
    element_type,
    enclosing,
    index_type,
    int_type,
    producer,
    select,
)

Tiles = Sequence[ir.Value]
WORD_BYTES = 4
MOST_MERGED = 2048
"""The most candidates of a top-k that one warp goes through again."""


@contextmanager
def in_scratch(near: Op, values: Tiles, to_peers: bool = False) -> Iterator[list[ir.Value]]:
    """Write tiles to shared memory. Gives their buffers, to be read at once."""
    ring = declare_ring(near, "scratch", [buffer_for(ir.ShapedType(value.type)) for value in values])
    producer(ring).attributes[SCRATCH] = ir.UnitAttr.get()
    for value, buffer in zip(values, acquire(ring), strict=True):
        write = pipe.WriteOp(value, buffer)
        if to_peers:
            write.attributes[TO_PEERS] = ir.UnitAttr.get()
    pipe.commit(ring)
    yield wait(ring)
    pipe.release(ring, [])


def _from_peers(op: Op, values: Tiles) -> list[ir.Value]:
    """Build the like tiles of all CTAs, along a new first axis."""
    layout = in_one_warp(layout_of(values[0]), 0, math.prod(cluster_shape(enclosing(op, pipe.KernelOp))))
    sent = [_as_words(value) for value in _broadcast(values, layout, 0)]
    with in_scratch(op, sent, to_peers=True) as buffers:
        words = [pipe.read(value.type, buffer) for value, buffer in zip(sent, buffers, strict=True)]
    return [_from_words(word, element_type(x.type)) for word, x in zip(words, values, strict=True)]


def _as_words(value: ir.Value) -> ir.Value:
    """A store to another CTA takes four or eight bytes."""
    layout, element = layout_of(value), cast(ir.IntegerType | ir.FloatType, element_type(value.type))
    if element_bytes(element) >= WORD_BYTES:
        return value
    bits = arith.bitcast(layout.tensor(int_type(element.width)), value)
    return V(arith.extui(layout.tensor(int_type()), bits))


def _from_words(words: ir.Value, element: Any) -> ir.Value:
    if element_bytes(element) >= WORD_BYTES:
        return words
    bits = arith.trunci(layout_of(words).tensor(int_type(element.width)), words)
    return V(arith.bitcast(layout_of(words).tensor(element), bits))


def _broadcast(values: Tiles, layout: Layout, axis: int) -> list[ir.Value]:
    return [tile.broadcast(layout.tensor(element_type(value.type)), value, [axis]) for value in values]


def _last(values: Tiles, axis: int) -> list[ir.Value]:
    """Build the last element along an axis, in all the threads along it."""
    layout = layout_of(values[0])
    ends = with_axis(layout, axis, [], copies=[digit for digit in layout.dims[axis] if digit.axis != REG])
    return [tile.slice(ends.tensor(element_type(x.type)), x, axis, layout.shape[axis] - 1, 1) for x in values]


def reshaped(values: Tiles, layout: Layout) -> list[ir.Value]:
    """Build the same elements in another shape or layout."""
    return [tile.reshape(layout.tensor(element_type(value.type)), value) for value in values]


def iota(layout: Layout, axis: int) -> V:
    return V(tile.iota(layout.tensor(int_type()), axis))


def taken(values: Tiles, places: V, axis: int) -> list[ir.Value]:
    return [tile.take(layout_of(places).tensor(element_type(x.type)), x, places, axis) for x in values]


def repeated(op: Op, values: Tiles, axis: int, types: Sequence[ir.Type] | None = None) -> list[ir.Value]:
    """Build a reduction or a scan like `op`, of other tiles."""
    layout = layout_of(values[0]).without([axis] if isinstance(op, tile.ReduceOp) else [])
    made = type(op)(types or [layout.tensor(element_type(value.type)) for value in values], values, axis)
    block = made.regions[0].blocks.append(*(argument.type for argument in body(op).arguments))
    mapping = dict(zip(body(op).arguments, block.arguments, strict=True))
    with ir.InsertionPoint(block):
        for inner in body(op).operations:
            clone(inner, mapping)
    return list(made.results)


def _combined(op: Op, earlier: Tiles, later: Tiles) -> list[ir.Value]:
    """Build what the body of `op` does to scalars, on whole tiles."""
    layout, tiles = layout_of(later[0]), dict(zip(body(op).arguments, [*earlier, *later], strict=True))
    for inner in body(op).operations:
        for value in inner.operands:
            if value not in tiles:
                type, number = layout.tensor(value.type), constant_value(value)
                tiles[value] = (
                    tensor.SplatOp(type, value, []).result if number is None else constant(number, type)
                )
        if not isinstance(inner, arith.ConstantOp | tile.YieldOp):
            for result in clone(inner, tiles).results:
                result.set_type(layout.tensor(result.type))
    return [tiles[value] for value in inner.operands]


def _in_pieces(layout: Layout, axis: int) -> Layout:
    """The axis as two, of which the second lies inside a warp."""
    digits = layout.dims[axis]
    cut = (
        max(n for n, digit in enumerate(digits) if digit.axis == WARP) + 1
        if crosses_warps(layout, axis)
        else 0
    )
    return with_axis(layout, axis, digits[:cut], digits[cut:])


def folded(op: Op, kinds: Sequence[str]) -> list[ir.Value]:
    """Build a reduction over just these kinds of digit along its axis. Each other is left as an axis."""
    axis, layout = op.axis.value, layout_of(op.inputs[0])
    left = list(layout.dims[axis])
    spare: list[list[Digit]] = [] if crosses_warps(layout, axis) else [[]]  # So that a tile is left.
    values = reshaped(op.inputs, with_axis(layout, axis, *([digit] for digit in left), *spare))
    for kind in kinds:
        for position in reversed([n for n, digit in enumerate(left) if digit.axis == kind]):
            values = repeated(op, values, axis + position)
            del left[position]
    return values


def split_reduction(op: Op) -> list[ir.Value]:
    """Each warp folds its share, and then each thread folds the results of all warps."""
    axis, layout = op.axis.value, layout_of(op.inputs[0])
    digits, values = layout.dims[axis], folded(op, (REG, LANE))  # In this order, so that few are shuffled.
    rest = layout.without([axis])
    partials = [Digit(REG, math.prod(digit.extent for digit in digits if digit.axis == WARP))]
    gathered = Layout.build([*rest.dims[:axis], partials, *rest.dims[axis:]], rest.replica)
    values, types = reshaped(values, gathered), [result.type for result in op.results]
    if OVER_CLUSTER not in op.attributes:
        return repeated(op, values, axis, types)
    lifted = Layout.build([[], *gathered.dims], gathered.replica)  # A buffer cannot hold a scalar.
    peers = _from_peers(op, repeated(op, reshaped(values, lifted), axis + 1))
    held = layout_of(peers[0])
    return repeated(op, reshaped(peers, with_axis(held, 1)), 0, types)


def split_scan(op: Op) -> list[ir.Value]:
    """Each piece is scanned alone. Every warp scans their totals, and puts those before its own in front."""
    axis, layout = op.axis.value, layout_of(op.inputs[0])
    pieces = _in_pieces(layout, axis)
    scanned = repeated(op, reshaped(op.inputs, pieces), axis + 1)
    each, together = pieces.without([axis + 1]), in_one_warp(layout.without([axis]), axis, pieces.shape[axis])
    running, piece = repeated(op, reshaped(_last(scanned, axis + 1), together), axis), iota(each, axis)
    before, exists = taken(running, piece - 1, axis), piece > 0
    if OVER_CLUSTER in op.attributes:
        far, is_later = _before_cta(op, _last(running, axis), each, axis)
        before = _chosen(is_later, _chosen(exists, _combined(op, far, before), far), before)
        exists |= is_later
    *before, mask = _broadcast([*before, exists], pieces, axis + 1)
    return reshaped(_chosen(mask, _combined(op, before, scanned), scanned), layout)


def _chosen(mask: ir.Value, one: Tiles, other: Tiles) -> list[ir.Value]:
    return [select(mask, *pair) for pair in zip(one, other, strict=True)]


def _before_cta(op: Op, totals: Tiles, layout: Layout, axis: int) -> tuple[list[ir.Value], V]:
    """Build, in `layout`, the combination of the earlier CTAs' totals, and whether there are any."""
    rank, one = convert(pipe.cluster_id(index_type(), 0), int_type()), layout_of(totals[0])
    running = repeated(op, _from_peers(op, totals), 0)
    first = Layout.build([[], *one.dims], one.replica)
    earlier = taken(running, V(tensor.SplatOp(first.tensor(int_type()), rank - 1, []).result), 0)
    places = constant(0, layout.tensor(int_type()))
    return taken(reshaped(earlier, one), places, axis), V(tensor.SplatOp(places.type, rank, []).result) > 0


def precedes(left: Tiles, right: Tiles) -> V:
    """Build whether one key of a sort is below another."""
    below = V(left[0]) < right[0]
    return below | V(left[0]).equals(right[0]) & precedes(left[1:], right[1:]) if len(left) > 1 else below


def _sorted(keys: Tiles, axis: int, kept: int | None = None, bitonic: bool = False) -> list[ir.Value]:
    layout = layout_of(keys[0])
    result = after_sort(layout, axis, kept or layout.shape[axis])
    return list(
        tile.SortOp([result.tensor(element_type(x.type)) for x in keys], keys, axis, bitonic=bitonic).results
    )


def split_sort(op: Op) -> list[ir.Value]:
    """For a few of many, the best of each piece are sorted again. Otherwise a bitonic network joins them."""
    axis, layout, result = op.axis.value, layout_of(op.inputs[0]), layout_of(op.results[0])
    pieces, length, kept = _in_pieces(layout, axis), layout.shape[axis], result.shape[axis]
    count, piece = pieces.shape[axis : axis + 2]
    if kept < piece and count * kept <= MOST_MERGED:
        best = _sorted(reshaped(op.inputs, pieces), axis + 1, kept)
        together = in_one_warp(layout.without([axis]), axis, count * kept)
        return reshaped(_sorted(reshaped(best, together), axis, kept), result)
    keys, places = list(op.inputs), iota(layout, axis)
    sizes = [length] if op.bitonic else [piece << level for level in range(count.bit_length())]
    for size in sizes:
        for distance in (size >> level for level in range(1, (size // piece).bit_length())):
            mirrors = distance == size // 2 and not op.bitonic
            others = taken(keys, places ^ (size - 1 if mirrors else distance), axis)
            swaps = precedes(others, keys) ^ (places & distance).differs(0)
            keys = [select(swaps, other, key) for other, key in zip(others, keys, strict=True)]
        keys = reshaped(_sorted(reshaped(keys, pieces), axis + 1, bitonic=size > piece), layout)
    return (
        [tile.slice(result.tensor(element_type(x.type)), x, axis, 0, 1) for x in keys]
        if kept < length
        else keys
    )
