"""Slices, joins, scans and sorts give what NumPy gives, wherever their elements lie among the threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16, f32


@lang.kernel
def applied(*inputs, formula, like):
    """Stores each tile that `formula` makes of the inputs. `like` has arrays of their shapes and types."""
    outs = [lang.empty(x.shape, x.dtype) for x in like]
    for _ in lang.grid():
        tiles = formula(lang, *(x.load([0] * x.ndim, x.shape) for x in inputs))
        for out, tile in zip(outs, tiles, strict=True):
            assert tile.shape == out.shape
            out.store([0] * out.ndim, tile)
    return outs


def kernel_for(formula, inputs, wanted):
    return applied.specialize(*(array(x.dtype, *x.shape) for x in inputs), formula=formula, like=wanted)


def agrees(run, formula, *inputs, wanted=None):
    wanted = [np.asarray(x) for x in wanted or formula(np, *inputs)]
    results = run(kernel_for(formula, inputs, wanted), *inputs)
    for number, (got, want) in enumerate(zip(results, wanted, strict=True)):
        assert_array_equal(got, want, err_msg=f"result {number}")


def integers(*shape, dtype=np.int32, high=50):
    return np.random.default_rng(shape).integers(-high, high, shape).astype(dtype)


@pytest.mark.parametrize("shape", [(8, 64), (2, 512)])
def test_slices_joins_and_takes(run, shape):
    def formula(xp, x, places):
        x, half = x + 1, shape[1] // 2
        return (
            *(x[:, half:], x[1], x[1, 5], x[:, 1::2], x[:, 3:9], x[..., -1], xp.flip(x, 1), xp.flip(x)),
            xp.concatenate([-x[:, half:], x[:, :half]], 1),
            xp.concatenate([x[:, :8], places[:, :3]], -1),
            xp.stack([x, x * 2], -1),
            xp.take_along_axis(x, places, 1),
            x.reshape(2, 4, -1).transpose(2, 0, 1),
            x - x.max(1, keepdims=True),
            *(x.argmax(1), x.argmin(0), x.argmax()),
        )

    agrees(run, formula, integers(*shape), integers(shape[0], 16))


def test_rearrangements_that_are_made_of_others(run):
    def formula(xp, x):
        return (
            *(xp.roll(x, 3, 1), xp.roll(x, -9, 0), xp.repeat(x, 2, 1), *xp.split(x, 2, 1), x.ravel()),
            *(xp.tril(x), xp.triu(x, 2), xp.sign(x), xp.square(x), xp.full_like(x, 7) + xp.zeros_like(x)),
            *(xp.expand_dims(x, -1), x[:, None].squeeze(), x.reshape(2, 4, 16).swapaxes(0, 2), x[None].mT),
            xp.eye(8),
        )

    agrees(run, formula, integers(8, 16))


def test_functions_that_are_made_of_others(run):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-20, 89.2, -1, 1, -200, 1e-3]
    grid = np.float32([*special, *np.linspace(-1.2, 1.2, 32 - len(special))])
    x, y = np.broadcast_arrays(grid[:, None], grid)

    def formula(xp, x, y):
        row, tame = y[0], y[:2, 10:26] * x[7:9, :16]
        sums = np.logaddexp.reduce(x, 1) if xp is np else xp.logsumexp(x, 1)
        shares = np.exp(tame) / np.exp(tame).sum(1, keepdims=True) if xp is np else xp.softmax(tame)
        return (
            *(function(row) for function in (xp.sinh, xp.cosh, xp.arcsin, xp.arccos, xp.arctan, xp.sign)),
            *(
                xp.tan(tame),
                xp.arctan2(x, y),
                xp.logaddexp(x, y),
                tame.var(1, ddof=1),
                tame.std(),
                sums,
                shares,
            ),
        )

    with np.errstate(all="ignore"):
        wanted = [np.array(each, np.float32) for each in formula(np, x.astype(float), y.astype(float))]
    results = run(kernel_for(formula, (x, y), wanted), x.copy(), y.copy())
    for number, (got, want) in enumerate(zip(results, wanted, strict=True)):
        # `logaddexp` subtracts terms near 1, each of which is rounded to f32.
        assert_allclose(got, want, rtol=1e-5, atol=2 * np.finfo("f4").eps, err_msg=f"result {number}")


@pytest.mark.parametrize("shape", [(8, 64), (1, 1024), (3, 24)])
def test_scans(run, shape):
    def formula(xp, x, factors):
        """Affine maps compose in one order only."""
        chained = lang.scan((factors, x), 1, lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]))[1]
        return x.cumsum(1), x.to(f16).cumsum(0), chained

    x, factors = integers(*shape), integers(*shape, high=4) | 1
    chained = x.copy()
    for at in range(1, shape[1]):
        chained[:, at] += chained[:, at - 1] * factors[:, at]
    agrees(run, formula, x, factors, wanted=[x.cumsum(1), x.cumsum(0), chained])


@pytest.mark.parametrize(
    ("shape", "dtype", "k"),
    [((16, 64), np.float32, 8), ((1, 512), np.float16, 3), ((4, 24), np.uint64, 20), ((256,), np.int8, 128)],
)
def test_sort_and_topk(run, shape, dtype, k):
    x = integers(*shape, dtype=dtype, high=20)
    if x.dtype.kind == "f":
        x[..., 3:9] = [np.nan, -0.0, 0.0, -np.inf, -np.nan, np.inf]
    places = shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :k]
    wanted = [np.sort(x), np.take_along_axis(x, places, -1), places]
    agrees(run, lambda xp, x: (lang.sort(x), *lang.topk(x, k)), x, wanted=wanted)


def test_halves_and_masks_along_the_first_axis(run):
    def formula(xp, x, mask):
        rolled = xp.concatenate([x[-1:], x[:-1]])
        return xp.sort(x, 0), xp.flip(mask, 0), xp.sort(mask), rolled, x[:, xp.arange(8) * 3 % 8]

    agrees(run, formula, integers(16, 8, dtype=np.float16), integers(16, 8) > 0)


def test_a_join_of_odd_length_beside_a_sort(run):
    agrees(run, lambda xp, x: (xp.concatenate([x, x[81:]]), xp.sort(x)), integers(128, dtype=np.float32))


def test_numbers_of_four_bits(run):
    def formula(xp, words, x):
        kinds = ((lang.u4, None), (lang.i4, lang.bf16), (lang.f4e2m1, f32))
        unpacked = [lang.unpack(words, *kind) for kind in kinds]
        return *unpacked, lang.pack(unpacked[0], lang.u4), lang.unpack(lang.pack(x, lang.f4e2m1), lang.f4e2m1)

    words = np.arange(256, dtype=np.uint8).reshape(8, 32)
    codes = np.stack([words & 15, words >> 4], -1).reshape(8, 64)
    e2m1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    x, rounded = (
        np.float32([0.25, 0.75, -1.25, 2.5, 2.6, 5, -99, 0.3]),
        np.float32([0, 1, -1, 2, 3, 4, -6, 0.5]),
    )
    wanted = [codes, (codes.astype(np.float32) + 8) % 16 - 8, np.r_[e2m1, -e2m1][codes], words, rounded]
    agrees(run, formula, words, x, wanted=wanted)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_batched_dot_and_the_parts_of_its_result(target):
    def formula(xp, a, b):
        product = a @ b.transpose(0, 2, 1)
        return product, xp.concatenate([product[1, :, 16:], product[0, :, :16]], 1).cumsum(1)

    a, b = integers(2, 64, 32, dtype=np.float16, high=4), integers(2, 32, 32, dtype=np.float16, high=4)
    wanted = formula(np, a.astype(np.float32), b.astype(np.float32))
    program = mlsysc.compile(kernel_for(formula, (a, b), wanted), target=target)
    for got, want in zip(program(a, b, device="sim"), wanted, strict=True):
        assert_allclose(got, want)


def test_rows_that_fit_in_a_warp_need_no_shared_memory():
    def formula(xp, x):
        x = x * 2
        return lang.concatenate([x[:, 128:], x[:, :128]], 1).cumsum(1), lang.topk(x, 8)[1]

    like = [np.empty((16, 256), np.float32), np.empty((16, 8), np.int32)]
    assert "st.shared" not in mlsysc.compile(kernel_for(formula, like[:1], like), target="sm_90a").ptx
