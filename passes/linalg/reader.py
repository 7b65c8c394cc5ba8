"""Reads a function on tensors into expressions, op by op. It builds no IR."""

import itertools
from collections.abc import Sequence
from typing import Any

from mlir import ir

# The same function as in mlir.dialects.linalg, which takes 0.1 s to import.
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from mlsysc.passes.kit import Op, body, error, index_type, terminator
from mlsysc.passes.linalg import views
from mlsysc.passes.linalg.expressions import (
    Expr,
    apply,
    compare,
    find,
    make,
    number,
    predicate_of,
    resize,
    substitute,
)
from mlsysc.passes.linalg.reductions import COMBINERS, fold, folded_results, identity_of
from mlsysc.passes.linalg.scalars import affine_value, scalar_result
from mlsysc.passes.linalg.sizes import as_index
from mlsysc.passes.linalg.supported import MAX_EXTENT, check_type, unsupported
from mlsysc.passes.linalg.tensors import Check, Function, Output, Tensor, new_axes


def read_function(function: Op) -> Function:
    """What `function` computes."""
    checks: dict[Expr, Check] = {}
    for reading in itertools.count(1):
        reader = Reader(function)
        checks |= {check.condition: check for check in reader.function.checks}
        # Sizes that a late op shows to be equal simplify the early ops too. A size of 1 even has no axis.
        if not reader.equated or (reading > 1 and number(1) not in reader.equated):
            break
    reader.function.checks = list(checks.values())
    return reader.function


