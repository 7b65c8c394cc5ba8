"""Carries a user's `score` or `mask` through PyTorch's dispatcher, as a number and a list of tensors.

Under `torch.compile`, the function may close over tensors of the graph, and need not even exist as an object.
So Dynamo itself traces the walk of lang/reading.py, which also makes it guard on each value that is read.
"""

import threading
from collections.abc import Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import (
    ConstantVariable,
    NestedUserFunctionVariable,
    TupleVariable,
    VariableTracker,
)

from mlsysc.errors import CompileError
from mlsysc.lang import DType, dtype, reading
from mlsysc.lang.reading import Description, Part, Walk
from mlsysc.lang.snapshots import Snapshot
from mlsysc.ops.attending.user_functions import Captured, UserFunction, capture, probed
from mlsysc.runtime.arrays.view import HOST
from mlsysc.runtime.dtypes import DTYPES

_numbers: dict[UserFunction, int] = {}
_functions: list[UserFunction] = []
_lock = threading.Lock()
_TYPES = {f"torch.{each.torch}": each.name for each in DTYPES.values()}


def numbered(name: str, function: Any, q: Tensor) -> tuple[int | None, list[Tensor]]:
    """A number that stands for the function as it is now, and the tensors that it reads."""
    if function is None:
        return None, []
    # Dynamo cannot resume in a loop. So after a graph break, it runs all of this function outside the graph.
    for _ in range(torch.compiler.is_compiling()):
        walk = _TracedWalk()
        description = walk.describe(function)
        kinds = tuple([(str(tensor.dtype), tensor.dim()) for tensor in walk.tensors])
        return _register(name, description, kinds), walk.tensors
    return _numbered_now(name, function, q)  # type: ignore[no-any-return]


@torch.compiler.disable
def _numbered_now(name: str, function: Any, q: Tensor) -> tuple[int, list[Tensor]]:
    captured = capture(name, function, q.device.index if q.is_cuda else HOST)
    return _number_of(captured.function), [torch.as_tensor(array) for array in captured.arrays]


def recalled(number: int | None, tensors: Sequence[Tensor]) -> Any:
    return None if number is None else Captured(_functions[number], tensors)


def _number_of(function: UserFunction) -> int:
    with _lock:
        if _numbers.setdefault(function, len(_functions)) == len(_functions):
            _functions.append(function)
        return _numbers[function]


@torch.compiler.assume_constant_result
def _register(name: str, description: Description, tensors: tuple[tuple[str, int], ...]) -> int:
    types = tuple((f"{name}.{n}", _TYPES[kind], (None,) * rank) for n, (kind, rank) in enumerate(tensors))
    if isinstance(found := probed(name, Snapshot(description), types), str):
        raise CompileError(found)
    return _number_of(found)


@torch.compiler.assume_constant_result
def _ask(question: str, *args: Any) -> Any:
    """Dynamo runs these functions of code and classes, and does not trace them."""
    answer = getattr(reading, question)(*args)
    return tuple(answer) if isinstance(answer, tuple) else answer


