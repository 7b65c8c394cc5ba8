"""The reference of `mlsysc fuzz` is exact where it can be, sound elsewhere, and refuses invalid programs."""

import numpy as np
import pytest

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.layouts import LAYOUTS, Placed
from mlsysc.tools.fuzz.reference import Invalid, evaluate
from mlsysc.tools.fuzz.reference.language import Language
from mlsysc.tools.fuzz.reference.values import Value


def run(*lines, clear=True):
    """Two work items run these lines."""
    head = f"def program(x: array(f32, 2, 4)):\n    out = lang.empty((2, 4), f32, clear={clear})\n"
    body = "".join(f"        {line}\n" for line in lines)
    (call,) = evaluate(Case(f"{head}    for i in lang.grid(2):\n{body}    return (out,)", [{}], {}, {}))
    return call.arguments["x"], call.results[0]


def test_elements_outside_an_array_are_filled_and_dropped():
    x, out = run("out.store((i, 1), x.load((i, -1), 4, bounds=(None, 1), fill=7))")
    right = np.float32([[0, 7, x[row, 0], 7] for row in range(2)])
    assert out.complaint(right) is None
    right[1, 2] = np.nextafter(right[1, 2], np.float32(9))
    assert "1 of 8 wrong, from (1, 2)" in out.complaint(right)


def test_nan_is_wrong_only_where_something_was_written():
    _, out = run("out[i, 0] = 1.0", clear=False)
    assert out.complaint(np.float32([[1, np.nan, 5, 6]] * 2)) is None
    assert out.complaint(np.float32([[np.nan, 0, 0, 0]] * 2))


def test_work_items_may_share_an_atomic_sum():
    x, out = run("out.atomic('add', (0, lang.arange(4)), x.load((i, 0), 4))")
    np.testing.assert_array_equal([out.low[0], out.high[0]], [x.sum(0)] * 2)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["out[0, 0] = 1.0"], "race"),
        (["out[i, 0] = out[1 - i, 0]"], "race"),
        (["out.atomic('add', (0, 0), 1.0)", "out[i, 1] = out[0, 0]"], "race"),
        (["out[i, lang.arange(4) // 2] = 1.0"], "twice"),
        (["out.atomic('add', (0, 0), 0.5)"], "order"),
        (["out[i, 0] = lang.exp2(lang.zeros(())).to(i32)"], "rounding"),
        (["out[i, 0] = lang.exp2(lang.zeros(())) > 1"], "rounding"),
        (["out[i, 0] = lang.full((), 70000.0).to(f16)"], "too large"),
    ],
)
def test_a_program_without_one_right_result_is_invalid(lines, reason):
    with pytest.raises(Invalid, match=reason):
        run(*lines)


def test_unwritten_memory_may_not_be_read():
    with pytest.raises(Invalid, match="before it is written"):
        run("out[i, 0] = out[i, 1]", clear=False)


def test_a_dot_of_small_whole_numbers_is_exact():
    a, b = np.random.default_rng(0).integers(-40, 40, (2, 64, 64))
    product = Value("f16", a) @ Value("f16", b)
    assert product.is_exact and (product.low == a @ b).all()


def test_an_interval_holds_what_f32_arithmetic_gives_and_little_more():
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32)).astype(np.float16)
    weights = Language().exp2(Value("f16", a) @ Value("f16", b) * 0.125).to("f16")
    interval = (weights @ Value("f16", b)).sum(1)
    wide = b.astype(np.float32)
    single = (np.exp2(a @ wide * np.float32(0.125)).astype(np.float16) @ wide).sum(1)
    assert ((interval.low <= single) & (single <= interval.high)).all()
    assert (interval.high - interval.low).max() < 0.01 * abs(single).max()


def test_nan_and_infinity_have_one_right_result_or_none():
    x = Value("f32", [1, np.nan, -np.inf, np.inf, np.nan])
    assert x.to("i8").low.tolist() == [1, 0, -128, 127, 0]
    assert Language().topk(x, 4)[1].low.tolist() == [1, 4, 3, 0]
    with np.errstate(invalid="ignore"):
        product = x[2:4].reshape(2, 1) @ Value("f32", [[0, 2]])
        np.testing.assert_array_equal(product.high, [[np.nan, -np.inf], [np.nan, np.inf]])
        with pytest.raises(Invalid, match="NaN depends on rounding"):
            x * Value("f32", -1e-9, 1e-9)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "dense"])
def test_a_layout_keeps_the_numbers_and_notices_a_write_beside_them(layout):
    numbers = np.arange(24).reshape(2, 3, 4)
    placed = Placed(numbers, layout)
    assert (placed.view == numbers).all() and placed.is_contained()
    placed.view.base[...] = 0
    assert placed.is_contained() == (placed.view.base.size == numbers.size)
