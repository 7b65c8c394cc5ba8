"""The state of lowering one kernel to one thread's program, and the table of how each op is lowered.

A tile becomes a `Fragment`: a NumPy array of the scalars that this thread holds, of the layout's local
shape. A buffer becomes its byte offset in shared memory.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from mlir import ir
from mlir.dialects import llvm, memref
from numpy.typing import NDArray

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import REG
from mlsysc.passes.analysis.expr import is_natural
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import (
    Op,
    V,
    convert,
    element_bytes,
    element_type,
    error,
    index_type,
    int_type,
    is_elementwise,
    postorder,
    producer,
    select,
    target_of,
)
from mlsysc.passes.threads.parameters import Parameters
from mlsysc.passes.threads.ptx import SHARED_SPACE, pointer_type
from mlsysc.passes.threads.team import Team
from mlsysc.passes.threads.words import WORD_BYTES, elements_of, scalar_type, vector_of

Fragment = NDArray[np.object_]
Rule = Callable[["Thread", Op], Sequence[Any] | None]
"""Builds what one op becomes, and returns what its results become."""
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}
ELEMENTWISE, OTHER = "elementwise", "other"
SHARED_SYMBOL = "shared_memory"
_DYNAMIC_INDEX = -(2**31)


def lowers(*kinds: Any) -> Callable[[R], R]:
    """Register the rule for some op classes, for `ELEMENTWISE` ops, or for all `OTHER` ops."""

    def register(rule: R) -> R:
        RULES.update({getattr(kind, "OPERATION_NAME", kind): rule for kind in kinds})
        return rule

    return register


def fragment(scalars: Iterable[Any], shape: Sequence[int]) -> Fragment:
    """Scalars in row-major order as an array."""
    return np.fromiter(scalars, dtype=object).reshape(shape)


def shared_memory_type() -> ir.MemRefType:
    return ir.MemRefType.get([0], int_type(8), memory_space=ir.IntegerAttr.get(int_type(64), SHARED_SPACE))


def offset_by(pointer: ir.Value, size: ir.Value | int) -> V:
    """A pointer moved by a number of bytes."""
    if isinstance(size, int):
        return V(llvm.getelementptr(pointer.type, pointer, [], [size], int_type(8), 0) if size else pointer)
    return V(llvm.getelementptr(pointer.type, pointer, [size], [_DYNAMIC_INDEX], int_type(8), 0))


class Thread:
    """Lowers the ops of one kernel into the body of one function."""

    team: Team
    """The role that is being lowered."""
    is_crowded = False
    """Whether that role is short of registers, and so computes again what others would keep."""

    def __init__(self, kernel: Op, host: Host, entry: ir.Block) -> None:
        self.kernel, self.host, self.target = kernel, host, target_of(kernel)
        self.parameters = Parameters(host, entry)
        self._values: dict[ir.Value, Any] = {}
        with ir.InsertionPoint(entry):
            self.shared_memory = memref.get_global(shared_memory_type(), SHARED_SYMBOL)
            self.shared_address = convert(
                memref.extract_aligned_pointer_as_index(self.shared_memory), int_type()
            )
            self._shared = llvm.inttoptr(pointer_type(SHARED_SPACE), self.shared_address)
        self._prologue = ir.InsertionPoint(entry.operations[0])

    def shared_pointer(self, offset: ir.Value | int) -> V:
        """A pointer to a byte of shared memory."""
        return offset_by(self._shared, offset)

    def __getitem__(self, value: ir.Value) -> Any:
        if value not in self._values:
            with self._prologue:
                for part in postorder(value, self._missing_operands):
                    if part not in self._values:
                        self._bring_from_host(part)
        return self._values[value]

    def all(self, values: Iterable[ir.Value]) -> list[Any]:
        return [self[value] for value in values]

    def bind(self, values: Iterable[ir.Value], lowered: Iterable[Any]) -> None:
        self._values.update(zip(values, lowered, strict=True))

    def _is_parameter(self, value: ir.Value) -> bool:
        """Formulas have neither a width nor a sign bit, so they stand only for arithmetic on sizes."""
        op, formula = producer(value), self.host.formula(value)
        if op is None or formula is None or not op.operands:
            return False
        return isinstance(op, memref.DimOp) or (is_natural(formula) and value.type == index_type())

    def _missing_operands(self, value: ir.Value) -> list[ir.Value]:
        op = producer(value)
        is_computed = op is not None and is_elementwise(op) and not self._is_parameter(value)
        return [operand for operand in op.operands if operand not in self._values] if is_computed else []

    def _bring_from_host(self, value: ir.Value) -> None:
        """What the host can compute becomes a parameter. Each thread computes the rest again."""
        op = producer(value)
        if isinstance(value.type, ir.MemRefType):
            raise error(
                op or self.kernel, "a kernel can use a global memref only in loads, stores and copies"
            )
        if op is None:
            held = scalar_type(value.type)
            passed = self.parameters.scalar(
                self.host.values.index(value), int_type(8) if held == int_type(1) else held
            )
            self._values[value] = passed.differs(0) if held == int_type(1) else passed
        elif self._is_parameter(value):
            self._values[value] = self.parameters.integer(self.host.required(value))
        else:
            self.lower(op)

    def lower(self, op: Op) -> None:
        rule = RULES.get(op.operation.name) or RULES[ELEMENTWISE if is_elementwise(op) else OTHER]
        with op.location:
            self.bind(op.results, rule(self, op) or [])

    def lower_all(self, ops: Iterable[Op]) -> None:
        team = self.team if self.is_crowded else None
        for op in ops:
            self.lower(op)
        if team is not None:  # A place that was found afresh among these ops is not visible after them.
            self.team = team

    def flatten(self, values: Iterable[ir.Value]) -> list[V]:
        """All the registers of some values, to pass through a loop or a condition."""
        flat: list[V] = []
        for value in values:
            if (axis := packed_axis(value)) is not None:
                words = np.moveaxis(self[value], axis, -1).reshape(-1, _in_a_word(value))
                flat += map(vector_of, words.tolist())
            else:
                flat += self[value].flat if is_tile(value) else [self[value]]
        return flat

    def regroup(self, values: Iterable[ir.Value], scalars: Iterable[ir.Value]) -> list[Any]:
        """The inverse of `flatten`."""
        remaining = map(V, scalars)

        def take(value: ir.Value) -> Any:
            if not is_tile(value):
                return next(remaining)
            shape, axis = list(layout_of(value).local_shape), packed_axis(value)
            if axis is None:
                return fragment(islice(remaining, math.prod(shape)), shape)
            words = islice(remaining, math.prod(shape) // _in_a_word(value))
            parts = [part for word in words for part in elements_of(word)]
            return np.moveaxis(fragment(parts, [*shape[:axis], *shape[axis + 1 :], shape[axis]]), -1, axis)

        return list(map(take, values))


def axis_of_pairs(value: ir.Value) -> int | None:
    """The axis along which a tile's neighbouring registers lie, if they come in pairs."""
    dims = enumerate(layout_of(value).dims if is_tile(value) else ())
    return next(
        (n for n, dim in dims for d in dim if d.axis == REG and d.stride == 1 and d.extent % 2 == 0), None
    )