class Reader:
    """`values` has a `Tensor` for each tensor or memref, and an `Expr` for each scalar."""

    def __init__(self, function: Op) -> None:
        self.function = Function()
        self.values: dict[ir.Value, Any] = {}
        self.equated: list[Expr] = []
        """The sizes that others were newly found to equal."""
        self.position: Sequence[Expr] = ()
        """Within a structured op's body, the position in each of its loops."""
        if len(function.regions[0].blocks) > 1:
            raise unsupported(terminator(body(function)), note="a function must be a single block")
        for type in (*function.type.inputs, *function.type.results):
            check_type(function, type)
        with function.location:
            for position, argument in enumerate(function.arguments):
                self.values[argument] = self.argument(position, argument.type)
        for op in body(function).operations:
            with op.location:
                self.read(op)

    def argument(self, position: int, type: ir.Type) -> Tensor | Expr:
        if not isinstance(type, ir.ShapedType):
            return make("argument", (), type, position)
        sizes = [
            make("dim", (), index_type(), (position, at)) if type.is_dynamic_dim(at) else number(size)
            for at, size in enumerate(type.shape)
        ]
        return self.function.add(Tensor(tuple(sizes), type.element_type, argument=position))

    def operands(self, values: Sequence[ir.Value]) -> list[Any]:
        return [self.values[value] for value in values]

    def read(self, op: Op) -> None:
        name = op.operation.name
        for result in op.results:
            check_type(op, result.type)
        special = getattr(self, "read_" + name.replace(".", "_"), None)
        if special is not None:
            results = special(op)
        elif name in views.READERS:
            results = [views.READERS[name](self, op)]
        elif name.startswith("linalg.") and (maps := get_indexing_maps(op)) is not None:
            results = self.structured(op, [attribute.value for attribute in maps])
        elif name.startswith(("arith.", "math.")) and len(op.results) == 1:
            results = [self.elementwise(op)]
        else:
            raise unsupported(op)
        self.values.update(zip(op.results, results, strict=True))

    def read_block(self, block: ir.Block, arguments: Sequence[Expr], position: Sequence[Expr]) -> list[Expr]:
        """What a body of scalar ops yields."""
        self.values.update(zip(block.arguments, arguments, strict=False))
        self.position = position
        for op in list(block.operations)[:-1]:
            if len(op.regions) or any(isinstance(result.type, ir.ShapedType) for result in op.results):
                raise unsupported(op, "inside another op", "a body may hold only scalar arithmetic")
            if op.operation.name != "cf.assert":  # Bounds checks: a kernel reads zero out of bounds.
                with op.location:
                    self.read(op)
        return self.operands(terminator(block).operands)

    # Sizes

    def size(self, op: Op, size: Expr) -> Expr:
        """`size`, which the host must be able to compute."""
        if size.reads:
            raise unsupported(
                op, "with a size that is read from a tensor", "pass the size as an index argument"
            )
        return size

    def require(self, condition: Expr, message: str) -> None:
        if condition.number != 1:
            self.function.checks.append(Check(condition, message))

    def require_equal(self, op: Op, left: Expr, right: Expr, message: str | None = None) -> None:
        """Check two sizes at launch, and treat them as one from here on."""
        kept, dropped = sorted(
            (left.canonical, right.canonical), key=lambda size: (size.number is None, size.size)
        )
        if kept is dropped:
            return
        message = message or f"'{op.operation.name}' needs {_describe(left)} to equal {_describe(right)}"
        if dropped.number is not None:
            raise error(
                op, f"sizes {left.canonical.number} and {right.canonical.number} do not agree: {message}"
            )
        self.require(compare("eq", left, right), message)
        dropped.equal_to = kept
        self.equated.append(kept)

    def conform(self, op: Op, tensor: Tensor, type: ir.ShapedType) -> Tensor:
        """`tensor`, checked to have the sizes that `type` states."""
        for at, size in enumerate(tensor.sizes):
            if not type.is_dynamic_dim(at):
                self.require_equal(op, size, number(type.shape[at]))
        return tensor

    # Computation

    def elementwise(self, op: Op) -> Tensor | Expr:
        """An `arith` or `math` op, on scalars or on whole tensors."""
        type, operands = op.results[0].type, self.operands(op.operands)
        if not isinstance(type, ir.RankedTensorType):
            return scalar_result(op, operands, type)
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        sizes = tensors[0].sizes if tensors else tuple(map(number, type.shape))
        for tensor in tensors:
            for size, other in zip(sizes, tensor.sizes, strict=True):
                self.require_equal(op, size, other)
        axes = new_axes(sizes)
        elements = [operand.at(axes) if isinstance(operand, Tensor) else operand for operand in operands]
        return self.function.define(sizes, axes, scalar_result(op, elements, type.element_type))

    def loop_sizes(self, op: Op, maps: Sequence[ir.AffineMap]) -> list[Expr]:
        sizes: dict[int, Expr] = {}
        for operand, indexing in zip(self.operands(op.operands), maps, strict=True):
            for at, expr in enumerate(indexing.results if isinstance(operand, Tensor) else ()):
                if isinstance(expr, ir.AffineDimExpr):
                    self.require_equal(
                        op, sizes.setdefault(expr.position, operand.sizes[at]), operand.sizes[at]
                    )
        return [sizes[loop] for loop in range(maps[0].n_dims)]

    def structured(self, op: Op, maps: Sequence[ir.AffineMap]) -> list[Tensor]:
        """Any op that applies a scalar body over loops: `linalg.generic` and the named ops alike."""
        if any(isinstance(operand.type, ir.MemRefType) for operand in op.operands):
            raise unsupported(op, "on memrefs", "run normalize-linalg first, and do not mix it with tile ops")
        if not op.results:
            return []
        loops = new_axes(self.loop_sizes(op, maps))
        operands = self.operands(op.operands)
        indices = [[affine_value(op, expr, loops) for expr in indexing.results] for indexing in maps]
        elements = [
            operand.at(index) if isinstance(operand, Tensor) else operand
            for operand, index in zip(operands, indices, strict=True)
        ]
        inputs = len(operands) - len(op.results)
        outputs = list(zip(operands[inputs:], indices[inputs:], strict=True))
        kept = {axis for axis in outputs[0][1] if axis.op == "axis"}
        for tensor, index in outputs:
            written = [at for at, size in zip(index, tensor.shape, strict=True) if size.number != 1]
            if len(written) != len(kept) or set(written) != kept:
                raise unsupported(
                    op, "with this map for an output", "every output must use the same loops, once each"
                )
        over = [loop for loop in loops if loop.op == "axis" and loop not in kept]
        initial = elements[inputs:]
        carried = [make("carried", (), first.type, place) for place, first in enumerate(initial)]
        updates = self.read_block(body(op), elements[:inputs] + carried, loops)
        if over:
            results = folded_results(updates, carried, initial, over)
        else:
            results = [substitute(update, dict(zip(carried, initial, strict=True))) for update in updates]
        tensors = []
        for (tensor, index), element in zip(outputs, results, strict=True):
            if element is None:
                names = ", ".join(name.removeprefix("arith.") for name in COMBINERS)
                raise unsupported(op, "with this reduction", f"combine each output with one of {names}")
            tensors.append(self.function.define(tensor.sizes, index, element))
        return tensors

    def read_linalg_softmax(self, op: Op) -> list[Tensor]:
        source, dimension = self.values[op.operands[0]], op.attributes["dimension"].value
        if not op.results or not isinstance(source.type, ir.FloatType):
            raise unsupported(op, f"on {op.operands[0].type}", "it takes tensors of floats")
        define, sizes, axes = self.function.define, source.sizes, new_axes(source.sizes)
        wide = source.type if source.type.width > 32 else ir.F32Type.get()
        rows = axes[:dimension] + axes[dimension + 1 :]

        def along_row(combiner: str, value: Expr) -> Expr:
            if axes[dimension].op != "axis":
                return value
            folded = fold(combiner, value, [axes[dimension]], identity_of(combiner, wide))
            return define(sizes[:dimension] + sizes[dimension + 1 :], rows, folded).at(rows)

        score = resize(source.at(axes), wide)
        shifted = apply("arith.subf", score, along_row("arith.maximumf", score))
        weight = define(sizes, axes, apply("math.exp", shifted)).at(axes)
        share = apply("arith.divf", weight, along_row("arith.addf", weight))
        return [define(sizes, axes, resize(share, source.type))]

    def read_linalg_index(self, op: Op) -> list[Expr]:
        return [self.position[op.attributes["dim"].value]]

    def read_affine_apply(self, op: Op) -> list[Expr]:
        indexing, operands = op.attributes["map"].value, self.operands(op.operands)
        return [
            affine_value(op, indexing.results[0], operands[: indexing.n_dims], operands[indexing.n_dims :])
        ]

    def read_tensor_extract(self, op: Op) -> list[Expr]:
        tensor, *index = self.operands(op.operands)
        return [tensor.at(index)]

    def read_tensor_dim(self, op: Op) -> list[Expr]:
        tensor, dimension = self.operands(op.operands)
        if dimension.number not in range(len(tensor.sizes)):
            raise unsupported(op, "of this dimension", f"give a constant below the rank, {len(tensor.sizes)}")
        return [tensor.sizes[dimension.number]]

    read_memref_dim = read_tensor_dim

    # The function's edges

    def read_cf_assert(self, op: Op) -> list[Expr]:
        condition, message = self.values[op.operands[0]], op.attributes["msg"].value
        if condition.reads:
            raise unsupported(op, "on a value that is read from a tensor", "only sizes are checked at launch")
        if predicate_of(condition) == "eq" and all(map(_is_plain_size, condition.operands)):
            self.require_equal(op, as_index(condition.operands[0]), as_index(condition.operands[1]), message)
        else:
            self.require(condition, message)
        return []

    def read_bufferization_to_tensor(self, op: Op) -> list[Tensor]:
        return self.operands(op.operands)

    def read_bufferization_materialize_in_destination(self, op: Op) -> list[Tensor]:
        tensor, destination = self.operands(op.operands)
        for size, other in zip(tensor.sizes, destination.sizes, strict=True):
            self.require_equal(op, size, other)
        if op.results:
            return [tensor]
        outputs = [output for output in self.function.outputs if output.argument is not destination]
        self.function.outputs = [*outputs, Output(tensor, argument=destination)]
        return []

    def read_func_return(self, op: Op) -> list[Tensor]:
        for value in op.operands:
            type, tensor = value.type, self.values[value]
            if isinstance(type, ir.MemRefType):
                self.function.returned.append(tensor.argument)
                continue
            if not isinstance(type, ir.RankedTensorType):
                raise unsupported(op, f"of a scalar {type}", f"return a tensor<{type}>")
            output = Output(self.conform(op, tensor, type), ir.MemRefType.get(type.shape, type.element_type))
            self.function.outputs.append(output)
            self.function.returned.append(output)
        return []


def _is_plain_size(size: Expr) -> bool:
    is_wide = str(size.type) in ("index", "i64")
    return is_wide and not find(size, "argument") and abs(size.number or 0) <= MAX_EXTENT


_SYMBOLS = {"arith.addi": "+", "arith.subi": "-", "arith.muli": "*", "arith.divui": "/", "arith.divsi": "/"}


def _describe(size: Expr) -> str:
    if size.op == "dim":
        return f"dimension {size.data[1]} of argument {size.data[0]}"
    if size.op == "argument":
        return f"argument {size.data}"
    if size.op in _SYMBOLS and size.size < 8:
        return "(" + f" {_SYMBOLS[size.op]} ".join(map(_describe, size.operands)) + ")"
    return "a computed size" if size.number is None else str(size.number)