class _TracedWalk(Walk):
    """What it cannot describe breaks the graph. `torch.export` may run it without Dynamo."""

    def begin(self) -> None:
        super().begin()
        self.tensors: list[Tensor] = []

    def array(self, array: Any) -> Part:
        if not (isinstance(array, Tensor) and self.is_copied):
            return self.hidden(array, "the values of an array")
        for number, known in enumerate(self.tensors):
            if array is known:
                return "slot", number
        self.tensors.append(array)
        return "slot", len(self.tensors) - 1

    def constant(self, item: Any) -> Part:
        if isinstance(item, DType):  # Dynamo takes no dataclass for a constant.
            return "wrapper", dtype, ("constant", item.name)
        is_number = isinstance(item, bool | int | float)
        return super().constant(
            torch.fx.experimental.symbolic_shapes.guard_scalar(item) if is_number else item
        )

    def hidden(self, item: Any, what: str) -> Part:
        torch._dynamo.graph_break(msg=f"a score or a mask reads {what}")
        raise CompileError(f"error: a score or a mask that reads {what} cannot be exported")

    def identity(self, item: Any) -> int:
        if not torch.compiler.is_dynamo_compiling():
            return id(item)
        found = 0
        comptime(_identify)
        return found

    def met_again(self, item: Any, earlier: Any) -> None:
        comptime(_guard_identities)

    def opened(self, function: FunctionType) -> tuple[Any, ...]:
        parts: Any = None
        comptime(_open_if_traced)
        if parts is None:
            return super().opened(function)
        return parts[0], function.__code__, dict(parts[1]), *parts[2:], {}

    def own(self, item: Any) -> dict[str, Any]:
        """PyTorch 2.11 cannot go through a `__dict__`. What no code names is never read."""
        if not torch.compiler.is_dynamo_compiling():
            return vars(item) if hasattr(item, "__dict__") else {}
        names, is_function = self._attributes(item), isinstance(item, FunctionType)
        return {name: getattr(item, name) if is_function or name in self.names else None for name in names}

    def _attributes(self, item: Any) -> tuple[str, ...]:
        names: tuple[str, ...] = ()
        comptime(_list_attributes)
        return names

    def member(self, kind: type, place: int, name: str) -> Any:
        """PyTorch 2.11 puts no guard on what it reaches through `__mro__` or `__dict__`."""
        found = getattr(kind, name)
        return found.__func__ if isinstance(found, MethodType) else found

    def category(self, kind: type) -> Any:  # type: ignore[override]
        return _ask("category", kind)

    def members(self, kind: type, names: tuple[str, ...] | None, is_operand: bool) -> Any:  # type: ignore[override]
        return _ask("members", kind, names, is_operand)

    def names_in(self, code: CodeType) -> Any:  # type: ignore[override]
        return _ask("names_in", code)

    def is_library(self, module: object) -> Any:  # type: ignore[override]
        return _ask("is_library", module)

    def has_library_methods(self, kind: type) -> bool:  # type: ignore[override]
        if hasattr(kind, "__getitem__") and _ask("has_library_methods", kind):
            self.hidden(kind, f"a {kind.__name__}")
        return False


# These run inside Dynamo, on the variables of the method that names them. There is no public way to those.


def _tracer(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def _behind(variable: Any) -> Any:
    """The function or object that a variable stands for. A container stands for itself."""
    fields = vars(variable.realize())
    return fields.get("fn", fields.get("value", variable.realize()))


def _identify(context: Any) -> None:
    """`id` would make Dynamo compile again for each new lambda."""
    variables = _tracer(context).symbolic_locals
    variables["found"] = ConstantVariable.create(id(_behind(variables["item"])))


def _list_attributes(context: Any) -> None:
    variables = _tracer(context).symbolic_locals
    names = tuple(name for name in getattr(_behind(variables["item"]), "__dict__", ()) if name[:2] != "__")
    variables["names"] = TupleVariable(list(map(ConstantVariable.create, names)))


def _guard_identities(context: Any) -> None:
    """Dynamo guards on two objects being one, but on a function only by its code."""
    both = [_tracer(context).symbolic_locals[name].realize() for name in ("item", "earlier")]
    if both[0].source != both[1].source and both[0].python_type() is FunctionType:
        install_guard(*(each.source.make_guard(GuardBuilder.ID_MATCH) for each in both if each.source))


def _open_if_traced(context: Any) -> None:
    """A function that the traced code defines has no `__globals__`, `__closure__` or `__module__`."""
    tracer = _tracer(context)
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
            for name in reading.names_in(function.get_code()).globals
            if name in scope
        ]
        cells = list(
            map(tracer.output.side_effects.load_cell, function.closure.items if function.closure else ())
        )
        defaults = (none if each is None else each for each in (function.defaults, function.kwdefaults))
        tracer.symbolic_locals["parts"] = TupleVariable(
            [ConstantVariable.create(scope["__name__"]), TupleVariable(read), TupleVariable(cells), *defaults]
        )
