"""A tensor with NumPy's operators, each of which writes the ops that stand for it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from mlsysc.tools.fuzz.linalg.function import Function, Operand, Size, element, joined, typed, unit_groups
from mlsysc.tools.fuzz.reference.numbers import FLOATS, size_of, summed_type


def apply(op: str, *items: Any, dtype: str | None = None) -> Tensor:
    """An elementwise op. Its result has the type of the last tensor, unless it is given."""
    last = [item for item in items if isinstance(item, Tensor)][-1]
    operands = [item.operand if isinstance(item, Tensor) else item for item in items]
    return last.like(last.function.elementwise(op, operands, last.dtype, dtype or last.dtype))


def binary(on_integers: str, on_floats: str = "") -> tuple[Any, Any]:
    def method(x: Tensor, *items: Any) -> Tensor:
        return apply(f"arith.{on_floats if x.dtype in FLOATS else on_integers} {{}}, {{}} : {{last}}", *items)

    return (lambda x, other: method(x, x, other)), (lambda x, other: method(x, other, x))


def adding(dtype: str) -> str:
    """The body of an op of `tm_tensor` that adds."""
    total = f"%r = arith.add{'f' if dtype in FLOATS else 'i'} %a0, %a1 : {dtype}"
    return f"{{ ^bb0(%a0: {dtype}, %a1: {dtype}): {total} tm_tensor.yield %r : {dtype} }}"


def _comparison(on_integers: str, on_floats: str) -> Any:
    def method(x: Tensor, other: Any) -> Tensor:
        name = f"cmpf {on_floats}" if x.dtype in FLOATS else f"cmpi {on_integers}"
        return apply(f"arith.{name}, {{}}, {{}} : {{last}}", x, other, dtype="i1")

    return method


def _cast(source: str, target: str) -> str | None:
    """The op that converts, if one does it alone."""
    if "index" in (source, target):
        return None if source in (*FLOATS, "i1") or target in FLOATS else "index_cast"
    if (source in FLOATS) != (target in FLOATS):
        return "fptosi" if source in FLOATS else "uitofp" if source == "i1" else "sitofp"
    if source == "i1":
        return "extui"
    if size_of(source) == size_of(target):
        return None
    return [["trunci", "extsi"], ["truncf", "extf"]][source in FLOATS][size_of(source) < size_of(target)]


class Tensor:
    def __init__(self, function: Function, operand: Operand) -> None:
        self.function, self.operand, self.shape, self.dtype = function, operand, operand.shape, operand.dtype

    def like(self, operand: Operand) -> Tensor:
        return Tensor(self.function, operand)

    def view(self, op: str, arguments: str, link: str, shape: list[Size] | tuple[Size, ...]) -> Tensor:
        text = f"tensor.{op} {self.operand.name}{arguments} : {self.operand.type} {link}"
        return self.like(self.function.result(text, shape, self.dtype))

    def to(self, dtype: str) -> Tensor:
        if dtype in (self.dtype, "i1"):
            return self if dtype == self.dtype else self != 0
        if name := _cast(self.dtype, dtype):
            return apply(f"arith.{name} {{}} : {{last}} to {{result}}", self, dtype=dtype)
        return self.to("f32" if self.dtype in FLOATS and dtype in FLOATS else "i32").to(dtype)

    def __getitem__(self, key: Any) -> Tensor:
        if isinstance(key, Tensor):
            return self._rows(key)
        key = key if isinstance(key, tuple) else (key,)
        if None in key:
            sizes = iter(self.shape)
            shape = [1 if item is None else next(sizes) for item in key]
            groups = unit_groups([item is None for item in key])
            return self.view("expand_shape", f" {groups} output_shape [{joined(shape)}]", "into", shape)
        text, extents = self.box(key)
        return self.view("extract_slice", text, "to", extents)

    def box(self, key: tuple[slice, ...]) -> tuple[str, tuple[Size, ...]]:
        """The offsets, sizes and strides of a slice, and its shape."""
        axes: list[tuple[Size, ...]] = []
        for item, size in zip(key, self.shape, strict=True):
            taken = range(size)[item] if isinstance(size, int) else None
            axes.append((0, size, 1) if taken is None else (taken.start, len(taken), taken.step))
        starts, counts, steps = zip(*axes, strict=True)
        return f"[{joined(starts)}] [{joined(counts)}] [{joined(steps)}]", counts

    def _rows(self, indices: Tensor) -> Tensor:
        """The rows of a matrix that a vector names, as an embedding reads them."""
        body = f"%i = arith.index_cast %a0 : {indices.dtype} to index\n    %j = linalg.index 1 : index\n    "
        body += f"%r = tensor.extract {self.operand.name}[%i, %j] : {self.operand.type}"
        out = self.function.empty((*indices.shape, self.shape[1]), self.dtype)
        return self.like(self.function.generic([indices.operand], out, [[0], [0, 1]], body))

    def transpose(self, *order: int) -> Tensor:
        shape = [self.shape[axis] for axis in order]
        return self.like(
            self.function.moved("transpose", self.operand, shape, f"permutation = {list(order)}")
        )

    @property
    def T(self) -> Tensor:
        return self.transpose(1, 0)

    def reshape(self, *shape: Any) -> Tensor:
        """The dimensions after a common start are joined, and split again."""
        room = min(len(self.shape), len(shape)) - 1
        kept = next((axis for axis in range(room) if self.shape[axis] != shape[axis]), room)

        def groups(rank: int) -> list[list[int]]:
            return [*([axis] for axis in range(kept)), list(range(kept, rank))]

        flat, x = (*shape[:kept], math.prod(shape[kept:])), self
        if x.shape != flat:
            x = x.view("collapse_shape", f" {groups(len(x.shape))}", "into", flat)
        if shape != flat:
            x = x.view("expand_shape", f" {groups(len(shape))} output_shape [{joined(shape)}]", "into", shape)
        return x

    def _reduced(self, axis: int, on_integers: str, on_floats: str, start: float) -> Tensor:
        name = on_floats if self.dtype in FLOATS else on_integers
        if self.dtype not in FLOATS and start:
            start = (2 ** (8 * size_of(self.dtype) - 1) - 1) ^ -(start < 0)
        axes = range(len(self.shape))
        kept = [at for at in axes if at != axis]
        out = self.function.full([self.shape[at] for at in kept], start, self.dtype)
        if self.function.form == "generic":
            body = f"%r = arith.{name} %a0, %a1 : {element(self.dtype)}"
            return self.like(self.function.generic([self.operand], out, [axes, kept], body))
        operands = f"ins({typed(self.operand)}) outs({typed(out)})"
        text = f"linalg.reduce {{ arith.{name} }} {operands} dimensions = [{axis}]"
        return self.like(Operand(self.function.emit(text), out.shape, out.dtype))

    def sum(self, axis: int) -> Tensor:
        return self.to(summed_type(self.dtype))._reduced(axis, "addi", "addf", 0)

    def cumsum(self, axis: int) -> Tensor:
        x = self.to(summed_type(self.dtype)).operand
        outs = [
            self.function.full(shape, 0, x.dtype) for shape in (x.shape, x.shape[:axis] + x.shape[axis + 1 :])
        ]
        head = f"tm_tensor.scan dimension({axis}) inclusive(true) ins({typed(x)}) outs({typed(*outs)})"
        both = self.function.emit(f"{head} {adding(x.dtype)} -> {x.type}, {outs[1].type}", results=2)
        return self.like(replace(x, name=f"{both}#0"))

    def argmax(self, axis: int) -> Tensor:
        """Of f32, as torch-mlir has it: beside the maximum."""
        axes = range(len(self.shape))
        kept = [at for at in axes if at != axis]
        shape = [self.shape[at] for at in kept]
        outs = [self.function.full(shape, -math.inf, "f32"), self.function.full(shape, 0, "i64")]
        lines = [f"%i = linalg.index {axis} : index", "%at = arith.index_cast %i : index to i64"]
        lines += ["%r0 = arith.maximumf %a0, %a1 : f32", "%wins = arith.cmpf ogt, %a0, %a1 : f32"]
        lines += ["%r = arith.select %wins, %at, %a2 : i64"]
        maps = [axes, kept, kept]
        return self.like(
            self.function.generic([self.operand], outs[1], maps, "\n    ".join(lines), beside=outs[0])
        )

    def max(self, axis: int) -> Tensor:
        return self._reduced(axis, "maxsi", "maximumf", -math.inf)

    def min(self, axis: int) -> Tensor:
        return self._reduced(axis, "minsi", "minimumf", math.inf)

    __add__, __radd__ = binary("addi", "addf")
    __sub__, __rsub__ = binary("subi", "subf")
    __mul__, __rmul__ = binary("muli", "mulf")
    __truediv__, __rtruediv__ = binary("", "divf")
    __floordiv__, __lshift__, __rshift__ = (binary(name)[0] for name in ("floordivsi", "shli", "shrsi"))
    __and__, __or__, __xor__ = (binary(name)[0] for name in ("andi", "ori", "xori"))
    __lt__, __le__, __gt__, __ge__ = (
        _comparison(f"s{name}", f"o{name}") for name in ("lt", "le", "gt", "ge")
    )
    __eq__, __ne__ = _comparison("eq", "oeq"), _comparison("ne", "une")
    __hash__ = object.__hash__

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __neg__(self) -> Any:
        return apply("arith.negf {} : {last}", self) if self.dtype in FLOATS else 0 - self

    def __abs__(self) -> Tensor:
        return apply(f"math.abs{'f' if self.dtype in FLOATS else 'i'} {{}} : {{last}}", self)

    def __invert__(self) -> Any:
        return self ^ -1
