"""Runs a kernel's Python once, and makes a `func.func` of what it does."""

from collections.abc import Callable, Mapping
from typing import Any

from mlir import ir
from mlir.dialects import func

from mlsysc.dialects.tile import UNSIGNED
from mlsysc.lang.arrays import DYNAMIC, Array
from mlsysc.lang.conversions import as_value
from mlsysc.lang.debugging import require
from mlsysc.lang.tracing import Mistake, emit, tracing
from mlsysc.lang.types import MAX_EXTENT, ArrayType, DType, index, type_of
from mlsysc.lang.values import Value
from mlsysc.passes import kit


def trace(
    module: ir.Module,
    kernel: Callable[..., Any],
    parameters: Mapping[str, ArrayType | DType | None],
    constants: Mapping[str, Any],
) -> None:
    """Add the program to `module`. A parameter whose type is None gets None, and is no argument of it."""
    arguments = {name: type for name, type in parameters.items() if type is not None}
    inputs = list(map(_argument_type, arguments.values()))
    with ir.InsertionPoint(module.body):
        function = func.FuncOp(kernel.__name__, ir.FunctionType.get(inputs, []))
    unsigned = [
        (type.dtype if isinstance(type, ArrayType) else type).is_unsigned for type in arguments.values()
    ]
    if any(unsigned):
        marks = [ir.DictAttr.get({UNSIGNED: ir.UnitAttr.get()} if each else {}) for each in unsigned]
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(marks)
    with tracing(function.add_entry_block()):
        sizes: dict[str, tuple[Value, str]] = {}
        values = {
            name: _array(name, type, ssa, sizes) if isinstance(type, ArrayType) else Value(ssa, dtype=type)
            for (name, type), ssa in zip(arguments.items(), function.arguments, strict=True)
        }
        results = _results(kernel(*map(values.get, parameters), **constants))
        function.attributes["function_type"] = ir.TypeAttr.get(
            ir.FunctionType.get(inputs, [result.type for result in results])
        )
        emit("func.return", results)
    _sink_into_grids(function)
    kit.erase_dead_ops(function)
    module.operation.verify()


def _argument_type(type: ArrayType | DType) -> ir.Type:
    if isinstance(type, DType):
        return type_of(type)
    return ir.MemRefType.get(
        [size if isinstance(size, int) else DYNAMIC for size in type.shape], type_of(type.dtype)
    )


def _array(name: str, type: ArrayType, ssa: ir.Value, sizes: dict[str, tuple[Value, str]]) -> Array:
    """An array argument. Sizes of one name are checked to agree, and are then the same value."""
    shape: list[Any] = []
    for at, size in enumerate(type.shape):
        if isinstance(size, int):
            shape.append(size)
            continue
        value = Value(
            emit("memref.dim", [ssa, as_value(at).ssa], [type_of(index)]).result, span=(0, MAX_EXTENT)
        )
        own = f"dimension {at} of {name}"
        first, origin = (value, own) if size is None else sizes.setdefault(size, (value, own))
        if first is not value:
            require(first == value, f"{origin} and {own} must be equal: both are {size}")
        shape.append(first)
    return Array(ssa, shape, type.dtype)


def _results(returned: Any) -> list[ir.Value]:
    arrays = [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
    for array in arrays:
        op = kit.producer(array.ssa) if isinstance(array, Array) else None
        if not isinstance(array, Array) or (op is not None and op.operation.name != "memref.alloc"):
            raise Mistake(
                f"a kernel returns arrays that are whole arguments or from lang.empty, not this {array!r}"
            )
    return [array.ssa for array in arrays]


def _sink_into_grids(function: kit.Op) -> None:
    """The host computes only integers. Floats and tiles made outside a grid are recomputed inside it."""
    on_device: dict[ir.Value, kit.Op] = {}
    for op in list(kit.body(function).operations):
        name, values = op.operation.name, [*op.operands, *op.results]
        if name.startswith(("memref.", "cf.", "func.")) or name == "tile.grid":
            if any(operand in on_device for operand in op.operands):
                raise kit.error(
                    op, "a size or a requirement cannot depend on floats", "use integer arithmetic"
                )
        elif any(
            value in on_device or not isinstance(value.type, ir.IntegerType | ir.IndexType)
            for value in values
        ):
            on_device.update(dict.fromkeys(op.results, op))
        if name != "tile.grid" or not on_device:
            continue
        used = (operand for inner in kit.walk(op) for operand in inner.operands if operand in on_device)
        needed = set(
            kit.closure(used, lambda value: (item for item in on_device[value].operands if item in on_device))
        )
        mapping: kit.ValueMap = {}
        with ir.InsertionPoint.at_block_begin(kit.body(op)):
            for value in filter(needed.__contains__, on_device):
                kit.clone(on_device[value], mapping)
        for inner in kit.walk(op):
            for at, operand in enumerate(inner.operands):
                inner.operands[at] = mapping.get(operand, operand)
