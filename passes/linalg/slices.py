"""Reads the ops that take a part of a tensor, or put tensors into a larger one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mlir import ir

from mlsysc.passes.kit import Op, body
from mlsysc.passes.linalg.expressions import Expr, apply, choose, compare, number
from mlsysc.passes.linalg.indices import flatten, tidied
from mlsysc.passes.linalg.rules import reads
from mlsysc.passes.linalg.sizes import described
from mlsysc.passes.linalg.tensors import Store, Tensor, new_axes, true_axes

if TYPE_CHECKING:
    from mlsysc.passes.linalg.reader import Reader

Box = Sequence[tuple[Expr, Expr, Expr]]
"""An offset, a size and a stride in each dimension."""


def _box(reader: Reader, op: Op, whole: Tensor, dynamic: list[ir.Value]) -> Box:
    """The part of `whole` that a slice names. Its offsets may be data; if not, it is checked to fit."""
    marker = ir.ShapedType.get_dynamic_size()
    offsets = [
        reader.values[dynamic.pop(0)] if item == marker else number(item)
        for item in op.attributes["static_offsets"]
    ]
    sizes, strides = (
        reader.mixed(op, op.attributes[f"static_{name}"], dynamic) for name in ("sizes", "strides")
    )
    box = list(zip(offsets, sizes, strides, strict=True))
    for (offset, size, stride), extent in zip(box, whole.shape, strict=True):
        if offset.number == 0 and stride.number == 1 and size.canonical is extent:
            continue
        reader.require_natural(op, size)
        fits = compare("sle", size, extent)
        if not offset.reads:
            fits = compare("ult", offset, extent) & compare("ult", offset + (size - 1) * stride, extent)
        part = f"{described(size)} elements from {described(offset)}"
        steps = "" if stride.number == 1 else f" in steps of {described(stride)}"
        reader.require(
            apply("arith.ori", compare("eq", size, number(0)), fits),
            f"'{op.operation.name}' needs {part}{steps} to lie within {described(extent)}",
        )
    return box


def _kept_dimensions(op: Op, part: ir.ShapedType) -> list[int]:
    """The dimensions of a slice that `part` has, which may leave out those of size one."""
    kept: list[int] = []
    for at, size in enumerate(op.attributes["static_sizes"]):
        if len(kept) < part.rank and part.shape[len(kept)] == size:
            kept.append(at)
    return kept


def _places(box: Box) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Axes over a box, and where they are in the whole."""
    axes = new_axes([size for _, size, _ in box])
    return axes, [axis * stride + offset for axis, (offset, _, stride) in zip(axes, box, strict=True)]


@reads("tensor.extract_slice")
def _extract_slice(reader: Reader, op: Op) -> Tensor:
    whole = reader.values[op.operands[0]]
    box, kept = _box(reader, op, whole, list(op.operands[1:])), _kept_dimensions(op, op.results[0].type)
    axes, index = _places(box)
    return reader.function.define([box[at][1] for at in kept], [axes[at] for at in kept], whole.at(index))


def _overlaid(part: Callable[[list[Expr]], Expr], box: Box, axes: Sequence[Expr], around: Expr) -> Expr:
    """`part` within a box, and `around` elsewhere."""
    index, conditions = [], []
    for axis, (offset, size, stride) in zip(axes, box, strict=True):
        at, extent = axis - offset, axis.extent if axis.op == "axis" else number(1)
        if stride.number != 1:
            conditions.append(compare("eq", apply("arith.remsi", at, stride), number(0)))
            at = apply("arith.divsi", at, stride)
        if at is not axis or size.canonical is not extent:
            conditions.append(compare("ult", at, size))
        index.append(at)
    element = part(index)
    for condition in conditions:
        element = choose(condition, element, around)
    return element


def _inserted(reader: Reader, whole: Tensor, box: Box, part: Callable[[Sequence[Expr]], Expr]) -> Tensor:
    if (permutation := whole.permutation) is not None and not reader.function.loops:
        source, order = permutation

        def reordered(index: Sequence[Expr]) -> Expr:
            return part([index[order.index(at)] for at in range(len(order))])

        return reader.function.permuted(
            _inserted(reader, source, [box[at] for at in order], reordered), whole
        )
    axes, (inner, index) = new_axes(whole.sizes), _places(box)
    result = reader.function.define(whole.sizes, axes, _overlaid(part, box, axes, whole.at(axes)))
    if not result.is_local:
        result.update = Store(whole, true_axes(inner), tuple(index), part(inner))
    return result


def insert_slice(reader: Reader, op: Op, whole: Tensor) -> Tensor:
    """`whole` after a `tensor.insert_slice` or a `tensor.parallel_insert_slice` into it."""
    part = reader.values[op.operands[0]]
    box, kept = _box(reader, op, whole, list(op.operands[2:])), _kept_dimensions(op, op.operands[0].type)
    reader.require_same_shape(op, part.sizes, [box[at][1] for at in kept])
    return _inserted(reader, whole, box, lambda index: part.at([index[at] for at in kept]))


@reads("tensor.insert_slice")
def _insert_slice(reader: Reader, op: Op) -> Tensor:
    return insert_slice(reader, op, reader.values[op.operands[1]])


def _require_inside(reader: Reader, op: Op, index: Sequence[Expr], tensor: Tensor) -> None:
    for at, size in zip(index, tensor.shape, strict=True):
        message = f"'{op.operation.name}' needs {described(at)} to lie within {described(size)}"
        reader.require(compare("ult", at, size), message)


