"""Index arithmetic: positions in reshaped dimensions, and indices as sums of terms."""

from collections.abc import Mapping, Sequence

from mlsysc.passes.kit import index_type
from mlsysc.passes.linalg.expressions import LARGE, Expr, bits_of, make, number, postorder, product, rewrite

Groups = tuple[tuple[int, ...], ...]
"""For each dimension of a collapsed tensor, the dimensions of its source that it joins."""
Terms = dict[Expr, int]
"""A sum of expressions times coefficients. The constant term is the coefficient of the index 1."""


def _wide(sizes: Sequence[Expr]) -> list[int]:
    return [place for place, size in enumerate(sizes) if size.canonical.number != 1]


def rejoined(positions: Sequence[Expr], sizes: Sequence[Expr]) -> tuple[list[Expr], Groups]:
    """Undoes divisions: `x // n, x % n` is `x` in two dimensions joined. Also gives what was joined."""
    joined, groups = list[Expr](), list[tuple[int, ...]]()
    for at, (position, size) in enumerate(zip(positions, sizes, strict=True)):
        joined.append(position)
        groups.append((at,))
        if position.op == "arith.remui" and position.operands[1] is size.canonical:
            outer = max(_wide(sizes[:at]), default=at)
            first = len(joined) - 1 - (at - outer)
            if joined[first] is position.operands[0] // size:
                joined[first:], groups[first:] = position.operands[:1], [sum(groups[first:], ())]
    return joined, tuple(groups)


def flatten(positions: Sequence[Expr], sizes: Sequence[Expr]) -> Expr:
    """The row-major position in a group of dimensions, in a form that `unflatten` can take apart."""
    positions, groups = rejoined(positions, sizes)
    sizes = [product(sizes[at].canonical for at in group) for group in groups]
    wide = _wide(sizes)
    if len(wide) < 2:
        return positions[wide[0]] if wide else number(0)
    return make("flat", [positions[at] for at in wide] + [sizes[at] for at in wide], index_type())


def parts_of(flat: Expr) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """The positions and the sizes of a `flat` expression."""
    count = len(flat.operands) // 2
    return flat.operands[:count], tuple(size.canonical for size in flat.operands[count:])


def spelled_out(flat: Expr) -> Expr:
    """A `flat` expression as plain arithmetic."""
    position = number(0)
    for part, size in zip(*parts_of(flat), strict=True):
        position = part if position.number == 0 else position * size + part
    return position


def unflatten(position: Expr, sizes: Sequence[Expr], divide: bool) -> list[Expr] | None:
    """The inverse of `flatten`. None if that takes a division and `divide` is false."""
    wide = _wide(sizes)
    parts = [position]
    if position.op == "flat" and parts_of(position)[1] == tuple(sizes[at].canonical for at in wide):
        parts = list(parts_of(position)[0])
    elif len(wide) > 1:
        if not divide and position.axes:
            return None
        for at in reversed(wide[1:]):
            parts[:1] = parts[0] // sizes[at], parts[0] % sizes[at]
    placed = dict(zip(wide, parts, strict=False))
    return [placed.get(at, number(0)) for at in range(len(sizes))]


def plain_axes(index: Sequence[Expr]) -> list[Expr] | None:
    """The axes of an index that only permutes and reshapes whole dimensions; otherwise None."""
    axes: list[Expr] = []
    for position in index:
        if position.op == "axis":
            axes.append(position)
        elif position.op == "flat" and (inner := plain_axes(parts_of(position)[0])) is not None:
            axes += inner
        elif position.number != 0:
            return None
    return axes if len(set(axes)) == len(axes) else None


def extent_of(position: Expr) -> Expr:
    """How many values a position that `plain_axes` accepts takes."""
    if position.op == "flat":
        return product(map(extent_of, parts_of(position)[0]))
    return position.extent if position.op == "axis" else number(1)


def terms_of(value: Expr) -> Terms:
    """An integer expression as a sum, as far as it is one."""
    if value.number is not None:
        return {number(1): value.number}
    if value.size == LARGE or any(bits_of(part.type) < 32 for part in (value, *value.operands)):
        return {value: 1}
    if value.op == "flat":
        return terms_of(spelled_out(value))
    if value.op in ("arith.index_cast", "arith.extsi"):
        return terms_of(value.operands[0])
    if value.op in ("arith.addi", "arith.subi"):
        left, right = map(terms_of, value.operands)
        return add_terms(left, right, 1 if value.op == "arith.addi" else -1)
    if value.op == "arith.muli":
        for factor, other in (value.operands, value.operands[::-1]):
            if factor.number is not None:
                return add_terms({}, terms_of(other), factor.number)
    return {value: 1}


def add_terms(left: Terms, right: Terms, factor: int) -> Terms:
    """`left + factor * right`."""
    total = {term: left.get(term, 0) + factor * right.get(term, 0) for term in left | right}
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def sum_of(terms: Mapping[Expr, int]) -> Expr:
    """The index that `terms` add up to."""
    total = number(0)
    for term, coefficient in terms.items():
        index = term if term.type == index_type() else make("arith.index_cast", (term,), index_type())
        total = total + index * coefficient
    return total


def tidied(root: Expr) -> Expr:
    """`root` with each sum of positions in one order, and without the terms that cancel."""

    def rule(expr: Expr) -> Expr:
        if (
            not expr.axes
            or expr.type != index_type()
            or expr.op not in ("arith.addi", "arith.subi", "arith.muli")
        ):
            return expr
        terms = terms_of(expr)
        return sum_of({term: terms[term] for term in sorted(terms, key=lambda t: (not t.axes, t.serial))})

    return rewrite([root], rule)[0]


def contiguous_axes(*values: Expr) -> list[Expr]:
    """The axes along which reads of two or more axes are contiguous."""
    lasts = [
        next(position for position in reversed(read.operands) if position.axes)
        for read in postorder(values)
        if read.op == "read" and len(read.axes) > 1
    ]
    steps = [term for last in lasts for term, by in terms_of(last).items() if by == 1]
    steps = [step.operands[0] if step.op == "arith.remui" else step for step in steps]
    return [step for step in steps if step.op == "axis"]
