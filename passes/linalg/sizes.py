"""Simplifies the arithmetic that frameworks do on dynamic sizes, so that equal sizes are seen to be equal.

torch-mlir computes sizes in i64, asks whether each is negative, and lets any dynamic size of 1 broadcast.
"""

from collections import Counter

from mlsysc.passes.kit import index_type, int_type
from mlsysc.passes.linalg.expressions import (
    LARGE,
    SIGNED_TESTS,
    Expr,
    apply,
    bits_of,
    make,
    number,
    predicate_of,
    product,
)

_SYMBOLS = {"arith.addi": "+", "arith.subi": "-", "arith.muli": "*", "arith.divui": "/", "arith.divsi": "/"}
_KEEP_NATURAL = {
    f"arith.{name}"
    for name in ["index_cast", "addi", "muli", "divsi", "divui", "ceildivsi", "ceildivui", "minsi"]
}


def described(size: Expr) -> str:
    """A size or a position, for a message."""
    if size.op == "dim":
        return f"dimension {size.data[1]} of argument {size.data[0]}"
    if size.op == "argument":
        return f"argument {size.data}"
    if size.op == "arith.index_cast" and size.size < 8:
        return described(size.operands[0])
    if size.op in _SYMBOLS and size.size < 8:
        return "(" + f" {_SYMBOLS[size.op]} ".join(map(described, size.operands)) + ")"
    return (
        "the iteration"
        if size.op == "axis"
        else "a computed number"
        if size.number is None
        else str(size.number)
    )


def as_index(value: Expr) -> Expr:
    """An integer as an index, with the cast moved through its arithmetic to meet any opposite casts."""
    if value.type == index_type():
        return value.canonical
    if value.size < LARGE and bits_of(value.type) == 64:
        if value.op == "arith.index_cast":
            return value.operands[0].canonical
        if value.op in ("arith.addi", "arith.subi", "arith.muli"):
            return apply(value.op, *map(as_index, value.operands)).canonical
        if value.op == "arith.divsi" and all(map(_is_natural, value.operands)):
            return _quotient(*map(as_index, value.operands))
    return make("arith.index_cast", (value,), index_type())


def not_negative(value: Expr) -> Expr:
    """An index, or 0 if it is below that."""
    return value if _is_natural(value) else apply("arith.maxsi", value, 0)


def _is_natural(value: Expr) -> bool:
    if value.op == "arith.maxsi":
        return value.size < LARGE and any(map(_is_natural, value.operands))
    if value.op in _KEEP_NATURAL:
        return value.size < LARGE and bits_of(value.type) >= 32 and all(map(_is_natural, value.operands))
    return value.op == "dim" or (value.number is not None and value.number >= 0)


def _factors(size: Expr) -> tuple[int, Counter[Expr]]:
    size = size.canonical
    if size.op == "arith.muli" and size.size < LARGE:
        (a, left), (b, right) = map(_factors, size.operands)
        return a * b, left + right
    return (1, Counter([size])) if size.number is None else (size.number, Counter())


def divisor_of(size: Expr) -> int:
    """A number that `size` is sure to be a multiple of."""
    return _factors(size)[0]


def are_equal(left: Expr, right: Expr) -> bool:
    """Whether two sizes are the same product."""
    return _factors(left) == _factors(right)


def _quotient(total: Expr, divisor: Expr) -> Expr:
    (a, above), (b, below) = _factors(total), _factors(divisor)
    if b > 0 and a % b == 0 and below <= above:
        return product([*(above - below).elements(), number(a // b)])
    return total // divisor


def simplified(value: Expr) -> Expr:
    """`value`, whose operands are already simplified, or a simpler equal."""
    numbers = [operand.number for operand in value.operands]
    if value.op == "arith.index_cast" and value.type == index_type() and not value.axes and not value.reads:
        return as_index(value.operands[0])
    if value.op == "arith.extui" and numbers[0] in (0, 1):
        return number(numbers[0], value.type)
    test = SIGNED_TESTS.get(predicate_of(value) or "")
    if test and numbers[1] == 0 and test(0, 0) == test(1, 0) and _is_natural(value.operands[0]):
        return number(test(0, 0), int_type(1))
    if value.op == "arith.select" and predicate_of(value.operands[0]) == "eq" and numbers[1] == 0:
        (size, one), position = value.operands[0].operands, value.operands[2]
        if one.number == 1 and position.op == "axis" and position.extent is size.canonical:
            return position  # If its size is 1, it is 0 anyway.
    return value
