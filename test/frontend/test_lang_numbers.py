"""The rules of docs/lang.md for integers, conversions, random numbers and atomics."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16, f32, f64, i32, i64


@lang.kernel
def mapped(*vectors, formula, dtype):
    """A row for each tile that `formula` gives."""
    size = vectors[0].shape[0]
    out = lang.empty((32, size), dtype, clear=True)
    for _ in lang.grid():
        for row, tile in enumerate(formula(*(vector.load(0, size) for vector in vectors))):
            out.store((row, 0), tile.broadcast_to([size]))
    return out


def rows(run, formula, *vectors, dtype):
    types = [array(x.dtype, len(x)) for x in vectors]
    return run(mapped.specialize(*types, formula=formula, dtype=dtype), *vectors)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_integers_at_their_edges_follow_numpy(run, dtype):
    limits = np.iinfo(dtype)
    edges = [
        limits.min,
        limits.max,
        0,
        1,
        7,
        limits.bits,
        limits.bits - 1,
        -1 if limits.min else limits.max - 5,
    ]
    a, b = (np.array(x, dtype).ravel() for x in np.meshgrid(np.array(edges, dtype), np.array(edges, dtype)))

    def formula(a, b):
        shifts = a << b, a >> b, a << limits.bits, a >> limits.bits
        return *shifts, a // b, a % b, a // 7, a % 8, a**3, a ** (b & 7), ~a, -a, abs(a), a < b, a >= 7

    with np.errstate(all="ignore"):
        wanted = [
            *formula(a, b),
            np.maximum(a, b),
            np.bitwise_count(a),
            [int(x).bit_length() for x in a & 127],
        ]

    def more(a, b):
        counts = lang.bitwise_count(a), limits.bits - lang.leading_zeros(a & 127)
        return *formula(a, b), lang.maximum(a, b), *counts

    for number, (got, want) in enumerate(zip(rows(run, more, a, b, dtype=dtype), wanted, strict=False)):
        assert_array_equal(got, np.asarray(want).astype(dtype), err_msg=f"row {number}")


def test_floats_saturate_in_every_integer_type_and_constants_do_too(run):
    x = np.float32([np.nan, np.inf, -np.inf, 300.7, -300.7, -0.9, 3e9, 1e19])
    kinds = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64]

    def formula(x):
        constants = lang.stack([lang.full((), item) for item in (math.nan, math.inf, -math.inf, 300.7) * 2])
        return [value.to(kind) for kind in kinds for value in (x, x.to(f64), constants)]

    got = rows(run, formula, x, dtype=i64)
    for n, limits in enumerate(map(np.iinfo, kinds)):
        wanted = [0 if item != item else int(max(min(item, limits.max), limits.min)) for item in x.tolist()]
        assert got[3 * n : 3 * n + 3].tolist() == [wanted, wanted, wanted[:4] * 2]


def test_a_result_is_rounded_once(run):
    def formula(wide, whole, half):
        picked = lang.where(wide > 1.1, 0.1, 0.3)
        narrow = wide.to(lang.f8e4m3), (wide - 0.0625 + 2**-8).to(lang.bf16), whole.to(lang.bf16)
        return *narrow, half / 70000, half * 2**-20 * whole, wide * 0 + picked, lang.full(2, 1e3, lang.f8e4m3)

    wide, whole = np.float64([1.0625 + 2**-40, 1.1875 - 2**-40]), np.int32([2**30 + 2**22 + 1, 70000])
    got = rows(run, formula, wide, whole, np.float16([2**-4, 32768]), dtype=f64)
    assert got[:3].tolist() == [[1.125, 1.125], [1 + 2**-7, 1.125], [2**30 + 2**23, 70144]]
    assert_allclose(got[3:5, 1], [32768 / 70000, 70000 / 32], rtol=1e-3)
    assert got[5:7].tolist() == [[0.3, 0.1], [448, 448]]


def test_functions_are_accurate_near_their_zeros(run):
    x = np.float32([1e-8, -1e-5, 2**-12, 0.2])
    formula = lambda x: (lang.erf(x), lang.sin(x), lang.log1p(x), lang.expm1(x), lang.round(x * 12.5))  # noqa: E731
    wanted = [list(map(math.erf, x)), np.sin(x), np.log1p(x), np.expm1(x)]
    got = rows(run, formula, x, dtype=f32)
    assert_allclose(got[:4], wanted, rtol=3e-6)
    assert got[4, :3].tolist() == [0, 0, 0]


def test_random_numbers_depend_on_seed_and_offset_alone(run):
    def formula(offsets):
        bits = lang.randint(0, offsets), lang.randint(0, lang.arange(512)), lang.randint(0, 5)
        return *bits, lang.rand(7, offsets), lang.randn(7, offsets)

    got = rows(run, formula, np.arange(512) + 3, dtype=f64)
    assert got[1, :4].tolist() == [
        0x6627E8D5,
        0xE169C58D,
        0xBC57AC4C,
        0x9B00DBD8,
    ]  # Random123's known answer.
    assert_array_equal(got[0, :-3], got[1, 3:])
    assert got[2, 0] == got[1, 5] and got[3].min() >= 0 and got[3].max() < 1
    assert_allclose([got[3].mean(), got[4].mean(), got[4].std()], [0.5, 0, 1], atol=0.12)


def test_equal_offsets_draw_equal_numbers_where_a_mask_hides_a_run(run):
    def formula(offsets):
        place = lang.arange(512).to(i64)
        return lang.randint(0, lang.where(place < 8, place, -1)), lang.randint(0, -1)

    got = rows(run, formula, np.arange(512), dtype=f64)
    assert_array_equal(got[0, 8:], got[1, 8:])


def test_an_index_past_32_bits_is_outside_the_array(run):
    @lang.kernel
    def reach(x: array(f32, 4), far: array(i64, 2)):
        out = lang.empty((3, 2), f32, clear=True)
        for _ in lang.grid():
            places = far.load(0, 2)
            out.store((0, 0), x.gather(places, fill=-1))
            out.store((1, 0), x.load(far[1], 2, fill=-1) + x.load(0, 2, bounds=[far[1]]))
            out.atomic("add", (2, places), 1)
            out.store((far[1], 0), lang.full(2, 99.0))
        return out

    assert run(reach, np.float32([10, 11, 12, 13]), np.int64([1, 2**32 + 1])).tolist() == [
        [11, -1],
        [9, 10],
        [0, 1],
    ]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_stores_and_atomics_combine_every_type(target):
    cases = [("add", kind) for kind in (np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int16)]
    cases += [
        ("max", np.float32),
        ("min", np.float16),
        ("max", np.uint32),
        ("or", np.int64),
        ("xor", np.uint16),
    ]

    @lang.kernel
    def combine(x: array(i32, 2, 512)):
        outs = [lang.empty((2, 504), dtype, clear=True) for _, dtype in cases]
        for i in lang.grid(2):
            for out, (kind, _) in zip(outs, cases, strict=True):
                out.store(
                    (0, 0), x.load((i, 0), 512 if out is outs[0] or out is outs[1] else 8), combine=kind
                )
                out.atomic(kind, (1, lang.arange(8)), x.load((i, 0), 8))
        return outs

    x = np.random.default_rng(0).integers(-50, 50, (2, 512), np.int32)
    folds = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or, "xor": np.bitwise_xor}
    program = mlsysc.compile(combine, target=target)
    assert ("add.v4.f32" in program.ptx) == (target == "sm_90a")
    for got, (kind, dtype) in zip(program(x, device="sim"), cases, strict=True):
        wanted = folds[kind](folds[kind](*x.astype(dtype)), dtype(0)).astype(dtype)
        assert_array_equal(got[:, :8], [wanted[:8]] * 2, err_msg=f"{kind} of {dtype}")
        if (kind, dtype) in cases[:2]:
            assert_array_equal(got[0], wanted[:504])


def test_an_atomic_that_sends_a_tile_to_one_element_warns():
    @lang.kernel
    def mistaken(out: array(f16, 2, 2)):
        for _ in lang.grid():
            out.atomic("add", (0, 0), lang.zeros((2, 2)))

    with pytest.warns(UserWarning, match="combine='add'"):
        mistaken.mlir()


def test_constants_and_integers_keep_numpys_meaning(run):
    def formula(x, np=lang):
        return (
            np.where(True, 1, x).cumsum(),
            np.where(False, 0.5, x & 1) * 2**30 * 4 > 0,
            np.floor(x) - x + np.ceil(x) - x + np.trunc(x) - x,
            np.arange(0, 4 * 10**9, 10**9),
        )

    x = np.int32([2**24 + 1, 3, 4, -(2**24) - 1])
    assert_array_equal(rows(run, formula, x, dtype=i64)[:4], formula(x, np))


def test_what_is_computed_before_a_grid_means_the_same(run):
    @lang.kernel
    def kernel(a: i32, b: i32):
        out = lang.empty((4, 8), i32)
        early = lang.arange(8) * 10**9 % 1000, lang.where(b == 0, 1, a // b), a % b, lang.arange(16, step=2)
        for _ in lang.grid():
            for row, value in enumerate(early):
                out.store((row, 0), value.broadcast_to(8))
        return out

    wrapped = np.arange(8, dtype=np.int32) * 10**9 % 1000
    assert_array_equal(run(kernel, 3, 0), [wrapped, [1] * 8, [0] * 8, range(0, 16, 2)])


def test_a_value_is_looked_for_by_comparing(run):
    @lang.function
    def formula(x):
        return x in {1, 3}, x not in (0, x[1]), 2 in [x, 7]

    got = rows(run, formula, np.arange(4, dtype=np.int32), dtype=i32)
    assert_array_equal(got[:3], [[0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 1, 0]])


def test_a_sum_with_a_product_keeps_its_unsigned_type():
    def formula(x):
        square = x.reshape(2, 2).to(lang.i8)
        assert (x.reshape(2, 2) + (square @ square).to(lang.u32)).dtype == lang.u32
        return ()

    mapped.specialize(array(lang.u32, 4), formula=formula, dtype=i32).mlir()


def test_views_are_spelt_as_in_numpy(run):
    @lang.kernel
    def kernel(x: array(i32, None, 2, 3)):
        views = x.reshape(-1), x.reshape((x.shape[0], -1)), x.reshape(-1, 3).T, x.transpose((0, -1, 1))
        assert views[1].shape[1] == 6
        out = lang.empty((5, 2), i32)
        for _ in lang.grid():
            for row, view in enumerate(views):
                out.store((row, 0), view.load((1,) * (view.ndim - 1) + (0,), 2))
            out.store((4, 0), lang.full(2, x.size))
        return out

    assert_array_equal(
        run(kernel, np.arange(12, dtype=np.int32).reshape(2, 2, 3)),
        [[0, 1], [6, 7], [1, 4], [7, 10], [12, 12]],
    )


def test_a_negative_constant_index_warns():
    @lang.kernel
    def kernel(x: array(i32, None)):
        for _ in lang.grid():
            x[0] = x[-1]

    with pytest.warns(UserWarning, match="negative index lies outside") as caught:
        kernel.mlir()
    assert caught[0].filename == __file__
