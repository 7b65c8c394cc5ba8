"""Whether a gather reads what one tap of a filter sees from consecutive pixels, as TMA's im2col mode does.

With `p = first + row`, in an array of [images, height, width, channels], that is

    x[p // (P * Q), p // Q % P * 2 + down, p % Q * 2 + across, channel + column]

for P x Q outputs, any small strides, and scalars `down` and `across` that stay in a small range. There may be
one to three axes between the images and the channels.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.passes.analysis.alignment import tma_conditions
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.expr import Expr, apply, product
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.limits import Limits, limits_of
from mlsysc.passes.analysis.multiples import Multiples
from mlsysc.passes.analysis.runs import axis_of_input
from mlsysc.passes.kit import (
    Op,
    V,
    as_value,
    constant_value,
    element_bytes,
    element_type,
    index_type,
    owner,
    producer,
    shape_of,
)

MOST_STRIDE = 8
MOST_REACH = 120
"""In two dimensions, paddings and filters up to this size always fit."""
_FIELD_BITS = {3: 16, 4: 8, 5: 5}
"""Of a corner, which has a sign, and of a tap's offset, which has none; by the rank (PTX ISA 5.5.4)."""
_MOST_OPS = 256
_ONE, _ROW, _COLUMN = "one", "row", "column"

Terms = dict[Any, int]
"""A sum, as the factor of each term. A term is a scalar, a `_Digit`, or one of the three words above."""


class _Digit(NamedTuple):
    """`(first + row) // place % extent`."""

    first: frozenset[tuple[Any, int]]
    place: Expr = 1
    extent: Expr | None = None


@dataclass(frozen=True)
class Im2col:
    """Along each axis of the image, output `p` reads `p * stride + lower + tap`."""

    outputs: tuple[Expr, ...]
    strides: tuple[int, ...]
    lower: tuple[int, ...]
    offsets: tuple[Terms, ...]
    """The first pixel, the tap along each axis, and the first channel."""
    conditions: tuple[Expr, ...]

    def build_offsets(self) -> list[V]:
        def built(terms: Terms) -> V:
            scalars = (V(term) if by == 1 else V(term) * by for term, by in terms.items() if term is not _ONE)
            return as_value(sum(scalars, terms.get(_ONE, 0)))

        return [built(terms) for terms in self.offsets]