@reads("tensor.insert")
def _insert(reader: Reader, op: Op) -> Tensor:
    value, whole, *index = reader.operands(op.operands)
    _require_inside(reader, op, index, whole)
    return _inserted(reader, whole, [(at, number(1), number(1)) for at in index], lambda _: value)


@reads("tensor.extract")
def _extract(reader: Reader, op: Op) -> Expr:
    tensor, *index = reader.operands(op.operands)
    if not reader.is_in_body:
        _require_inside(reader, op, index, tensor)
    is_listed = tensor.element is not None and not tensor.element.reads and not tensor.element.walks
    if is_listed and all(at.number is not None for at in index):
        return tensor.definition(index)  # type: ignore[no-any-return]  # It may be a size.
    element: Expr = tensor.at(index)
    if element.op == "read" and element.data is tensor:
        return element
    for at, size in zip(index, tensor.shape, strict=True):
        if at.reads:
            element = choose(compare("ult", at, size), element, number(0, element.type))
    return element


@reads("tensor.pad")
def _pad(reader: Reader, op: Op) -> Tensor:
    source, dynamic = reader.values[op.operands[0]], list(op.operands[1:])
    low, high = (reader.mixed(op, op.attributes[name], dynamic) for name in ("static_low", "static_high"))
    sizes = [
        tidied(size + before + after) for size, before, after in zip(source.sizes, low, high, strict=True)
    ]
    for size in sizes:
        reader.require_natural(op, size)
    axes = new_axes(sizes)
    padding = reader.read_block(body(op), axes, ())[0]
    box = [(before, size, number(1)) for before, size in zip(low, source.sizes, strict=True)]
    return reader.function.define(sizes, axes, _overlaid(source.at, box, axes, padding))


@reads("tensor.concat")
def _concat(reader: Reader, op: Op) -> Tensor:
    parts, joined = reader.operands(op.operands), op.attributes["dim"].value
    starts = [number(0)]
    for part in parts:
        starts.append(starts[-1] + part.sizes[joined])
        for at, (size, other) in enumerate(zip(parts[0].sizes, part.sizes, strict=True)):
            if at != joined:
                reader.require_equal(op, size, other)
    sizes = [starts[-1] if at == joined else size for at, size in enumerate(parts[0].sizes)]
    axes = new_axes(sizes)
    element = None
    for part, start, end in reversed(list(zip(parts, starts, starts[1:], strict=False))):
        inside = part.at([axis - start if at == joined else axis for at, axis in enumerate(axes)])
        element = inside if element is None else choose(compare("slt", axes[joined], end), inside, element)
    assert element is not None
    return reader.function.define(sizes, axes, element)


def _packing(
    reader: Reader, op: Op, plain: Tensor, packed: Tensor, dynamic: list[ir.Value], may_pad: bool
) -> tuple[list[int], dict[int, Expr]]:
    """Which dimension of `plain` each outer one of `packed` counts, and the tiles of those that have one."""
    rank = len(plain.sizes)
    order = list(op.attributes["outer_dims_perm"]) if "outer_dims_perm" in op.attributes else []
    order = order or list(range(rank))
    steps = reader.mixed(op, op.attributes["static_inner_tiles"], dynamic)
    tiles = dict(zip(op.attributes["inner_dims_pos"], steps, strict=True))
    reader.require_same_shape(op, steps, packed.sizes[rank:])
    for count, at in zip(packed.sizes, order, strict=False):
        size, step = plain.sizes[at], tiles.get(at, number(1))
        reader.require(
            compare("sgt", step, number(0)), f"'{op.operation.name}' needs tiles that are not empty"
        )
        if may_pad:
            reader.require_equal(op, count, apply("arith.ceildivui", size, step))
        else:
            reader.require_equal(op, size, count * step)
    return order, tiles


@reads("linalg.pack")
def _pack(reader: Reader, op: Op) -> Tensor:
    (plain, packed), pads = reader.operands(op.operands[:2]), op.attributes["operandSegmentSizes"][2]
    order, tiles = _packing(reader, op, plain, packed, list(op.operands[2 + pads :]), bool(pads))
    axes, rank = new_axes(packed.sizes), len(order)
    index, inner = dict(zip(order, axes, strict=False)), dict(zip(tiles, axes[rank:], strict=True))
    for at, step in tiles.items():
        index[at] = flatten([index[at], inner[at]], [packed.sizes[order.index(at)], step])
    element = plain.at([index[at] for at in range(rank)])
    for at, step in tiles.items() if pads else ():
        if (plain.sizes[at] % step).number != 0:
            element = choose(
                compare("ult", index[at], plain.sizes[at]), element, reader.values[op.operands[2]]
            )
    return reader.function.define(packed.sizes, axes, element)


@reads("linalg.unpack")
def _unpack(reader: Reader, op: Op) -> Tensor:
    packed, plain = reader.operands(op.operands[:2])
    order, tiles = _packing(reader, op, plain, packed, list(op.operands[2:]), may_pad=True)
    axes = new_axes(plain.sizes)
    outer = [axes[at] // tiles.get(at, number(1)) for at in order]
    element = packed.at([*outer, *(axes[at] % step for at, step in tiles.items())])
    return reader.function.define(plain.sizes, axes, element)
