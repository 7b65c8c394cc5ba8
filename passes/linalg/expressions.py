"""Scalar expressions: what one element of a tensor is, given its position.

Equal expressions are the same object, so whatever two ops have in common is computed once. Besides
`arith` and `math` ops under their own names, an expression is one of:

    constant     `data` is the number
    argument     the scalar argument at position `data`
    dim          the size of an argument; `data` is (position, dimension)
    axis         a position that ranges from 0 to `extent`
    start        where the current tile of its operand, an axis, starts
    within       the position inside that tile
    flat         (positions..., sizes...): the row-major position in a group of dimensions
    read         the element of the tensor `data` at the operands
    carried      what a structured op's output number `data` holds so far; in a recurrence, at the operands
    reduce       (value, axes...): `value` folded over the axes by the op named `data`
    dot          (a, b, axes...): the sum of `a * b` over the axes
    softmax_dot  (scores, values, axis): the sum of `softmax(data * scores) * values` along the axis
    recurrence   (updates, initials, axes...): output `data`, after the updates have run in order
    list         its operands, as one
    scan         (value, axis): the running combination of `value`; `data` is a formula of two `carried`
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mlir import ir

from mlsysc.passes import kit
from mlsysc.passes.kit import index_type, int_type

FOLDED_OPERANDS = {"reduce": 1, "dot": 2, "softmax_dot": 2, "recurrence": 2}
"""The kinds that fold over axes, and how many operands come before those axes."""
LARGE = 256
"""Where `Expr.size` stops counting. Recursive analyses leave larger expressions alone."""
APPROXIMATE = "#arith.fastmath<afn>"
"""The `data` of an op that may be approximated. That of a comparison is its predicate's number."""
PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
SIGNED_TESTS = {name: getattr(operator, name.removeprefix("s")) for name in PREDICATES[:6]}
FLOAT_PREDICATES = ("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
                    "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true")  # fmt: skip

_table: ContextVar[dict[tuple[Any, ...], Expr]] = ContextVar("expressions")


@contextmanager
def new_expressions() -> Iterator[None]:
    """The scope within which expressions are made and shared."""
    token = _table.set({})
    try:
        yield
    finally:
        _table.reset(token)


def current_location() -> ir.Location:
    """The source position of the op that is being read or rewritten."""
    return ir.Location.current or ir.Location.unknown()