class _Mismatch(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Mismatch


def as_im2col(host: Host, gather: Op) -> Im2col | None:
    """The gather in those terms, with what they assume of the host's sizes."""
    if len(shape_of(gather.result)) != 2 or len(gather.indices) not in _FIELD_BITS:
        return None
    try:
        return _match(host, gather)
    except _Mismatch:
        return None


def upper_corner(size: Expr, outputs: Expr, stride: int, lower: int) -> Expr:
    """Where the last output starts to read, counted from the image's last pixel."""
    if outputs == size and stride == 1:
        return lower
    return apply("sub", apply("add", apply("mul", outputs, stride), lower + 1 - stride), size)


def _match(host: Host, gather: Op) -> Im2col:
    reader, shape = _Reader(host), host.view(gather.source).shape
    image, *along, channel = (reader.terms(index, (_ROW, _COLUMN)) for index in gather.indices)
    _require(channel.pop(_COLUMN, 0) == 1 and _is_scalar(channel))
    digits, strides = zip(*map(_take_digit, (image, *along)), strict=True)
    firsts = {digit.first for digit in digits if digit}
    _require(len(firsts) == 1 and not image and strides[0] == 1 and (digits[0] or shape[0] == 1))
    first, reach = dict(firsts.pop()), 1 << _FIELD_BITS[len(shape)]
    _require(all(by >= 0 and (term is _ONE or limits_of(term).low >= 0) for term, by in first.items()))
    outputs, lower, conditions = list[Expr](), list[int](), reader.conditions
    is_endless = False
    for digit, stride, tap, size in reversed(
        [*zip(digits[1:], strides[1:], along, shape[1:-1], strict=True)]
    ):
        low, high = reader.limits(tap)
        _require(1 <= stride <= MOST_STRIDE and -reach <= 2 * low < reach and high - low < reach)
        _require(not digit or (not is_endless and _factors(digit.place) == _factors(product(outputs))))
        count = digit.extent if digit else 1
        if count is None:  # In a single image, all that follows is outside, as the next image is.
            count, is_endless = apply("max", apply("ceildiv", apply("sub", size, low), stride), 1), True
        upper = upper_corner(size, count, stride, low)
        conditions += [apply("le", -reach // 2, upper), apply("lt", upper, reach // 2)]
        outputs, lower = [count, *outputs], [low, *lower]
        tap[_ONE] = tap.get(_ONE, 0) - low
    if digits[0]:
        is_next = _factors(digits[0].place) == _factors(product(outputs))
        _require(is_next and digits[0].extent is None and not is_endless)
    else:
        _require(is_endless)
    run = CHUNK_BYTES // element_bytes(gather.source.type)
    for term in (term for term, by in channel.items() if by % run):
        aligned = None if term is _ONE else Multiples(host, any_size=True).conditions([term], run)
        conditions += [0] if aligned is None else aligned
    conditions += tma_conditions(host, gather, gather.source, [])
    return Im2col(tuple(outputs), strides[1:], tuple(lower), (first, *along, channel), tuple(conditions))


def _is_scalar(terms: Terms) -> bool:
    return all(term is _ONE or isinstance(term, ir.Value) for term in terms)


def _take_digit(terms: Terms) -> tuple[_Digit | None, int]:
    """Remove the one term that differs between rows, and give it with its factor."""
    digit = next((term for term in terms if isinstance(term, _Digit)), None)
    factor = terms.pop(digit, 1)
    _require(_is_scalar(terms))
    return digit, factor


def _factors(formula: Expr) -> tuple[int, Counter[Expr]]:
    """A product, in a form that does not depend on its order."""
    if isinstance(formula, int):
        return formula, Counter()
    if formula[0] != "mul":
        return 1, Counter([formula])
    (a, left), (b, right) = map(_factors, formula[1:])
    return a * b, left + right


def _combined(*parts: tuple[Terms, int]) -> Terms:
    total: Terms = {}
    for terms, factor in parts:
        for term, by in terms.items():
            total[term] = total.get(term, 0) + by * factor
    return {term: by for term, by in total.items() if by}


def _quotient_in_remainder(op: Op) -> Op:
    """The division in `x - x // y * y`, which is how `lang` takes a remainder that may have a sign."""
    if not isinstance(op, arith.SubIOp) or not (whole := producer(op.rhs, arith.MulIOp)):
        return None
    quotient = producer(whole.lhs, arith.FloorDivSIOp, arith.DivUIOp)
    return quotient if quotient and list(quotient.operands) == [op.lhs, whole.rhs] else None


class _Reader:
    """Reads indices as sums. `axes` says which of the gather's axes each axis of a value is."""

    def __init__(self, host: Host) -> None:
        self.host, self.conditions, self.budget = host, list[Expr](), _MOST_OPS

    def terms(self, value: ir.Value, axes: tuple[str | None, ...] = ()) -> Terms:
        self.budget -= 1
        _require(self.budget > 0 and element_type(value.type) == index_type())
        op = producer(value)
        if (number := constant_value(value)) is not None:
            return _combined(({_ONE: 1}, int(number)))
        if quotient := _quotient_in_remainder(op):
            return self._divided(quotient, axes, is_remainder=True)
        if isinstance(op, arith.AddIOp | arith.SubIOp):
            sign = 1 if isinstance(op, arith.AddIOp) else -1
            return _combined((self.terms(op.lhs, axes), 1), (self.terms(op.rhs, axes), sign))
        if isinstance(op, arith.MulIOp):
            for side, other in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
                if (number := constant_value(other)) is not None:
                    scaled = self.terms(side, axes)
                    return _combined(({self._digit(scaled): 1} if _ROW in scaled else scaled, int(number)))
        if not shape_of(value):
            return {value: 1}
        if isinstance(op, tensor.SplatOp):
            return self.terms(op.input)
        if isinstance(op, tile.IotaOp) and axes[op.axis.value]:
            return {axes[op.axis.value]: 1}
        if isinstance(op, tile.BroadcastOp | tile.TransposeOp | tile.ReshapeOp):
            names = {axis_of_input(op, axis): name for axis, name in enumerate(axes)}
            return self.terms(op.input, tuple(map(names.get, range(len(shape_of(op.input))))))
        if isinstance(op, arith.SelectOp):  # `lang` guards against division by zero.
            self._positive(("select", self._formula(op.condition), 1, 1))
            return self.terms(op.false_value, axes)
        _require(isinstance(op, arith.DivUIOp | arith.FloorDivSIOp | arith.RemUIOp))
        return self._divided(op, axes, isinstance(op, arith.RemUIOp))

    def _divided(self, op: Op, axes: tuple[str | None, ...], is_remainder: bool) -> Terms:
        digit, by = self._digit(self.terms(op.lhs, axes)), self._positive(self._formula(op.rhs))
        if is_remainder:
            _require(digit.extent is None)
            return {digit._replace(extent=by): 1}
        extent = None if digit.extent is None else _quotient(digit.extent, by)
        return {_Digit(digit.first, apply("mul", digit.place, by), extent): 1}

    def limits(self, terms: Terms) -> Limits:
        """Of a sum of scalars."""
        scalars = [term for term in terms if term is not _ONE]
        known = {value: found for value in sources(scalars) if (found := self._laps(value))}
        ends = [sorted(end * terms[term] for end in limits_of(term, known)) for term in scalars]
        return Limits(*(terms.get(_ONE, 0) + sum(end[side] for end in ends) for side in (0, 1)))

    def _laps(self, value: ir.Value) -> Limits | None:
        """The limits of `k // channels` in a loop up to a multiple of the channels, whatever those are."""
        if (op := producer(value, arith.DivUIOp)) is None:
            return None
        if not isinstance(loop := owner(op.lhs), scf.ForOp) or op.lhs != loop.induction_variable:
            return None
        part = producer(loop.upperBound, arith.MinSIOp)
        stop, divisor = self.host.formula(part.rhs if part else loop.upperBound), self.host.formula(op.rhs)
        if stop is None or divisor is None or limits_of(loop.lowerBound).low < 0:
            return None
        (count, above), (each, below) = _factors(stop), _factors(self._positive(divisor))
        return Limits(0, max(-(-count // each) - 1, 0)) if above == below and each > 0 and below else None

    def _digit(self, terms: Terms) -> _Digit:
        if _ROW in terms:
            _require(terms.pop(_ROW) == 1 and _is_scalar(terms))
            return _Digit(frozenset(terms.items()))
        digit, factor = _take_digit(terms)
        if digit is None or factor != 1 or terms:
            raise _Mismatch
        return digit

    def _formula(self, value: ir.Value) -> Expr:
        if (number := constant_value(value)) is not None:
            return int(number)
        splat = producer(value, tensor.SplatOp)
        if splat is None or (formula := self.host.formula(splat.input)) is None:
            raise _Mismatch
        return formula

    def _positive(self, formula: Expr) -> Expr:
        """A divisor, on condition that it is positive, and so without any test of whether it is zero."""
        if isinstance(formula, tuple) and formula[0] == "select":
            test = formula[1]
            _require(isinstance(test, tuple) and test[0] == "eq" and test[2] == 0)
            self._positive(test[1])
            return self._positive(formula[3])
        self.conditions.append(apply("lt", 0, formula))
        return formula


def _quotient(whole: Expr, part: Expr) -> Expr:
    (a, above), (b, below) = _factors(whole), _factors(part)
    _require(b > 0 and a % b == 0 and not below - above)
    return product([a // b, *(above - below).elements()])
