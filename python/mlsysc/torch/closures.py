"""Carries a user's `score` or `mask` through PyTorch's dispatcher, as a number and a list of tensors.

Under `torch.compile`, the function may close over tensors of the graph, and need not even exist as an object.
So Dynamo itself takes it apart, which also makes it guard on each value that the function reads.
"""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import (
    ConstantVariable,
    NestedUserFunctionVariable,
    TupleVariable,
    VariableTracker,
)

from mlsysc.errors import CompileError
from mlsysc.ops.attending import snapshots
from mlsysc.ops.attending.user_functions import Captured, UserFunction, capture, probed
from mlsysc.runtime.arrays.view import HOST
from mlsysc.runtime.dtypes import DTYPES

_numbers: dict[UserFunction, int] = {}
_functions: list[UserFunction] = []
_lock = threading.Lock()
_TYPES = {f"torch.{dtype.torch}": dtype.name for dtype in DTYPES.values()}
_MOST_DEPTH = 12
Description = tuple[Any, ...]


def numbered(name: str, function: Any, q: Tensor) -> tuple[int | None, list[Tensor]]:
    """A number that stands for the function as it is now, and the tensors that it reads."""
    if function is None:
        return None, []
    if not torch.compiler.is_compiling():
        captured = capture(name, function, q.device.index if q.is_cuda else HOST)
        return _number_of(captured.function), [torch.as_tensor(array) for array in captured.arrays]
    tensors: list[Tensor] = []
    number, order = _register(name, _describe(function, (), tensors, 0))
    return number, [tensors[place] for place in order]


def recalled(number: int | None, tensors: Sequence[Tensor]) -> Any:
    return None if number is None else Captured(_functions[number], tensors)


def _number_of(function: UserFunction) -> int:
    with _lock:
        if _numbers.setdefault(function, len(_functions)) == len(_functions):
            _functions.append(function)
        return _numbers[function]


@torch.compiler.assume_constant_result
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    read, names = snapshots.names_in(code)
    return read, tuple(sorted(name for name in names if not name.startswith("__")))


@torch.compiler.assume_constant_result
def _is_library(module: str) -> bool:
    return snapshots.is_library(module)


def _traced_parts(function: FunctionType) -> Any:
    """None, unless the traced code defines the function."""
    parts: Any = None
    comptime(_open_if_traced)
    return parts


def _parts_of(function: FunctionType) -> tuple[Any, ...]:
    """The globals that it reads, the contents of its closure, and its two kinds of defaults."""
    parts = _traced_parts(function)
    if parts is not None:
        return dict(parts[0]), *parts[1:]
    scope, read = function.__globals__, _names_in(function.__code__)[0]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return (
        {name: scope[name] for name in read if name in scope},
        cells,
        function.__defaults__,
        function.__kwdefaults__,
    )


def _open_if_traced(context: Any) -> None:
    """A function that the traced code defines has none of those attributes, and no public way to them."""
    tracer = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    function, none = tracer.symbolic_locals["function"].realize(), ConstantVariable.create(None)
    if isinstance(function, NestedUserFunctionVariable):
        scope = function.f_globals
        module = tracer.import_source(scope["__name__"])
        read = [
            TupleVariable(
                [
                    ConstantVariable.create(name),
                    VariableTracker.build(tracer, scope[name], AttrSource(module, name)),
                ]
            )
            for name in snapshots.names_in(function.get_code())[0]
            if name in scope
        ]
        cells = list(
            map(tracer.output.side_effects.load_cell, function.closure.items if function.closure else ())
        )
        defaults = (none if each is None else each for each in (function.defaults, function.kwdefaults))
        tracer.symbolic_locals["parts"] = TupleVariable(
            [TupleVariable(read), TupleVariable(cells), *defaults]
        )


def _describe(item: Any, names: tuple[str, ...], tensors: list[Tensor], depth: int) -> Description:
    """Nested constants. Of an object, only the attributes in `names` are followed."""

    def each(items: Any, known: tuple[str, ...] = names) -> Description:
        return tuple([_describe(part, known, tensors, depth + 1) for part in items])

    if isinstance(item, Tensor):
        tensors.append(item)
        return "tensor", len(tensors) - 1, str(item.dtype), item.dim()
    if isinstance(item, bool | int | float):
        return "constant", torch.fx.experimental.symbolic_shapes.guard_scalar(item)
    if item is None or isinstance(item, str) or depth > _MOST_DEPTH:
        return "constant", item
    if isinstance(item, tuple | list) and not hasattr(item, "_fields"):
        return "tuple", each(item)
    if isinstance(item, dict):
        return "dict", tuple(item), each(item.values())
    if isinstance(item, functools.partial):
        return "partial", each((item.func, item.args, item.keywords), _names_in(item.func.__code__)[1])
    if isinstance(item, MethodType):
        return "partial", each((item.__func__, (item.__self__,), {}), _names_in(item.__func__.__code__)[1])
    if isinstance(item, FunctionType):
        if _traced_parts(item) is None and _is_library(item.__module__):
            return "constant", item
        return "function", item.__code__, each(_parts_of(item), _names_in(item.__code__)[1] + names)
    if isinstance(item, ModuleType) and _is_library(item.__name__):
        return "constant", item
    call = (
        None
        if not callable(item)
        else type(item).forward
        if isinstance(item, torch.nn.Module)
        else type(item).__call__
    )
    known = names if call is None else names + _names_in(call.__code__)[1]
    members = {name: getattr(item, name) for name in known if hasattr(item, name)}
    return "object", each((members, call), known)


@dataclass(eq=False)
class _StandIn:
    """For a tensor of the graph. A snapshot takes it for an array."""

    place: int
    dtype: str
    rank: int
    __dlpack__ = None


def _rebuilt(description: Description) -> Any:
    kind, *fields = description
    if kind in ("constant", "tensor"):
        return fields[0] if kind == "constant" else _StandIn(*fields)
    parts = list(map(_rebuilt, fields[-1]))
    if kind in ("tuple", "dict"):
        return tuple(parts) if kind == "tuple" else dict(zip(fields[0], parts, strict=True))
    if kind == "partial":
        return functools.partial(parts[0], *parts[1], **parts[2])
    if kind == "object":
        return _object(*parts)
    scope, cells, defaults, keywords = parts
    function = FunctionType(fields[0], scope, None, defaults, tuple(map(CellType, cells)))
    function.__kwdefaults__ = keywords
    return function


def _object(members: dict[str, Any], call: Any) -> Any:
    made = type("Object", (), {"__module__": "described"} | ({"__call__": call} if call else {}))()
    vars(made).update(members)
    return made


@torch.compiler.assume_constant_result
def _register(name: str, description: Description) -> tuple[int, tuple[int, ...]]:
    """The function's number, and the place of the tensor for each of its arrays."""
    snapshot, arrays = snapshots.take(_rebuilt(description), lambda _: True)
    types = tuple((f"{name}.{n}", _TYPES[each.dtype], (None,) * each.rank) for n, each in enumerate(arrays))
    if isinstance(found := probed(name, snapshot, types), str):
        raise CompileError(found)
    return _number_of(found), tuple(each.place for each in arrays)
