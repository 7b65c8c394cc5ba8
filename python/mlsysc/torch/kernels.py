"""A kernel of `mlsysc.lang` as PyTorch sees it: a custom op for tracers, and a function for autograd.

One op serves every kernel. It writes the results into tensors that PyTorch has allocated, so a graph holds
their shapes, and a string that names the kernel, its keywords and the order of its arguments.
"""

import inspect
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mlsysc.errors import LaunchError
from mlsysc.lang.calls import frozen
from mlsysc.lang.kernels import BY_HANDLE, Kernel
from mlsysc.runtime.arguments import outs_of, type_text
from mlsysc.runtime.arrays.pytorch import has_own_dispatch, is_intercepted
from mlsysc.runtime.expressions import Expr
from mlsysc.runtime.manifest import Manifest, Value

_READ, _WRITTEN, _INTEGER, _FLOAT = range(4)
_SYMBOLIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")},
    **{
        "ceildiv": lambda a, b: (a + b - 1) // b if b > 0 else -(-a // b),
        "min": torch.sym_min,
        "max": torch.sym_max,
    },
    **{name: lambda a, b, name=name: int(getattr(operator, name)(a, b)) for name in ("eq", "ne", "lt", "le")},
}


@dataclass(frozen=True)
class _Launch:
    kernel: Kernel
    keywords: Mapping[str, Any]
    roles: tuple[int | None, ...]
    """For each argument and then each result, the op's list that it is in."""
    arity: int


_launches: dict[str, _Launch] = {}
_names: dict[Hashable, str] = {}


@torch.library.custom_op(
    "mlsysc::launch",
    mutates_args=("written",),
    schema="(str name, Tensor[] read, Tensor(a!)[] written, SymInt[] integers, float[] floats) -> ()",
)
def _launch(
    name: str, read: list[Tensor], written: list[Tensor], integers: list[int], floats: list[float]
) -> None:
    if name not in _launches:
        raise LaunchError(
            f"this graph calls the kernel {name} of another process.\nnote: trace it again here"
        )
    launch, lists = _launches[name], [iter(each) for each in (read, written, integers, floats)]
    operands = tuple(None if role is None else next(lists[role]) for role in launch.roles)
    launch.kernel.calls.run(operands[: launch.arity], launch.keywords, operands[launch.arity :] or None)


@torch.compiler.allow_in_graph
def call_in_graph(handle: str, /, *args: Any, **keywords: Any) -> Any:
    """Dynamo does not look inside this, and AOTAutograd runs it on fake tensors."""
    kernel = BY_HANDLE[handle]
    args, out = kernel.calls.arrange(args, keywords)
    return watched_call(kernel, args, keywords, out)


def watched_call(kernel: Kernel, args: tuple[Any, ...], keywords: Mapping[str, Any], out: Any) -> Any:
    keywords = {name: _concrete(value) for name, value in keywords.items()}
    spec = kernel.calls.program(args, keywords).spec
    call = _Call(kernel, keywords, spec, outs_of(spec, out))
    tensors = [x for x in (*args, *call.outs) if isinstance(x, Tensor)]
    if is_tracked := torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        call.check_differentiable(args)
    is_transformed = torch._C._are_functorch_transforms_active()
    results = _Differentiated.apply(call, *args) if is_tracked or is_transformed else call.forward(args)
    return results[0] if len(results) == 1 else tuple(results) or None


def _concrete(value: Any) -> Any:
    """A constant decides the code, so the graph must be specialised on it."""
    for symbolic, kind in ((torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool)):
        if isinstance(value, symbolic):
            return kind(value)
    return type(value)(map(_concrete, value)) if type(value) in (tuple, list) else value


def _extent(expr: Expr, given: Sequence[Any]) -> Any:
    """Like the runtime's `evaluate`, but a symbolic size stays symbolic."""
    if isinstance(expr, int):
        return expr
    word, *operands = expr
    if word in ("dim", "scalar"):
        return given[operands[0]].shape[operands[1]] if word == "dim" else given[operands[0]]
    first = _extent(operands[0], given)
    if word == "select":
        return _extent(operands[1 if first else 2], given)
    if word in ("and", "or"):
        return int(bool(first if bool(first) == (word == "or") else _extent(operands[1], given)))
    return _SYMBOLIC[word](first, _extent(operands[1], given))


