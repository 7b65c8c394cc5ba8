"""Turns the update that a structured op repeats, such as `out + a * b`, into a fold over its axes."""

import math
from collections.abc import Collection, Sequence

from mlir import ir

from mlsysc.passes.kit import index_type, int_type
from mlsysc.passes.linalg.expressions import (
    Expr,
    apply,
    bits_of,
    choose,
    compare,
    find,
    make,
    narrowest,
    number,
    predicate_of,
    resize,
    substitute,
)
from mlsysc.passes.linalg.supported import MAX_EXTENT

DOT_TYPES = ("f16", "bf16", "f32", "f8E4M3FN", "f8E5M2", "i8")
_FLOAT_IDENTITIES = {
    "arith.addf": 0.0,
    "arith.mulf": 1.0,
    "arith.maximumf": -math.inf,
    "arith.minimumf": math.inf,
    "arith.maxnumf": math.nan,
    "arith.minnumf": math.nan,
}
_INTEGER_IDENTITIES = {
    "arith.addi": 0,
    "arith.muli": 1,
    "arith.andi": -1,
    "arith.ori": 0,
    "arith.xori": 0,
    "arith.maxui": 0,
    "arith.minui": -1,
}
COMBINERS = (*_FLOAT_IDENTITIES, *_INTEGER_IDENTITIES, "arith.maxsi", "arith.minsi")
_KEEPS = {
    **dict.fromkeys(("ogt", "oge"), "arith.maxnumf"),
    **dict.fromkeys(("olt", "ole"), "arith.minnumf"),
    **dict.fromkeys(("sgt", "sge"), "arith.maxsi"),
    **dict.fromkeys(("slt", "sle"), "arith.minsi"),
}
"""What `select(new <predicate> old, new, old)` computes."""


def identity_of(combiner: str, type: ir.Type) -> Expr:
    """The value that `combiner` ignores."""
    half = 1 << (bits_of(type) - 1)
    signed = {"arith.maxsi": -half, "arith.minsi": half - 1}
    return number((_FLOAT_IDENTITIES | _INTEGER_IDENTITIES | signed)[combiner], type)


def fold(combiner: str, value: Expr, over: Sequence[Expr], initial: Expr) -> Expr:
    """`initial` combined with `value` at every position of the axes `over`. Narrow floats add up in f32."""
    if any(axis.extent.number == 0 for axis in over):
        return initial
    type = wide = value.type
    if isinstance(type, ir.FloatType) and type.width < 32:
        wide = ir.F32Type.get()
    folded = as_dot(value, over) if combiner in ("arith.addf", "arith.addi") else None
    if folded is None:
        if value.op == "arith.mulf":
            value = apply(value.op, *(resize(factor, wide) for factor in value.operands))
        folded = make("reduce", (resize(value, wide), *over), wide, combiner)
    if initial.number != identity_of(combiner, type).number:
        folded = apply(combiner, folded, resize(initial, folded.type))
    return resize(folded, type)


def summand_of(folded: Expr) -> tuple[str, Expr]:
    """The combiner of a `reduce` or a `dot`, and the value that it folds."""
    if folded.op == "reduce":
        return folded.data, folded.operands[0]
    kind = "f" if isinstance(folded.type, ir.FloatType) else "i"
    factors = (resize(factor, folded.type) for factor in folded.operands[:2])
    return f"arith.add{kind}", apply(f"arith.mul{kind}", *factors)


def as_dot(value: Expr, over: Sequence[Expr]) -> Expr | None:
    """The sum of `value` as a dot, if it is a product in which each factor has an axis to itself."""
    if value.op not in ("arith.mulf", "arith.muli") or not 8 <= bits_of(value.type) <= 32:
        return None
    a, b = value.operands
    if not (a.axes - b.axes and b.axes - a.axes and a.axes & b.axes >= set(over)):
        return None
    a, b = dot_operands(a, b)
    if str(a.type) not in DOT_TYPES or str(b.type) not in DOT_TYPES:
        return None
    return make("dot", (a, b, *over), ir.F32Type.get() if value.op == "arith.mulf" else int_type())


