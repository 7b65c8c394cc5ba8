"""Kernels: Python functions that are traced into a tile program."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mlir import ir

from mlsysc.compiler.messages import nearest
from mlsysc.dialects import context
from mlsysc.lang import rewriting
from mlsysc.lang.errors import located
from mlsysc.lang.program import trace
from mlsysc.lang.tracing import Mistake
from mlsysc.lang.types import ArrayType, DType, dtype

if TYPE_CHECKING:
    from mlsysc.lang.calls import Calls
    from mlsysc.runtime import Program

Type = ArrayType | DType | None
"""An argument's type. With None, the kernel gets None, and the program lacks that argument."""

BY_HANDLE: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
"""A PyTorch graph can hold a string, but no kernel."""
_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Kernel:
    """A program to call, or to give to `mlsysc.compile`. Make one with `@kernel`."""

    function: Callable[..., Any]
    types: Sequence[Type] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    backward: Callable[..., Any] | None = None
    handle: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "handle", f"{self.function.__name__}#{next(_numbers)}")
        BY_HANDLE[self.handle] = self

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Run the kernel, compiling it first if need be.

        Keywords set its constants. `out`, `device`, `seed` and `timeout` are as for a program, and `target`
        and `schedule` as for `mlsysc.compile`.
        """
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from mlsysc.torch.kernels import call_in_graph

            return call_in_graph(self.handle, *args, **keywords)
        return self.calls.call(args, keywords)

    def program(self, /, *args: Any, **keywords: Any) -> Program:
        """The program that a call with these arguments runs."""
        return self.calls.program(self.calls.arrange(args, keywords)[0], keywords)

    def specialize(self, /, *types: Type, **constants: Any) -> Kernel:
        """This kernel with other types for all of its arguments, or other values for some constants."""
        return replace(self, types=types or self.types, constants={**self.constants, **constants})

    def with_backward(self, backward: Callable[..., Any]) -> Kernel:
        """This kernel with a gradient for PyTorch's autograd. `backward` is a kernel, or calls kernels.

        It takes a gradient for each floating-point result, then this kernel's arguments, and then its
        results if it has parameters left. It gives a gradient for each floating-point array argument.
        """
        if not callable(backward):
            raise Mistake(f"a backward is a kernel or a function, not {backward!r}")
        return replace(self, backward=backward)

    @cached_property
    def calls(self) -> Calls:
        """Internal."""
        from mlsysc.lang.calls import Calls

        return Calls(self)

    @cached_property
    def declared_types(self) -> list[Type]:
        """Internal: the types from `specialize` or the annotations, with None where there is none."""
        if self.types is not None:
            return list(self.types)
        with self._reporting():
            parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        annotations = [item.annotation for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
        return [each if isinstance(each, ArrayType | DType) else None for each in annotations]

    @property
    def defaults(self) -> dict[str, Any]:
        """Internal: each constant's default, or `inspect.Parameter.empty`."""
        parameters = inspect.signature(self.function).parameters.values()
        return {item.name: item.default for item in parameters if item.kind == item.KEYWORD_ONLY}

    def typed_like(self, args: Sequence[Any]) -> Kernel:
        """Internal: this kernel with the types that a call with these arguments gives it."""
        return self.specialize(*self.calls.types_of(self.calls.arrange(tuple(args), {})[0]))

    def constant_from(self, name: str, text: str) -> Any:
        """Internal: a value for a constant, as a command line or a tuning record spells it."""
        default = self.defaults.get(name)
        if isinstance(default, str) and not text.startswith(("'", '"')):
            return text
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
            return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
        if text in self.function.__globals__:
            return self.function.__globals__[text]
        with contextlib.suppress(Mistake):
            return dtype(text)
        if default is None or default is inspect.Parameter.empty:
            return text
        raise Mistake(
            f"the constant {name} cannot be {text!r}",
            f"give a literal, an element type or a name from the kernel's file; the default is {default!r}",
        )

    def mlir(self) -> str:
        """The tile program as MLIR text, with each op located at its Python line."""
        with context(), ir.Location.file(*self._definition):
            module = ir.Module.create()
            with self._reporting():
                trace(module, self.function, self._arguments(), self.constants)
            return str(module.operation.get_asm(enable_debug_info=True))

    @property
    def _definition(self) -> tuple[str, int, int]:
        return self.function.__code__.co_filename, self.function.__code__.co_firstlineno, 1

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise located(error, self._definition) from (None if isinstance(error, Mistake) else error)

    def _arguments(self) -> dict[str, Type]:
        signature, types = inspect.signature(self.function), self.declared_types
        try:
            signature.bind(*types, **self.constants)
        except TypeError as error:
            guesses = (nearest(name, self.defaults) for name in self.constants if name not in self.defaults)
            note = next(filter(None, guesses), "arguments are positional, and constants follow a `*`")
            raise Mistake(f"{error}", note) from None
        names = [
            name for name, item in signature.parameters.items() if item.kind <= item.POSITIONAL_OR_KEYWORD
        ]
        names += [f"argument {at}" for at in range(len(names), len(types))]
        for name, type in zip(names, types, strict=False):
            if not isinstance(type, ArrayType | DType) and (type is not None or self.types is None):
                raise Mistake(
                    f"{name} needs a type such as lang.f32 or lang.array(lang.f16, 'M', 'K')",
                    "annotate it, or pass every argument's type to .specialize(); constants follow a `*`",
                )
        return dict(zip(names, types, strict=False))


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a kernel of a function. Its positional parameters are arguments, and those after `*` constants."""
    return Kernel(rewriting.function(function))