@dataclass(frozen=True)
class _Call:
    kernel: Kernel
    keywords: Mapping[str, Any]
    spec: Manifest
    outs: tuple[Any, ...]

    def forward(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tensors = [x for x in (*args, *self.outs) if isinstance(x, Tensor)]
        if is_intercepted(torch) or any(has_own_dispatch(torch, x) for x in tensors):
            return self._through_the_op(args, tensors[0])
        results = self.kernel.calls.run(args, self.keywords, self.outs or None)
        return (results,) if len(self.outs) == 1 else results or ()

    def _values(self, args: Sequence[Any]) -> list[Value | None]:
        values = iter(self.spec.arguments)
        return [None if argument is None else next(values) for argument in args]

    def _through_the_op(self, args: tuple[Any, ...], like: Tensor) -> tuple[Any, ...]:
        given, values = [x for x in args if x is not None], self._values(args)
        roles = [
            None if value is None else _role(name, value, x)
            for name, value, x in zip(self.kernel.calls.names(args), values, args, strict=True)
        ]
        outs, results = [], []
        for index, out in zip(self.spec.results, self.outs, strict=True):
            if out is None and not (value := self.spec.values[index]).is_argument:
                shape = [_extent(extent, given) for extent in value.shape]
                out = like.new_empty(shape, dtype=getattr(torch, value.dtype.torch))
            outs.append(out)
            results.append(given[index] if out is None else out)
        roles += [None if out is None else _WRITTEN for out in outs]
        lists = [
            [x for x, own in zip((*args, *outs), roles, strict=True) if own == role] for role in range(4)
        ]
        kernel = self.kernel.specialize(*self.kernel.calls.types_of(args))
        key = self.kernel.handle, kernel.types, frozen(dict(self.keywords)), *roles
        name = _names.setdefault(key, f"{self.spec.name}#{len(_names)}")
        _launches.setdefault(name, _Launch(kernel, self.keywords, tuple(roles), len(args)))
        integers = [x if isinstance(x, torch.SymInt) else int(x) for x in lists[_INTEGER]]
        _launch(name, lists[_READ], lists[_WRITTEN], integers, [float(x) for x in lists[_FLOAT]])
        return tuple(results)

    def check_differentiable(self, args: Sequence[Any]) -> None:
        written = [x for x, value in zip(args, self._values(args), strict=True) if value and value.written]
        if any(out is not None for out in self.outs) or any(
            self.kernel.backward or getattr(x, "requires_grad", False) for x in written
        ):
            raise LaunchError(
                f"autograd cannot follow what {self.spec.name} writes in place, and an operand requires a "
                "gradient.\nnote: let the kernel return new arrays, or call it under torch.no_grad()"
            )

    def backward_parameters(self) -> Mapping[str, inspect.Parameter]:
        backward = self.kernel.backward
        function = backward.function if isinstance(backward, Kernel) else backward
        return {} if function is None else inspect.signature(function).parameters

    def backward(self, operands: Sequence[Any]) -> Any:
        """A constant that both have is handed on. A schedule is not, since it was chosen for other loops."""
        backward, parameters = self.kernel.backward, self.backward_parameters()
        assert backward is not None
        settings = {**self.kernel.defaults, **self.kernel.constants, **self.keywords}
        settings.pop("schedule", None)
        wanted = {name for name, x in parameters.items() if x.kind == x.KEYWORD_ONLY}
        if isinstance(backward, Kernel):
            wanted = {*(wanted - backward.constants.keys()), "target", "device"}
        return backward(*operands, **{name: value for name, value in settings.items() if name in wanted})


def _role(name: str, value: Value, argument: Any) -> int:
    if isinstance(argument, Tensor) != (value.kind == "argument") or (
        value.kind == "argument" and argument.dim() != len(value.shape)
    ):
        found = (
            f"a tensor of shape {tuple(argument.shape)}"
            if isinstance(argument, Tensor)
            else type(argument).__name__
        )
        raise LaunchError(f"{name} should be {type_text(value)} here, in PyTorch, not {found}")
    if value.kind == "argument":
        return _WRITTEN if value.written else _READ
    if value.dtype.is_integer and isinstance(argument, float | torch.SymFloat):
        raise LaunchError(f"{name} should be an integer ({value.dtype}), not float")
    return _INTEGER if value.dtype.is_integer else _FLOAT


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: _Call, *args: Any) -> tuple[Any, ...]:
        return call.forward(args)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        ctx.call, *args = inputs
        ctx.floats = [*map(_is_float, results)]
        kinds = [each.kind for each in ctx.call.backward_parameters().values()]
        room = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds) - sum(ctx.floats)
        has_room = room > len(args) or inspect.Parameter.VAR_POSITIONAL in kinds
        kept = [*args, *(results if has_room else ())] if kinds else []
        ctx.others = [None if isinstance(x, Tensor) else x for x in kept]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in kept))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        name = ctx.call.spec.name
        if ctx.call.kernel.backward is None:
            raise LaunchError(
                f"{name} has no gradient.\nnote: use {name}.with_backward(...), or detach its operands"
            )
        kept = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        found = ctx.call.backward(
            [*(g for g, counts in zip(gradients, ctx.floats, strict=True) if counts), *kept]
        )
        found = list(found) if isinstance(found, tuple | list) else [found]
        floats = [*map(_is_float, kept[: len(ctx.needs_input_grad) - 1])]
        if len(found) != sum(floats):
            raise LaunchError(
                f"the backward of {name} gave {len(found)} gradients, but {name} has {sum(floats)} "
                "floating-point array arguments.\nnote: give one for each, in order, or None"
            )
        return None, *(found.pop(0) if counts else None for counts in floats)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *args: Any) -> tuple[Any, Any]:
        """One call for each member of the batch."""
        if any(value.written for value in call.spec.arguments) or any(x is not None for x in call.outs):
            raise LaunchError(f"vmap cannot map {call.spec.name}, which writes in place")
        members = [
            _Differentiated.apply(
                call,
                *(x if axis is None else x.select(axis, at) for x, axis in zip(args, axes[1:], strict=True)),
            )
            for at in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*members, strict=True))), (0,) * len(call.outs)