class Expr:
    """A node of an expression. Build one with `make`, or with the operators, which are for indices."""

    def __init__(self, op: str, operands: tuple[Expr, ...], type: ir.Type, data: Any) -> None:
        self.op, self.operands, self.type, self.data = op, operands, type, data
        self.location, self.serial = current_location(), len(_table.get())
        self.bound = operands[FOLDED_OPERANDS[op] :] if op in FOLDED_OPERANDS else ()
        """The axes that this node folds over."""
        self.axes: frozenset[Expr] = (
            frozenset([self]) if op == "axis" else axes_of(operands) - set(self.bound)
        )
        """The axes that the value depends on."""
        self.moving = self.axes
        """Those of them along which it changes within one tile."""
        if op == "start":
            self.moving = frozenset()
        elif any(operand.moving is not operand.axes for operand in operands):
            self.moving = self.axes & frozenset().union(*(operand.moving for operand in operands))
        self.reads: bool = op == "read" or any(operand.reads for operand in operands)
        self.walks: bool = bool(self.bound) or op == "scan" or any(operand.walks for operand in operands)
        """Whether there is a fold or a scan in it."""
        self.size: int = min(LARGE, 1 + sum(operand.size for operand in operands))
        self.equal_to: Expr | None = None
        """For a size: another that the program has been checked to make equal."""

    @property
    def number(self) -> Any:
        """The number that this is, or None."""
        return self.data if self.op == "constant" else None

    @property
    def canonical(self) -> Expr:
        """The one size that stands for all that are known to equal this one."""
        size = self
        while size.equal_to is not None:
            size = size.equal_to
        return size

    @property
    def extent(self) -> Expr:
        """How many positions an axis has."""
        return self.data[1].canonical  # type: ignore[no-any-return]

    def __add__(self, other: Expr | int) -> Expr:
        return apply("arith.addi", self, other)

    def __sub__(self, other: Expr | int) -> Expr:
        return apply("arith.subi", self, other)

    def __mul__(self, other: Expr | int) -> Expr:
        return apply("arith.muli", self, other)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return apply("arith.divui", self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return apply("arith.remui", self, other)

    def __and__(self, other: Expr) -> Expr:
        return apply("arith.andi", self, other)


def axes_of(exprs: Iterable[Expr]) -> frozenset[Expr]:
    """The axes that any of `exprs` depends on."""
    return frozenset().union(*(expr.axes for expr in exprs))


def make(op: str, operands: Sequence[Expr], type: ir.Type, data: Any = None) -> Expr:
    """The expression with these parts, simplified."""
    operands = tuple(operand.canonical for operand in operands)
    if (simpler := _simplify(op, operands, type, data)) is not None:
        return simpler
    key = (op, operands, type, repr(data) if op == "constant" else data)  # -0.0 == 0.0, but NaN != NaN.
    table = _table.get()
    if key not in table:
        table[key] = Expr(op, operands, type, data)
    return table[key]


def number(value: float, type: ir.Type | None = None) -> Expr:
    """A constant, rounded or wrapped to its type, which is `index` by default."""
    type = index_type() if type is None else type
    if isinstance(type, ir.FloatType):
        return make("constant", (), type, ir.FloatAttr.get(type, float(value)).value)
    bits = type.width if isinstance(type, ir.IntegerType) else 64
    half = 0 if bits == 1 else 1 << (bits - 1)
    return make("constant", (), type, (int(value) + half) % (1 << bits) - half)


def new_axis(extent: Expr) -> Expr:
    """A fresh position below `extent`. The only position in a dimension of size one is the constant 0."""
    if extent.canonical.number == 1:
        return number(0)
    return make("axis", (), index_type(), (len(_table.get()), extent))


def apply(op: str, first: Expr, *rest: Expr | float) -> Expr:
    """An op whose operands and result have one type."""
    others = [item if isinstance(item, Expr) else number(item, first.type) for item in rest]
    return make(op, (first, *others), first.type)


def compare(predicate: str, left: Expr, right: Expr) -> Expr:
    """An `arith.cmpi` or `arith.cmpf`."""
    if isinstance(left.type, ir.FloatType):
        return make("arith.cmpf", (left, right), int_type(1), FLOAT_PREDICATES.index(predicate))
    return make("arith.cmpi", (left, right), int_type(1), PREDICATES.index(predicate))


def predicate_of(expr: Expr) -> str | None:
    """The predicate of a comparison, or None for anything else."""
    names = {"arith.cmpi": PREDICATES, "arith.cmpf": FLOAT_PREDICATES}.get(expr.op)
    return None if names is None else str(names[expr.data])


def choose(condition: Expr, when_true: Expr, when_false: Expr) -> Expr:
    """An `arith.select`."""
    return make("arith.select", (condition, when_true, when_false), when_true.type)


def all_of(conditions: Iterable[Expr]) -> Expr:
    """Whether all of the conditions hold."""
    return functools.reduce(operator.and_, conditions, number(1, int_type(1)))


def resize(value: Expr, type: ir.Type) -> Expr:
    """A float or a signed integer as a wider or narrower one."""
    if value.type == type:
        return value
    widen, narrow = ("extf", "truncf") if isinstance(type, ir.FloatType) else ("extsi", "trunci")
    return make(f"arith.{widen if bits_of(type) > bits_of(value.type) else narrow}", (value,), type)


def bits_of(type: ir.Type) -> int:
    """The width of a scalar type inside a kernel."""
    return type.width if isinstance(type, ir.IntegerType | ir.FloatType) else 32


def product(sizes: Iterable[Expr]) -> Expr:
    """The product of sizes."""
    return math.prod(sizes, start=number(1))  # type: ignore[no-any-return, call-overload]


def narrowest(value: Expr) -> Expr:
    """`value` before any conversions that only widened it."""
    while value.op in ("arith.extf", "arith.extsi"):
        value = value.operands[0]
    return value


_FOLDS: dict[str, Callable[..., float]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.mulf": operator.mul,
    "arith.negf": operator.neg,
    "arith.extf": operator.pos,
    "arith.truncf": operator.pos,
    "arith.index_cast": operator.pos,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_FOLDS_OF_POSITIVES: dict[str, Callable[..., float]] = {
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.ceildivui": lambda size, step: -(-size // step),
    "arith.ceildivsi": lambda size, step: -(-size // step),
    "arith.floordivsi": operator.floordiv,
    "arith.divsi": operator.floordiv,
    "arith.remsi": operator.mod,
    "arith.divf": operator.truediv,
    "arith.sitofp": float,
    "math.sqrt": math.sqrt,
    "math.rsqrt": lambda value: value**-0.5,
}
_RIGHT_IDENTITIES = {
    "arith.addi": 0,
    "arith.subi": 0,
    "arith.muli": 1,
    "arith.divui": 1,
    "arith.ceildivui": 1,
    "arith.ceildivsi": 1,
}


def _simplify(op: str, operands: tuple[Expr, ...], type: ir.Type, data: Any) -> Expr | None:
    numbers = [operand.number for operand in operands]
    if None not in numbers and all(bits_of(operand.type) > 1 for operand in operands):  # A signed true is -1.
        if op == "arith.cmpi" and PREDICATES[data] in SIGNED_TESTS:
            return number(SIGNED_TESTS[PREDICATES[data]](*numbers), type)
        if op == "arith.cmpi" and PREDICATES[data] == "ult" and numbers[1] >= 0:
            return number(0 <= numbers[0] < numbers[1], type)
        if op in _FOLDS:
            return number(_FOLDS[op](*numbers), type)
        if op in _FOLDS_OF_POSITIVES and min(numbers) >= 0 and numbers[-1] > 0:
            return number(_FOLDS_OF_POSITIVES[op](*numbers), type)
    identity = 1 if op == "arith.andi" and bits_of(type) == 1 else _RIGHT_IDENTITIES.get(op)
    if identity is not None and numbers[1] == identity:
        return operands[0]
    if identity is not None and numbers[0] == identity and op in ("arith.addi", "arith.muli", "arith.andi"):
        return operands[1]
    if op == "arith.muli" and numbers[0] is not None and numbers[1] is None:
        return make(op, operands[::-1], type)
    if op == "arith.andi" and bits_of(type) == 1 and operands[0] is operands[1]:
        return operands[0]
    if op in ("arith.muli", "arith.remui") and numbers[1] == (op == "arith.remui") and type == index_type():
        return number(0)
    if op == "arith.select" and operands[1] is operands[2]:
        return operands[1]
    if op == "arith.select" and numbers[0] is not None:
        return operands[1 if numbers[0] else 2]
    if op == "arith.select" and numbers[2] == 0 and operands[1].op in ("arith.extf", "arith.extsi"):
        narrow = operands[1].operands[0]  # Padding before widening leaves a narrow factor for a dot.
        return resize(choose(operands[0], narrow, number(numbers[2], narrow.type)), type)
    if op == "arith.ori" and bits_of(type) == 1 and numbers != [None, None]:
        return number(1, type) if 1 in numbers else operands[numbers[0] == 0]
    if op == "arith.truncf" and operands[0].op == "arith.extf" and operands[0].operands[0].type == type:
        return operands[0].operands[0]
    if op in ("arith.divui", "arith.remui") and operands[0].op == "flat" and len(operands[0].operands) == 4:
        outer, inner, _, size = operands[0].operands
        if size.canonical is operands[1].canonical:
            return outer if op == "arith.divui" else inner
    if op == "math.powf" and numbers[1] == 2:
        return apply("arith.mulf", operands[0], operands[0])
    return None


def postorder(
    roots: Iterable[Expr], children: Callable[[Expr], Iterable[Expr]] = lambda expr: expr.operands
) -> list[Expr]:
    """Each expression under `roots` once, after its children. Chains may be too long for recursion."""
    top: Any = object()
    return kit.postorder(top, lambda expr: roots if expr is top else children(expr))[:-1]


def find(root: Expr, *ops: str) -> list[Expr]:
    """The expressions of the given kinds under `root`, itself included."""
    return [expr for expr in postorder([root]) if expr.op in ops]


def rewrite(roots: Sequence[Expr], rule: Callable[[Expr], Expr]) -> list[Expr]:
    """`roots`, with `rule` applied to each expression after its operands."""
    done: dict[Expr, Expr] = {}
    for expr in postorder(roots):
        with expr.location:
            done[expr] = rule(with_operands(expr, [done[operand] for operand in expr.operands]))
    return [done[root] for root in roots]


def with_operands(expr: Expr, operands: Sequence[Expr]) -> Expr:
    """The same op on other operands."""
    if tuple(operands) == expr.operands:
        return expr
    with expr.location:
        return make(expr.op, operands, expr.type, expr.data)


def substitute(root: Expr, mapping: Mapping[Expr, Expr]) -> Expr:
    """`root` with expressions replaced wherever they stand, as bound axes too."""
    done: dict[Expr, Expr] = {}
    for expr in postorder([root], lambda expr: () if expr in mapping else expr.operands):
        done[expr] = mapping.get(expr) or with_operands(expr, [done[operand] for operand in expr.operands])
    return done[root]


def folds_in(root: Expr | None) -> list[Expr]:
    """The folds in an expression, the outermost last."""
    return [] if root is None or not root.walks else find(root, *FOLDED_OPERANDS)
