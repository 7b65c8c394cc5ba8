"""Reads a function on tensors into expressions, op by op. It builds no IR."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

from mlir import ir

# The same function as in mlir.dialects.linalg, which takes 0.1 s to import.
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from mlsysc.dialects.schedule import ATTRIBUTE, recorded_on
from mlsysc.passes.kit import Op, body, error, index_type, terminator, users
from mlsysc.passes.linalg import loops, slices, tm_tensor, views  # noqa: F401  (they add rules)
from mlsysc.passes.linalg.expressions import Expr, all_of, apply, compare, find, make, number, predicate_of
from mlsysc.passes.linalg.indices import tidied, unflatten
from mlsysc.passes.linalg.rules import RULES, reads
from mlsysc.passes.linalg.scalars import affine_value, scalar_result
from mlsysc.passes.linalg.sizes import as_index, described, not_negative
from mlsysc.passes.linalg.structured import read_structured
from mlsysc.passes.linalg.supported import MAX_EXTENT, check_type, unsupported
from mlsysc.passes.linalg.tensors import Check, Function, OpSchedule, Output, Tensor, new_axes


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
        self.is_in_body = False
        self.guards: list[Expr] = []
        """The conditions of the branches around the op that is being read."""
        self.unrolled = 0
        """How many ops unrolled loops have made."""
        if len(function.regions[0].blocks) > 1:
            raise unsupported(terminator(body(function)), note="a function must be a single block")
        for type in (*function.type.inputs, *function.type.results):
            check_type(function, type)
        with function.location:
            for position, argument in enumerate(function.arguments):
                self.values[argument] = self.argument(position, argument.type)
        self.read_ops(body(function))
        with terminator(body(function)).location:
            self.read(terminator(body(function)))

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
        if name.startswith(("vector.", "gpu.", "ub.", "nvgpu.")):
            note = "mlsysc maps tiles to threads by itself: stop lowering, or end the script, after tiling"
            raise unsupported(op, note=note)
        for result in op.results:
            check_type(op, result.type)
        if self.is_in_body and any(isinstance(result.type, ir.ShapedType) for result in op.results):
            raise unsupported(op, "inside another op", "a body may hold only scalar arithmetic")
        if name in RULES:
            results = RULES[name](self, op)
        elif name.startswith("linalg.") and (maps := get_indexing_maps(op)) is not None:
            results = read_structured(self, op, [attribute.value for attribute in maps])
        elif name.startswith(("arith.", "math.", "tile.random")) and len(op.results) == 1:
            results = self.elementwise(op)
        else:
            raise unsupported(op)
        results = results if isinstance(results, list) else [results]
        for value, result in zip(op.results, results, strict=True):
            self.values[value] = self.finished(op, value, result) if isinstance(result, Tensor) else result

    def finished(self, op: Op, value: ir.Value, tensor: Tensor) -> Tensor:
        """Check a result against its type, and note what the source asks of it."""
        for size, stated in zip(tensor.sizes, ir.ShapedType(value.type).shape, strict=True):
            if not ir.ShapedType.is_dynamic_size(stated):
                self.require_equal(op, size, number(stated))
        if ATTRIBUTE in op.attributes:
            request = self.function.requests.setdefault(op, OpSchedule(recorded_on(op), op))
            tensor.request, tensor.is_pinned = request, True
            return tensor
        if (permutation := tensor.permutation) is not None and permutation[1] == sorted(permutation[1]):
            return permutation[0]
        # A view that is returned is in memory anyway, so what it views need not be.
        element = tensor.element
        if element is not None and element.op == "read" and not element.data.base.is_given:
            tensor.is_pinned |= any(user.operation.name == "func.return" for user in users(value))
        return views.before_collapsing(self.function, tensor)

    def read_ops(self, block: ir.Block) -> None:
        """Read all but the terminator."""
        for op in list(block.operations)[:-1]:
            with op.location:
                self.read(op)

    def read_block(self, block: ir.Block, arguments: Sequence[Expr], position: Sequence[Expr]) -> list[Expr]:
        """What a body of scalar ops yields."""
        self.values.update(zip(block.arguments, arguments, strict=False))
        self.position, self.is_in_body = position, True
        try:
            self.read_ops(block)
        finally:
            self.is_in_body = False
        return self.operands(terminator(block).operands)

    # Sizes

    def size(self, op: Op, size: Expr) -> Expr:
        """`size`, which the host must be able to compute."""
        if size.reads:
            raise unsupported(
                op, "with a size that is read from a tensor", "pass the size as an index argument"
            )
        return size

    def mixed(self, op: Op, static: Sequence[int], dynamic: list[ir.Value]) -> list[Expr]:
        """Sizes, with those that are marked dynamic taken off the front of `dynamic`."""
        is_dynamic = ir.ShapedType.is_dynamic_size
        return [self.size(op, self.values[dynamic.pop(0)]) if is_dynamic(n) else number(n) for n in static]

    def require(self, condition: Expr, message: str) -> None:
        """Check a condition at launch, unless it depends on the elements of tensors."""
        if self.guards:
            condition = apply("arith.ori", apply("arith.xori", all_of(self.guards), 1), condition)
        if condition.number != 1 and not condition.reads and not self.is_in_body:
            self.function.checks.append(Check(condition, message))

    def require_natural(self, op: Op, size: Expr) -> None:
        if not_negative(size.canonical) is not size.canonical:
            message = f"'{op.operation.name}' needs {described(size)} not to be negative"
            self.require(compare("sge", size, number(0)), message)

    def require_same_shape(self, op: Op, left: Sequence[Expr], right: Sequence[Expr]) -> None:
        for size, other in zip(left, right, strict=True):
            self.require_equal(op, size, other)

    def require_equal(self, op: Op, left: Expr, right: Expr, message: str | None = None) -> None:
        """Check two sizes at launch, and treat them as one from here on."""
        kept, dropped = sorted(
            (left.canonical, right.canonical), key=lambda size: (size.number is None, size.size)
        )
        if tidied(kept) is tidied(dropped):
            return
        message = message or f"'{op.operation.name}' needs {described(left)} to equal {described(right)}"
        if dropped.number is not None and not self.guards:
            raise error(
                op, f"sizes {left.canonical.number} and {right.canonical.number} do not agree: {message}"
            )
        self.require(compare("eq", left, right), message)
        if not (self.guards or left.axes or right.axes):
            dropped.equal_to = kept
            self.equated.append(kept)

    # Computation

    def elementwise(self, op: Op) -> Tensor | Expr:
        """An `arith` or `math` op, on scalars or on whole tensors."""
        type, operands = op.results[0].type, self.operands(op.operands)
        if not isinstance(type, ir.RankedTensorType):
            return scalar_result(op, operands, type)
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        sizes = tensors[0].sizes if tensors else tuple(map(number, type.shape))
        for tensor in tensors:
            self.require_same_shape(op, sizes, tensor.sizes)
        axes = new_axes(sizes)
        elements = [operand.at(axes) if isinstance(operand, Tensor) else operand for operand in operands]
        return self.function.define(sizes, axes, scalar_result(op, elements, type.element_type))


@reads("affine.apply", "affine.min", "affine.max")
def _affine(reader: Reader, op: Op) -> Expr:
    indexing, operands = op.attributes["map"].value, reader.operands(op.operands)
    dims, symbols = operands[: indexing.n_dims], operands[indexing.n_dims :]
    values = [affine_value(op, expr, dims, symbols) for expr in indexing.results]
    return reduce(lambda a, b: apply(f"arith.{op.operation.name[-3:]}si", a, b), values)


@reads("affine.delinearize_index")
def _delinearize(reader: Reader, op: Op) -> list[Expr] | None:
    basis = reader.mixed(op, op.attributes["static_basis"], list(op.operands[1:]))
    sizes = [number(MAX_EXTENT), *basis[len(basis) + 1 - len(op.results) :]]
    return unflatten(reader.values[op.operands[0]], sizes, divide=True)


@reads("affine.linearize_index")
def _linearize(reader: Reader, op: Op) -> Expr:
    count = op.attributes["operandSegmentSizes"][0]
    basis = reader.mixed(op, op.attributes["static_basis"], list(op.operands[count:]))
    position, *rest = reader.operands(op.operands[:count])
    for part, size in zip(rest, basis[len(basis) - len(rest) :], strict=True):
        position = position * size + part
    return position  # type: ignore[no-any-return]


@reads("tensor.dim", "memref.dim")
def _dim(reader: Reader, op: Op) -> Expr:
    tensor, dimension = reader.operands(op.operands)
    if dimension.number not in range(len(tensor.sizes)):
        raise unsupported(op, "of this dimension", f"give a constant below the rank, {len(tensor.sizes)}")
    return tensor.sizes[dimension.number]  # type: ignore[no-any-return]


# The function's edges


@reads("cf.assert")
def _assert(reader: Reader, op: Op) -> list[Expr]:
    """One in a body tests an index, and is dropped: a kernel reads zero out of bounds."""
    condition, message = reader.values[op.operands[0]], op.attributes["msg"].value
    if reader.is_in_body:
        return []
    if condition.reads:
        raise unsupported(op, "on a value that is read from a tensor", "only sizes are checked at launch")
    if predicate_of(condition) == "eq" and all(map(_is_plain_size, condition.operands)):
        reader.require_equal(op, as_index(condition.operands[0]), as_index(condition.operands[1]), message)
    else:
        reader.require(condition, message)
    return []


def _is_plain_size(size: Expr) -> bool:
    is_wide = str(size.type) in ("index", "i64")
    return is_wide and not find(size, "argument") and abs(size.number or 0) <= MAX_EXTENT


@reads("bufferization.to_tensor")
def _to_tensor(reader: Reader, op: Op) -> list[Tensor]:
    return reader.operands(op.operands)


@reads("bufferization.materialize_in_destination")
def _materialize(reader: Reader, op: Op) -> list[Tensor]:
    (tensor, destination), function = reader.operands(op.operands), reader.function
    reader.require_same_shape(op, tensor.sizes, destination.sizes)
    if op.results:
        return [tensor]
    if function.loops or reader.guards:
        raise unsupported(op, "inside a loop or a branch", "yield the tensor, and write it afterwards")
    outputs = [output for output in function.outputs if output.argument is not destination]
    function.outputs = [*outputs, Output(tensor, argument=destination)]
    return []


@reads("func.return")
def _return(reader: Reader, op: Op) -> list[Tensor]:
    for value in op.operands:
        type, tensor = value.type, reader.values[value]
        if isinstance(type, ir.MemRefType):
            reader.function.returned.append(tensor.argument)
            continue
        if not isinstance(type, ir.RankedTensorType):
            raise unsupported(op, f"of a scalar {type}", f"return a tensor<{type}>")
        output = Output(tensor, ir.MemRefType.get(type.shape, type.element_type))
        reader.function.outputs.append(output)
        reader.function.returned.append(output)
    return []
