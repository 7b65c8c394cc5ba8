"""Reads the `tensor` ops, which make tensors or rearrange their elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mlir import ir

from mlsysc.passes.kit import Op, body
from mlsysc.passes.linalg.expressions import Expr, choose, compare, narrowest, number, product, resize
from mlsysc.passes.linalg.indices import flatten
from mlsysc.passes.linalg.sizes import are_equal, as_index
from mlsysc.passes.linalg.supported import unsupported
from mlsysc.passes.linalg.tensors import Function, Groups, Tensor, new_axes

if TYPE_CHECKING:
    from mlsysc.passes.linalg.reader import Reader


def _mixed(reader: Reader, op: Op, static: Sequence[int], dynamic: list[ir.Value]) -> list[Expr]:
    """Numbers, with those that are marked dynamic taken off the front of `dynamic`."""
    marker = ir.ShapedType.get_dynamic_size()
    return [
        reader.size(op, reader.values[dynamic.pop(0)]) if item == marker else number(item) for item in static
    ]


def _filled(reader: Reader, op: Op, value: Expr, dynamic: Sequence[ir.Value]) -> Tensor:
    sizes = _mixed(reader, op, op.results[0].type.shape, list(dynamic))
    return reader.function.define(sizes, new_axes(sizes), value)


def _empty(reader: Reader, op: Op) -> Tensor:
    return _filled(reader, op, number(0, op.results[0].type.element_type), op.operands)


def _splat(reader: Reader, op: Op) -> Tensor:
    return _filled(reader, op, reader.values[op.operands[0]], op.operands[1:])


def _generate(reader: Reader, op: Op) -> Tensor:
    sizes = _mixed(reader, op, op.results[0].type.shape, list(op.operands))
    axes = new_axes(sizes)
    return reader.function.define(sizes, axes, reader.read_block(body(op), axes, ())[0])


def _cast(reader: Reader, op: Op) -> Tensor:
    return reader.conform(op, reader.values[op.operands[0]], op.results[0].type)


def _groups(op: Op) -> Groups:
    return tuple(tuple(item.value for item in group) for group in op.attributes["reassociation"])


def _expand(reader: Reader, op: Op) -> Tensor:
    sizes = _mixed(reader, op, op.attributes["static_output_shape"], list(op.operands[1:]))
    return _split(reader, op, reader.values[op.operands[0]], _groups(op), sizes)


def _split(reader: Reader, op: Op, source: Tensor, groups: Groups, sizes: Sequence[Expr]) -> Tensor:
    axes = new_axes(sizes)
    for size, group in zip(source.sizes, groups, strict=True):
        reader.require_equal(op, size, product(sizes[at].canonical for at in group))
    index = [flatten([axes[at] for at in group], [sizes[at] for at in group]) for group in groups]
    return reader.function.define(sizes, axes, source.at(index))


def collapsed(source: Tensor, groups: Groups) -> Tensor:
    """`source` with groups of its dimensions joined."""
    sizes = tuple(product(source.shape[at] for at in group) for group in groups)
    if source.source is not None and source.groups:
        groups = tuple(sum((source.groups[at] for at in group), ()) for group in groups)
        source = source.source
    return Tensor(sizes, source.type, source=source, groups=groups)


def _collapse(reader: Reader, op: Op) -> Tensor:
    return _join(reader.function, reader.values[op.operands[0]], _groups(op))


def _join(function: Function, source: Tensor, groups: Groups) -> Tensor:
    type = source.type
    if source.is_free:
        # The source may have to be in memory, which is cheapest before it was widened or copied.
        source = _simplest(function, source)
    joined = function.add(collapsed(source, groups))
    axes = new_axes(joined.sizes)
    if source.is_free and (element := joined.definition(axes)) is not None and not element.reads:
        return function.define(joined.sizes, axes, resize(element, type))
    return (
        joined if joined.type == type else function.define(joined.sizes, axes, resize(joined.at(axes), type))
    )


def _reshape(reader: Reader, op: Op) -> Tensor:
    """Joins and splits again only the dimensions between those that the two shapes start and end with."""
    tensor, shape = reader.operands(op.operands)
    rank = op.results[0].type.rank
    listed = [shape.definition([number(at)]) or shape.at([number(at)]) for at in range(rank)]
    old, new = tensor.shape, [reader.size(op, as_index(size)) for size in listed]
    room = min(len(old), rank) - 1
    if room < 0:
        for size in (*old, *new):
            reader.require_equal(op, size, number(1))
        return reader.function.define(new, new_axes(new), tensor.at([number(0)] * len(old)))
    start = next((at for at in range(room) if not are_equal(old[at], new[at])), room)
    end = next((at for at in range(room - start) if not are_equal(old[-1 - at], new[-1 - at])), room - start)

    def groups(count: int) -> Groups:
        middle = tuple(range(start, count - end))
        return (*((at,) for at in range(start)), middle, *((at,) for at in range(count - end, count)))

    if len(old) > start + end + 1:
        tensor = _join(reader.function, tensor, groups(len(old)))
    return reader.conform(op, _split(reader, op, tensor, groups(rank), new), op.results[0].type)


def _from_elements(reader: Reader, op: Op) -> Tensor:
    sizes = list(map(number, op.results[0].type.shape))
    axes, elements = new_axes(sizes), reader.operands(op.operands)
    element = number(0, op.results[0].type.element_type)
    for at, listed in enumerate(elements):
        element = choose(compare("eq", flatten(axes, sizes), number(at)), listed, element) if at else listed
    return reader.function.define(sizes, axes, element)


def _simplest(function: Function, view: Tensor) -> Tensor:
    assert view.element is not None
    element = narrowest(view.element)
    if element.op == "read" and element.operands == view.axes and element.data.shape == view.shape:
        return element.data  # type: ignore[no-any-return]
    return view if element is view.element else function.define(view.sizes, view.axes, element)


def _window(reader: Reader, op: Op, dynamic: list[ir.Value]) -> list[list[Expr]]:
    """The offsets, sizes and strides of a slice. Only the sizes must be known on the host."""
    marker = ir.ShapedType.get_dynamic_size()
    offsets = [
        reader.values[dynamic.pop(0)] if item == marker else number(item)
        for item in op.attributes["static_offsets"]
    ]
    return [
        offsets,
        *(_mixed(reader, op, op.attributes[f"static_{name}"], dynamic) for name in ("sizes", "strides")),
    ]


def _kept_dimensions(op: Op, part: ir.ShapedType) -> list[int]:
    """The dimensions of a slice that `part` has, which may leave out those of size one."""
    kept: list[int] = []
    for at, size in enumerate(op.attributes["static_sizes"]):
        if len(kept) < part.rank and part.shape[len(kept)] == size:
            kept.append(at)
    return kept


def _extract_slice(reader: Reader, op: Op) -> Tensor:
    offsets, sizes, strides = _window(reader, op, list(op.operands[1:]))
    axes, kept = new_axes(sizes), _kept_dimensions(op, op.results[0].type)
    index = [axis * stride + offset for axis, stride, offset in zip(axes, strides, offsets, strict=True)]
    element = reader.values[op.operands[0]].at(index)
    return reader.function.define([sizes[at] for at in kept], [axes[at] for at in kept], element)


def _overlaid(
    part: Callable[[list[Expr]], Expr], box: Sequence[tuple[Expr, Expr]], axes: Sequence[Expr], around: Expr
) -> Expr:
    """`part` within a box, given by an offset and a size in each dimension, and `around` elsewhere."""
    index = [axis - offset for axis, (offset, _) in zip(axes, box, strict=True)]
    element = part(index)
    for at, axis, (offset, size) in zip(index, axes, box, strict=True):
        extent = axis.extent if axis.op == "axis" else number(1)
        if offset.number != 0 or size.canonical is not extent:
            element = choose(compare("ult", at, size), element, around)
    return element


def _insert_slice(reader: Reader, op: Op) -> Tensor:
    part, whole = reader.operands(op.operands[:2])
    offsets, sizes, strides = _window(reader, op, list(op.operands[2:]))
    if any(stride.number != 1 for stride in strides):
        raise unsupported(op, "with strides other than 1")
    axes, kept = new_axes(whole.sizes), _kept_dimensions(op, op.operands[0].type)
    box = list(zip(offsets, sizes, strict=True))
    element = _overlaid(lambda index: part.at([index[at] for at in kept]), box, axes, whole.at(axes))
    return reader.function.define(whole.sizes, axes, element)


def _pad(reader: Reader, op: Op) -> Tensor:
    source, dynamic = reader.values[op.operands[0]], list(op.operands[1:])
    low, high = (_mixed(reader, op, op.attributes[name], dynamic) for name in ("static_low", "static_high"))
    sizes = [size + before + after for size, before, after in zip(source.sizes, low, high, strict=True)]
    axes = new_axes(sizes)
    padding = reader.read_block(body(op), axes, ())[0]
    box = list(zip(low, source.sizes, strict=True))
    return reader.function.define(sizes, axes, _overlaid(source.at, box, axes, padding))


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


READERS: dict[str, Callable[[Reader, Op], Tensor]] = {
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.generate": _generate,
    "tensor.from_elements": _from_elements,
    "tensor.reshape": _reshape,
    "tensor.cast": _cast,
    "tensor.expand_shape": _expand,
    "tensor.collapse_shape": _collapse,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.concat": _concat,
}
