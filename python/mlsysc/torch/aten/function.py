"""The linalg function that is being written: its arguments, and the sizes and numbers that its ops need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sympy
import torch
from mlir import ir
from mlir.dialects import func, tensor
from mlir.passmanager import PassManager
from torch.utils._sympy.functions import FloorDiv

from mlsysc.passes.kit import V, constant, convert, index_type
from mlsysc.torch.aten.scalars import apply, cast, literal, type_of
from mlsysc.torch.aten.table import Declined
from mlsysc.torch.sizes import Size, formula, static

_current: ContextVar["Function"] = ContextVar("function")
_NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


class Function:
    """Arguments join as they are needed. `sources` says what the caller must pass for each."""

    def __init__(self, name: str, insists: bool) -> None:
        self.module, self.insists = ir.Module.create(), insists
        self.op = func.FuncOp(name, ir.FunctionType.get([], []), ip=ir.InsertionPoint(self.module.body))
        self.block = self.op.add_entry_block()
        self.sources: list[Any] = []
        self._sizes: dict[tuple[sympy.Expr, ir.Type], V] = {}
        self._dimensions: dict[sympy.Expr, tuple[V, int]] = {}
        with ir.InsertionPoint(self.block):
            self._start = constant(0).owner
            """Sizes are computed before this op, where the body of every other can see them."""

    def argument(self, source: Any, type: ir.Type, shape: Sequence[Size] = ()) -> V:
        self.sources.append(source)
        value = V(self.block.add_argument(type, ir.Location.unknown()))
        for at, size in enumerate(shape):
            self._dimensions.setdefault(formula(size), (value, at))
        return value

    def size(self, size: Size) -> V:
        """A size or a position as an `index`."""
        with ir.InsertionPoint(self._start):
            return self._computed(formula(size), index_type())

    def _computed(self, size: sympy.Expr, type: ir.Type) -> V:
        """What the arguments' dimensions do not give becomes an argument itself."""
        if (size, type) not in self._sizes:
            if size.is_Integer:
                value = constant(int(size), type)
            elif size in self._dimensions:
                array, at = self._dimensions[size]
                value = convert(V(tensor.dim(array, constant(at))), type)
            elif size.is_Add or size.is_Mul:
                left, right = (self._computed(term, type) for term in size.as_two_terms())
                value = left + right if size.is_Add else right * left
            elif size.is_Pow and size.exp.is_Integer and size.exp > 0:
                value = self._computed(size.base ** (size.exp - 1), type) * self._computed(size.base, type)
            elif isinstance(size, FloorDiv):
                value = apply("arith.floordivsi", *(self._computed(term, type) for term in size.args))
            else:
                value = self.argument(size, type)
            self._sizes[size, type] = value
        return self._sizes[size, type]

    def number(self, number: Any, dtype: torch.dtype) -> V:
        """A Python number, or one that depends on sizes, as an element."""
        if type(number) not in _NUMBER_TYPES:
            return literal(number, dtype)
        own, expression = _NUMBER_TYPES[type(number)], formula(number)
        key = expression, type_of(own)
        with ir.InsertionPoint(self._start):
            if own != torch.int64 and key not in self._sizes:
                self._sizes[key] = self.argument(*key)
            value = self._computed(*key)
        return cast(value, own, dtype)

    def finish(self, results: Sequence[ir.Value]) -> str:
        """Return `results`, and give the text. Equal computations give equal texts."""
        func.ReturnOp(list(results))
        signature = ir.FunctionType.get([x.type for x in self.block.arguments], [x.type for x in results])
        self.op.attributes["function_type"] = ir.TypeAttr.get(signature)
        PassManager.parse("builtin.module(cse)").run(self.module.operation)
        return str(self.module)


@contextmanager
def writing(name: str, insists: bool) -> Iterator[Function]:
    """Within this, ops go to a new function. One that `insists` takes even what PyTorch runs faster."""
    with ir.Location.unknown():
        function = Function(name, insists)
        token = _current.set(function)
        try:
            with ir.InsertionPoint(function.block):
                yield function
        finally:
            _current.reset(token)


def size(size: Size) -> V:
    return _current.get().size(size)


def number(number: Any, dtype: torch.dtype) -> V:
    return _current.get().number(number, dtype)


def dynamic(sizes: Sequence[Size]) -> list[V]:
    """Those of `sizes` that a type does not state."""
    return [size(each) for each in sizes if static(each) is None]


def stated(sizes: Sequence[Size]) -> list[int]:
    """`sizes` as a type or an attribute states them."""
    return [ir.ShapedType.get_dynamic_size() if static(each) is None else int(each) for each in sizes]


def prefer_pytorch(reason: str) -> None:
    """Leave a call that we could write, since PyTorch has a better kernel for it."""
    if not _current.get().insists:
        raise Declined(f"PyTorch's kernel is faster {reason}")
