"""Reads the ops that make a tensor, or give it another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mlir import ir

from mlsysc.dialects.constants import elements_of
from mlsysc.passes.kit import Op, body, constant_value, element_type
from mlsysc.passes.linalg.expressions import (
    Expr,
    choose,
    compare,
    find,
    narrowest,
    number,
    product,
    resize,
    rewrite,
    substitute,
)
from mlsysc.passes.linalg.indices import Groups, flatten
from mlsysc.passes.linalg.rules import reads
from mlsysc.passes.linalg.sizes import are_equal, as_index
from mlsysc.passes.linalg.supported import unsupported
from mlsysc.passes.linalg.tensors import Function, Tensor, collapsed, new_axes

if TYPE_CHECKING:
    from mlsysc.passes.linalg.reader import Reader

MAX_LISTED = 16
"""A constant of up to this many integers, such as a shape, is a formula and needs no memory."""


@reads("arith.constant")
def _constant(reader: Reader, op: Op) -> Tensor | Expr:
    type, attribute, value = op.result.type, op.attributes["value"], constant_value(op.result)
    if not isinstance(type, ir.RankedTensorType):
        return number(value, type)
    sizes, element = list(map(number, type.shape)), element_type(type)
    if value is not None or 0 in type.shape:
        return reader.function.define(sizes, new_axes(sizes), number(value or 0, element))
    if (values := elements_of(attribute)) is None:
        raise unsupported(op, "without all its elements", "export the weights too, or pass them as arguments")
    if math.prod(type.shape) <= (1 if isinstance(element, ir.FloatType) else MAX_LISTED):
        return _listed(reader.function, sizes, [number(each, element) for each in values.ravel().tolist()])
    return reader.function.add(Tensor(tuple(sizes), element, constant=attribute))


def _filled(reader: Reader, op: Op, value: Expr, dynamic: Sequence[ir.Value]) -> Tensor:
    sizes = reader.mixed(op, op.results[0].type.shape, list(dynamic))
    for size in sizes:
        reader.require_natural(op, size)
    return reader.function.define(sizes, new_axes(sizes), value)


@reads("tensor.empty", "bufferization.alloc_tensor")
def _empty(reader: Reader, op: Op) -> Tensor:
    for operand in reader.operands(op.operands):
        if isinstance(operand, Tensor):
            return operand
    return _filled(reader, op, number(0, op.results[0].type.element_type), op.operands)


@reads("tensor.splat")
def _splat(reader: Reader, op: Op) -> Tensor:
    return _filled(reader, op, reader.values[op.operands[0]], op.operands[1:])


@reads("tensor.generate")
def _generate(reader: Reader, op: Op) -> Tensor:
    sizes = reader.mixed(op, op.results[0].type.shape, list(op.operands))
    for size in sizes:
        reader.require_natural(op, size)
    axes = new_axes(sizes)
    return reader.function.define(sizes, axes, reader.read_block(body(op), axes, ())[0])


@reads("tensor.cast")
def _cast(reader: Reader, op: Op) -> Tensor:
    return reader.values[op.operands[0]]  # type: ignore[no-any-return]  # The reader checks each result's type.


def _groups(op: Op) -> Groups:
    return tuple(tuple(item.value for item in group) for group in op.attributes["reassociation"])


@reads("tensor.expand_shape")
def _expand(reader: Reader, op: Op) -> Tensor:
    sizes = reader.mixed(op, op.attributes["static_output_shape"], list(op.operands[1:]))
    return _split(reader, op, reader.values[op.operands[0]], _groups(op), sizes)


def _split(reader: Reader, op: Op, source: Tensor, groups: Groups, sizes: Sequence[Expr]) -> Tensor:
    axes = new_axes(sizes)
    for size in sizes:
        reader.require_natural(op, size)
    for size, group in zip(source.sizes, groups, strict=True):
        reader.require_equal(op, size, product(sizes[at].canonical for at in group))
    index = [flatten([axes[at] for at in group], [sizes[at] for at in group]) for group in groups]
    return reader.function.define(sizes, axes, source.at(index))


@reads("tensor.collapse_shape")
def _collapse(reader: Reader, op: Op) -> Tensor:
    return _join(reader.function, reader.values[op.operands[0]], _groups(op))


def _join(function: Function, source: Tensor, groups: Groups) -> Tensor:
    type = source.type
    if source.is_local:
        joined = collapsed(source, groups)
        axes = new_axes(joined.sizes)
        element = joined.definition(axes)
        assert element is not None
        return function.define(joined.sizes, axes, element)
    if source.is_free and not function.loops:
        # The source may have to be in memory, which is cheapest before it was widened or copied.
        source = _simplest(function, source)
    joined = function.add(collapsed(source, groups))
    axes = new_axes(joined.sizes)
    if source.is_free and (element := joined.definition(axes)) is not None and not element.reads:
        return function.define(joined.sizes, axes, resize(element, type))
    return (
        joined if joined.type == type else function.define(joined.sizes, axes, resize(joined.at(axes), type))
    )


@reads("tensor.reshape")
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
    return _split(reader, op, tensor, groups(rank), new)


@reads("tensor.from_elements")
def _from_elements(reader: Reader, op: Op) -> Tensor:
    type = op.results[0].type
    elements = reader.operands(op.operands) or [number(0, type.element_type)]
    return _listed(reader.function, list(map(number, type.shape)), elements)


def _listed(function: Function, sizes: Sequence[Expr], elements: Sequence[Expr]) -> Tensor:
    axes, element = new_axes(sizes), elements[0]
    for at, listed in enumerate(elements[1:], 1):
        element = choose(compare("eq", flatten(axes, sizes), number(at)), listed, element)
    return function.define(sizes, axes, element)


def before_collapsing(function: Function, tensor: Tensor) -> Tensor:
    """An elementwise tensor that reads a collapsed one, computed in the shape of that one's source.

    Its kernel then has the axes that a reduction or a second result of the source needs.
    """
    element = tensor.element
    if element is None or element.walks or tensor.is_local or tensor.is_free or tensor.update:
        return tensor
    for read in find(element, "read"):
        joined = read.data
        is_alike = joined.groups and read.operands == tensor.axes and joined.shape == tensor.shape
        if is_alike and joined.source.element is not None and not joined.source.is_free:
            sizes, axes = joined.source.sizes, new_axes(joined.source.sizes)
            index = [
                flatten([axes[at] for at in group], [sizes[at] for at in group]) for group in joined.groups
            ]
            places = {axis: at for axis, at in zip(tensor.axes, index, strict=True) if axis.op == "axis"}
            (element,) = rewrite([substitute(element, places)], _read_through)
            return function.add(collapsed(function.define(sizes, axes, element), joined.groups))
    return tensor


def _read_through(expr: Expr) -> Expr:
    return expr.data.at(expr.operands) if expr.op == "read" and expr.data.source else expr  # type: ignore[no-any-return]


def _simplest(function: Function, view: Tensor) -> Tensor:
    assert view.element is not None
    element = narrowest(view.element)
    if element.op == "read" and element.operands == view.axes and element.data.shape == view.shape:
        return element.data  # type: ignore[no-any-return]
    return view if element is view.element else function.define(view.sizes, view.axes, element)
