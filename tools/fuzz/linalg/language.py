"""What a program on whole tensors finds under the name `lang`."""

import math
from collections.abc import Sequence
from typing import Any

from mlsysc.tools.fuzz.linalg.function import Function, Operand, Size, element, joined, typed
from mlsysc.tools.fuzz.linalg.tensors import Tensor, adding, apply, binary
from mlsysc.tools.fuzz.reference.numbers import FLOATS


def _math(name: str, operands: int = 1) -> Any:
    return staticmethod(lambda *items: apply(f"math.{name} {joined(['{}'] * operands)} : {{last}}", *items))


def _steps(stride: int, dilation: int) -> str:
    return f"{{strides = dense<{stride}> : vector<2xi64>, dilations = dense<{dilation}> : vector<2xi64>}}"


def _windows(x: Tensor, extents: Sequence[Any], stride: int, dilation: int) -> list[int]:
    sizes: Any = x.shape[2:]
    return [
        (size - (extent - 1) * dilation - 1) // stride + 1
        for size, extent in zip(sizes, extents, strict=True)
    ]


class Language:
    def __init__(self, function: Function) -> None:
        self.function = function

    def full(self, shape: Sequence[Size], number: float, dtype: str) -> Tensor:
        return Tensor(self.function, self.function.full(shape, number, dtype))

    def arange(self, size: Size) -> Tensor:
        body = "%i = linalg.index 0 : index\n    %r = arith.index_cast %i : index to i32"
        return Tensor(
            self.function, self.function.generic([], self.function.empty([size], "i32"), [[0]], body)
        )

    def where(self, condition: Tensor, when_true: Any, when_false: Any) -> Tensor:
        return apply("arith.select {}, {}, {} : {first}, {last}", condition, when_true, when_false)

    def dot(self, a: Tensor, b: Tensor, acc: Tensor | None = None, dtype: str | None = None) -> Tensor:
        dtype = dtype or ("f32" if a.dtype in FLOATS else "i32")
        out = (acc or self.full((*a.shape[:-1], b.shape[-1]), 0, dtype)).operand
        inputs, rank = [a.operand, b.operand], len(a.shape)
        if self.function.form != "generic" and len(b.shape) == rank <= 3:
            return a.like(self.function.named("matmul" if rank == 2 else "batch_matmul", inputs, out))
        *batch, m, n, k = range(rank + 1)
        maps = [[*batch, m, k], [*batch, k, n][-len(b.shape) :], [*batch, m, n]]
        widen, kind = ("extf", "f") if a.dtype in FLOATS else ("extsi", "i")
        casts = [f"%w{at} = arith.{widen} %a{at} : {element(a.dtype)} to {out.dtype}" for at in (0, 1)]
        casts, wide = ([], "%a") if a.dtype == out.dtype else (casts, "%w")
        lines = [
            f"%p = arith.mul{kind} {wide}0, {wide}1 : {out.dtype}",
            f"%r = arith.add{kind} %a2, %p : {out.dtype}",
        ]
        return a.like(self.function.generic(inputs, out, maps, "\n    ".join(casts + lines)))

    def softmax(self, x: Tensor, axis: int) -> Any:
        if self.function.form == "named":
            out = self.function.empty(x.shape, x.dtype)
            return x.like(self.function.named(f"softmax dimension({axis})", [x.operand], out))
        key = tuple(None if at == axis else slice(None) for at in range(len(x.shape)))
        weights = self.exp(x - x.max(axis)[key])
        return weights / weights.sum(axis)[key]

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape: list[Any] = list(parts[0].shape)
        shape[axis] = sum(int(part.shape[axis]) for part in parts)
        names, types = typed(*(part.operand for part in parts)).split(" : ")
        text = f"tensor.concat dim({axis}) {names} : ({types}) ->"
        return parts[0].like(self.function.result(text, shape, parts[0].dtype))

    def pad(self, x: Tensor, widths: Sequence[tuple[int, int]], fill: float) -> Tensor:
        shape = [
            int(size) + sum(ends) if any(ends) else size for size, ends in zip(x.shape, widths, strict=True)
        ]
        low, high = map(list, zip(*widths, strict=True))
        indices = joined([f"%i{axis}: index" for axis in range(len(shape))])
        value = f"{self.function.constant(fill, x.dtype)} : {element(x.dtype)}"
        return x.view("pad", f" low{low} high{high} {{ ^bb0({indices}): tensor.yield {value} }}", "to", shape)

    def conv2d(self, x: Tensor, w: Tensor, stride: int, dilation: int) -> Tensor:
        """Both are in PyTorch's order of axes. The named form moves their channels to the end."""
        sizes, attributes = _windows(x, w.shape[2:], stride, dilation), _steps(stride, dilation)
        if self.function.form != "named":
            out = self.function.full((x.shape[0], w.shape[0], *sizes), 0, "f32")
            return x.like(self.function.named("conv_2d_nchw_fchw", [x.operand, w.operand], out, attributes))
        inputs = [item.transpose(0, 2, 3, 1).operand for item in (x, w)]
        out = self.function.full((x.shape[0], *sizes, w.shape[0]), 0, "f32")
        return x.like(self.function.named("conv_2d_nhwc_fhwc", inputs, out, attributes)).transpose(0, 3, 1, 2)

    def max_pool(self, x: Tensor, extent: int, stride: int) -> Tensor:
        out = self.function.full(
            (*x.shape[:2], *_windows(x, (extent, extent), stride, 1)), -math.inf, x.dtype
        )
        inputs = [x.operand, self.function.empty((extent, extent), x.dtype)]
        return x.like(self.function.named("pooling_nchw_max", inputs, out, _steps(stride, 1)))

    def flip(self, x: Tensor, axis: int) -> Tensor:
        """As torch-mlir has it: a read at computed indices."""
        axes, last = range(len(x.shape)), self.function.constant(int(x.shape[axis]) - 1, "index")
        lines = [f"%i{at} = linalg.index {at} : index" for at in axes]
        lines.append(f"%back = arith.subi {last}, %i{axis} : index")
        indices = joined(["%back" if at == axis else f"%i{at}" for at in axes])
        lines.append(f"%r = tensor.extract {x.operand.name}[{indices}] : {x.operand.type}")
        return x.like(
            self.function.generic([], self.function.empty(x.shape, x.dtype), [axes], "\n    ".join(lines))
        )

    def updated(self, x: Tensor, key: tuple[slice, ...], part: Tensor) -> Tensor:
        """`x` with `part` in place of `x[key]`."""
        return part.view("insert_slice", f" into {x.operand.name}{x.box(key)[0]}", "into", x.shape)

    def add_rows(self, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
        """`x` with each of `rows` added to the row that its index names."""
        operands = f"ins({typed(rows.operand, indices[:, None].operand)}) outs({typed(x.operand)})"
        head = "tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)"
        return x.like(self.function.result(f"{head} {operands} {adding(x.dtype)} ->", x.shape, x.dtype))

    def dot_in_tiles(self, a: Tensor, b: Tensor, rows: int, depth: int) -> Tensor:
        """A product as another compiler leaves it: in two loops, over rows and along the sum."""
        (m, k), n, function = a.shape, b.shape[1], self.function

        def part(x: Tensor, starts: Sequence[Any], shape: Sequence[Size]) -> Tensor:
            return x.view("extract_slice", f"[{joined(starts)}] [{joined(shape)}] [1, 1]", "to", tuple(shape))

        def band(row: str, whole: Operand) -> Operand:
            def step(at: str, total: Operand) -> Operand:
                return self.dot(
                    part(a, [row, at], [rows, depth]), part(b, [at, 0], [depth, n]), a.like(total)
                ).operand

            total = a.like(function.loop(k, depth, part(a.like(whole), [row, 0], [rows, n]).operand, step))
            return total.view(
                "insert_slice", f" into {whole.name}[{row}, 0] [{rows}, {n}] [1, 1]", "into", (m, n)
            ).operand

        return a.like(
            function.loop(m, rows, function.full((m, n), 0, "f32" if a.dtype in FLOATS else "i32"), band)
        )

    maximum, minimum = (
        staticmethod(binary("maxsi", "maximumf")[0]),
        staticmethod(binary("minsi", "minimumf")[0]),
    )
    exp, exp2, log, tanh, erf, sqrt, rsqrt, floor = map(
        _math, ("exp", "exp2", "log", "tanh", "erf", "sqrt", "rsqrt", "floor")
    )
    fma = _math("fma", 3)