def _in_a_word(value: ir.Value) -> int:
    return WORD_BYTES // element_bytes(value.type)


def packed_axis(value: ir.Value) -> int | None:
    """Narrow floats travel in whole words, or each would be taken out of its register and put back."""
    element, axis = element_type(value.type), axis_of_pairs(value)
    if axis is None or not isinstance(element, ir.FloatType) or element.width not in (8, 16):
        return None
    is_in_runs = element.width == 16 or (
        axis == len(layout_of(value).dims) - 1 and layout_of(value).run_length % WORD_BYTES == 0
    )
    return axis if is_in_runs else None


def flat_types(values: Iterable[ir.Value]) -> list[ir.Type]:
    """The types of what `Thread.flatten` gives."""
    types: list[ir.Type] = []
    for value in values:
        count = math.prod(layout_of(value).local_shape) if is_tile(value) else 1
        type = (
            int_type()
            if pipe.is_buffer(value.type)
            else scalar_type(pipe.tile_type(value.type) or value.type)
        )
        if packed_axis(value) is not None:
            type, count = ir.VectorType.get([_in_a_word(value)], type), count // _in_a_word(value)
        types += [type] * count
    return types


def one_of(options: Sequence[V], number: V) -> V:
    """Build `options[number]`. Registers cannot be indexed, so it is a chain of selects."""
    chosen, *others = options
    for position, option in enumerate(others, 1):
        chosen = chosen if option is chosen else select(number.equals(position), option, chosen)
    return chosen