def dot_operands(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Two factors, unchanged in value, in the narrowest type that a dot can multiply them in."""
    a, b = narrowest(a), narrowest(b)
    if a.type == b.type or bits_of(a.type) == bits_of(b.type) == 8:
        return a, b
    narrow, wide = sorted((a, b), key=lambda factor: bits_of(factor.type))
    if not isinstance(wide.type, ir.FloatType):
        return resize(a, wide.type), resize(b, wide.type)
    if bits_of(narrow.type) == 16 and wide.op == "arith.sitofp" and bits_of(wide.operands[0].type) == 8:
        exact = make(wide.op, wide.operands, narrow.type)
        return (exact, b) if wide is a else (a, exact)
    common = wide.type if bits_of(narrow.type) == 8 else ir.F32Type.get()
    return resize(a, common), resize(b, common)


def as_combination(update: Expr, old: Expr) -> tuple[str, Expr] | None:
    """The combiner and the new value of an update that folds one value into `old`."""
    if update.op == "math.fma":
        update = apply("arith.addf", apply("arith.mulf", *update.operands[:2]), update.operands[2])
    combiner, pair = update.op, update.operands
    if combiner == "arith.select" and predicate_of(pair[0]) in _KEEPS and pair[0].operands == pair[1:]:
        combiner, pair = _KEEPS[str(predicate_of(pair[0]))], pair[1:]
    if combiner not in COMBINERS or old not in pair:
        return None
    new = pair[1 - pair.index(old)]
    return None if find(new, "carried") else (combiner, new)


def _as_position_of_best(
    update: Expr, old: Expr, earlier: dict[Expr, tuple[str, Expr, Expr]], over: Sequence[Expr], initial: Expr
) -> Expr | None:
    """An argmax or argmin beside its maximum or minimum, as the first position that has the best value."""
    if update.op != "arith.select" or len(over) != 1 or update.operands[2] is not old:
        return None
    better, position, _ = update.operands
    predicate = predicate_of(better)
    if predicate not in ("ogt", "olt", "sgt", "slt") or better.operands[1] not in earlier:
        return None
    combiner, value, first = earlier[better.operands[1]]
    is_position = position is over[0] or (
        position.op == "arith.index_cast" and position.operands[0] is over[0]
    )
    if not is_position or better.operands[0] is not value or combiner[6:9] != _KEEPS[predicate][6:9]:
        return None
    best = fold(combiner, value, over, first)
    if isinstance(value.type, ir.FloatType):
        hit = compare("oeq", value, best)
        if combiner in ("arith.maximumf", "arith.minimumf"):
            hit = apply("arith.ori", hit, compare("uno", value, value))
        unbeaten = compare("oeq", best, first)
    else:
        hit, unbeaten = compare("eq", value, best), compare("eq", best, first)
    nowhere = number(MAX_EXTENT)
    place = make("reduce", (choose(hit, over[0], nowhere), *over), index_type(), "arith.minsi")
    found = place if position is over[0] else make(position.op, (place,), position.type)
    return choose(apply("arith.ori", unbeaten, compare("eq", place, nowhere)), initial, found)


def _without_nan_tests(update: Expr, carried: Collection[Expr]) -> Expr:
    """TOSA lets the first NaN win by `new > old or new is NaN, unless old is`. So does `maximumf` here."""
    if update.op != "arith.select" or update.operands[0].op != "arith.andi":
        return update
    (better, is_number), chosen = update.operands[0].operands, update.operands[1:]
    names = {"ugt": ("ogt", "arith.maximumf"), "ult": ("olt", "arith.minimumf")}.get(
        predicate_of(better) or ""
    )
    if (
        names is None
        or better.operands[1] not in carried
        or is_number is not compare("ord", *better.operands[1:] * 2)
    ):
        return update
    return (
        apply(names[1], *chosen)
        if chosen == better.operands
        else choose(compare(names[0], *better.operands), *chosen)
    )


def recurrence(
    updates: Sequence[Expr], carried: Sequence[Expr], initial: Sequence[Expr], over: Sequence[Expr]
) -> list[Expr]:
    """What the carried values are after their updates have run at each position of `over`, in order."""
    moving = {old: make("carried", over, old.type, place) for place, old in enumerate(carried)}
    parts = [make("list", each, index_type()) for each in ([substitute(u, moving) for u in updates], initial)]
    return [make("recurrence", (*parts, *over), old.type, place) for place, old in enumerate(carried)]


def folded_results(
    updates: Sequence[Expr], carried: Sequence[Expr], initial: Sequence[Expr], over: Sequence[Expr]
) -> list[Expr]:
    """What each output holds after its update has run along `over`. Those that can be are reordered."""
    plain = [_without_nan_tests(update, carried) for update in updates]
    combinations = {
        old: (*combination, first)
        for update, old, first in zip(plain, carried, initial, strict=True)
        if (combination := as_combination(update, old))
    }
    in_order = recurrence(updates, carried, initial, over)
    return [
        fold(combinations[old][0], combinations[old][1], over, first)
        if old in combinations
        else _as_position_of_best(update, old, combinations, over, first) or slow
        for update, old, first, slow in zip(plain, carried, initial, in_order, strict=True)
    ]
