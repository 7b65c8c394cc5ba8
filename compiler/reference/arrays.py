"""`tensor` and `memref` ops. A tensor is an array that nothing writes; a memref's views share its memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, failure
from mlsysc.compiler.reference.numbers import FLOATS, element_of, held_as
from mlsysc.dialects.constants import DATA, elements_of
from mlsysc.errors import LaunchError

DYNAMIC = -(2**63)


def mixed(static: Sequence[int], dynamic: Iterator[Any]) -> list[int]:
    """Numbers, with those that are marked dynamic taken from `dynamic`."""
    return [int(next(dynamic)) if item == DYNAMIC else item for item in static]


def within(array: Any, index: Sequence[Any], shape: Sequence[int] = ()) -> tuple[Any, tuple[Any, ...]]:
    """Which of the places that `index` names are in `array`, and the index of those."""
    shape = np.broadcast_shapes(tuple(shape), *map(np.shape, index))
    inside = np.ones(shape, bool)
    for at, size in zip(index, array.shape, strict=True):
        inside &= (at >= 0) & (at < size)
    return inside, tuple(np.broadcast_to(at, shape)[inside] for at in index)


def gathered(array: Any, index: Sequence[Any], fill: Any = 0, shape: Sequence[int] = ()) -> Any:
    """The elements at `index`, with `fill` for those that are outside `array`."""
    inside, places = within(array, index, shape)
    result = np.full(inside.shape, fill, array.dtype)
    result[inside] = array[places]
    return result


@evaluates("tensor.empty", "tensor.splat", "bufferization.alloc_tensor")
def _filled(interpreter: Interpreter, op: Op) -> Run:
    type = op.results[0].type
    shape, zero = type.shape, held_as(element_of(type))(0)
    if op.operation.name != "tensor.splat" and any(operand.type == type for operand in op.operands):
        return lambda copied, *hint: copied
    if op.operation.name != "tensor.splat":
        return lambda *sizes: np.broadcast_to(zero, mixed(shape, iter(sizes)))
    return lambda value, *sizes: np.broadcast_to(value, mixed(shape, iter(sizes)))


@evaluates("memref.alloc", "memref.alloca")
def _allocate(interpreter: Interpreter, op: Op) -> Run:
    type = op.results[0].type
    element = element_of(type)
    if DATA in op.attributes:
        return lambda: _elements(op, op.attributes[DATA])
    fill = 0 if "mlsysc.clear" in op.attributes else math.nan if element in FLOATS else -1
    return lambda *sizes: np.full(mixed(type.shape, iter(sizes)), fill, held_as(element))


def _elements(op: Op, attribute: Any) -> Any:
    if (elements := elements_of(attribute)) is None:
        raise failure(op, "cannot evaluate a constant without all its elements")
    return elements.astype(held_as(element_of(attribute.type)))


@evaluates("memref.get_global", "ml_program.global_load_const")
def _global(interpreter: Interpreter, op: Op) -> Run:
    module = op.operation
    while module.parent is not None:
        module = module.parent
    name = str(op.attributes["name" if "name" in op.attributes else "global"])[1:].strip('"')
    known = ir.SymbolTable(module)[name].attributes
    return lambda: _elements(op, known["initial_value" if "initial_value" in known else "value"])


@evaluates("memref.dealloc")
def _free(interpreter: Interpreter, op: Op) -> Run:
    return lambda array: None


@evaluates("tensor.dim", "memref.dim")
def _dim(interpreter: Interpreter, op: Op) -> Run:
    return lambda array, dimension: np.int64(np.shape(array)[dimension])


@evaluates("tensor.cast", "memref.cast")
def _cast(interpreter: Interpreter, op: Op) -> Run:
    def run(array: Any) -> Any:
        if any(
            size not in (DYNAMIC, got)
            for size, got in zip(op.results[0].type.shape, array.shape, strict=True)
        ):
            raise failure(op, f"an array of shape {array.shape} is not a {op.results[0].type}", LaunchError)
        return array

    return run


def _reshaped(op: Op, array: Any, shape: Sequence[int]) -> Any:
    if math.prod(shape) != np.size(array):
        raise failure(op, f"cannot reshape {np.shape(array)} to {tuple(shape)}", LaunchError)
    return np.reshape(array, shape)


@evaluates("tensor.expand_shape", "memref.expand_shape")
def _expand(interpreter: Interpreter, op: Op) -> Run:
    static = list(op.attributes["static_output_shape"])
    return lambda array, *sizes: _reshaped(op, array, mixed(static, iter(sizes)))


@evaluates("tensor.reshape")
def _reshape(interpreter: Interpreter, op: Op) -> Run:
    return lambda array, shape: _reshaped(op, array, shape.tolist())


@evaluates("tensor.from_elements")
def _from_elements(interpreter: Interpreter, op: Op) -> Run:
    type = op.results[0].type
    return lambda *elements: np.array(elements, held_as(element_of(type))).reshape(type.shape)


@evaluates("tensor.collapse_shape", "memref.collapse_shape")
def _collapse(interpreter: Interpreter, op: Op) -> Run:
    groups = [[item.value for item in group] for group in op.attributes["reassociation"]]
    return lambda array: _reshaped(
        op, array, [math.prod(array.shape[at] for at in group) for group in groups]
    )


@evaluates("memref.transpose")
def _transpose(interpreter: Interpreter, op: Op) -> Run:
    order = [expr.position for expr in op.attributes["permutation"].value.results]
    return lambda array: array.transpose(order)


def _box(op: Op, operands: Sequence[Any]) -> list[list[int]]:
    dynamic = iter(operands)
    return [mixed(op.attributes[f"static_{name}"], dynamic) for name in ("offsets", "sizes", "strides")]


def sliced(op: Op, array: Any, operands: Sequence[Any]) -> Any:
    """The view of `array` that a slice op names."""
    offsets, sizes, strides = _box(op, operands)
    slices = [slice(start, None, step) for start, step in zip(offsets, strides, strict=True)]
    part = array[(*slices, ...)][(*map(slice, sizes), ...)]
    if list(part.shape) != sizes or min(offsets, default=0) < 0:
        raise failure(op, f"a slice of {sizes} at {offsets} does not fit in {list(array.shape)}", LaunchError)
    return part


@evaluates("tensor.extract_slice", "memref.subview")
def _slice(interpreter: Interpreter, op: Op) -> Run:
    wanted, dropped = list(op.results[0].type.shape), []
    for at, size in enumerate(op.attributes["static_sizes"]):
        if wanted[:1] == [size]:
            wanted.pop(0)
        else:
            dropped.append(at)
    return lambda array, *operands: np.squeeze(sliced(op, np.asarray(array), operands), tuple(dropped))


@evaluates("tensor.insert_slice")
def _insert(interpreter: Interpreter, op: Op) -> Run:
    def run(part: Any, whole: Any, *operands: Any) -> Any:
        result = np.array(whole)
        box = sliced(op, result, operands)
        box[...] = _reshaped(op, part, box.shape)
        return result

    return run


@evaluates("memref.reinterpret_cast")
def _reinterpret(interpreter: Interpreter, op: Op) -> Run:
    def run(array: Any, *operands: Any) -> Any:
        (offset,), sizes, strides = _box(op, operands)
        last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        if 0 not in sizes and (last >= array.size or min(offset, *strides, 0) < 0):
            raise failure(op, f"a view that reaches element {last} does not fit in {array.size}", LaunchError)
        steps = [stride * array.itemsize for stride in strides]
        return np.ndarray(sizes, array.dtype, array, offset * array.itemsize, steps)

    return run


@evaluates("tensor.concat")
def _concat(interpreter: Interpreter, op: Op) -> Run:
    return lambda *parts: np.concatenate(parts, op.attributes["dim"].value)


@evaluates("tensor.generate")
def _generate(interpreter: Interpreter, op: Op) -> Run:
    body = interpreter.region(op)

    def run(*sizes: Any) -> Any:
        shape = mixed(op.results[0].type.shape, iter(sizes))
        return np.broadcast_to(body(*np.indices(shape, sparse=True))[0], shape)

    return run


@evaluates("tensor.pad")
def _pad(interpreter: Interpreter, op: Op) -> Run:
    body = interpreter.region(op)

    def run(array: Any, *operands: Any) -> Any:
        dynamic = iter(operands)
        low, high = (mixed(op.attributes[name], dynamic) for name in ("static_low", "static_high"))
        index = np.indices(np.add(array.shape, low) + high, sparse=True)
        inner = [at - before for at, before in zip(index, low, strict=True)]
        return np.where(within(array, inner)[0], gathered(array, inner), body(*index)[0])

    return run


@evaluates("tensor.extract", "memref.load")
def _extract(interpreter: Interpreter, op: Op) -> Run:
    return lambda array, *index: gathered(np.asarray(array), index)


@evaluates("memref.assume_alignment")
def _same(interpreter: Interpreter, op: Op) -> Run:
    return lambda array: array


@evaluates("bufferization.to_tensor", "bufferization.to_buffer")
def _snapshot(interpreter: Interpreter, op: Op) -> Run:
    return np.array


@evaluates("memref.copy", "bufferization.materialize_in_destination")
def _copy(interpreter: Interpreter, op: Op) -> Run:
    def run(source: Any, destination: Any) -> Any:
        if np.shape(source) != np.shape(destination):
            raise failure(op, f"cannot copy shape {np.shape(source)} to {destination.shape}", LaunchError)
        if isinstance(op.operands[1].type, ir.MemRefType):
            destination[...] = source
            interpreter.note_write(destination)
        return source

    return run
