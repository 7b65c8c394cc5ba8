"""Users' grids are fitted to the card, and their totals and stores to the threads, with the same results."""

import ml_dtypes
import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f8e4m3, f16, f32, i32

LEFT, RIGHT = array(f16, "M", "K"), array(f16, "N", "K")


def whole(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def hopper(kernel, **options):
    return mlsysc.compile(kernel, target="sm_90a", **options)


def product_of(a, b):
    return a.astype("f4") @ b.astype("f4").T


def first_launch(program, *arguments):
    return program.plan(*arguments).launches[0]


@lang.function
def tile_product(a, b, row, column, side, start, stop):
    total = lang.zeros((side, side))
    for at in range(start, stop, 64):
        total += a.load((row, at), (side, 64)) @ b.load((column, at), (side, 64)).T
    return total


@lang.kernel
def product(a: LEFT, b: RIGHT, *, side=128, short=0):
    out = lang.empty((a.shape[0], b.shape[0]), f32, clear=bool(short))
    columns = lang.cdiv(b.shape[0], side)
    for i, j in lang.grid(lang.cdiv(a.shape[0], side), columns - short if short else columns):
        out.store((i * side, j * side), tile_product(a, b, i * side, j * side, side, 0, a.shape[1]))
    return out


# Wider items


def test_an_odd_number_of_items_is_widened_where_the_last_would_store_nothing(device):
    a, b, program = whole(8, 8), whole(135 * 128 - 8, 8), hopper(product)
    assert program.plan(a, b).variant.name == "wide"
    np.testing.assert_array_equal(program(a, b, device=device), product_of(a, b))


def test_a_grid_that_ends_before_its_array_is_widened_only_in_whole_pairs():
    program = hopper(product.specialize(short=1))
    names = [program.plan(whole(8, 8), whole(n * 128, 8)).variant.name for n in (135, 136)]
    assert names == ["wide", "aligned"]


def test_small_tiles_are_widened_both_ways(device):
    a, b, program = whole(72, 8), whole(135 * 64, 8), hopper(product.specialize(side=64))
    assert first_launch(program, a, b).grid[0] == 68
    np.testing.assert_array_equal(program(a, b, device=device), product_of(a, b))


def test_rows_that_are_scattered_are_widened_and_stored_in_whole_sectors(device):
    @lang.kernel
    def scattered(a: LEFT, b: RIGHT, places: array(i32, "M")):
        out = lang.empty((a.shape[0], b.shape[0]), f16)
        for i, j in lang.grid(lang.cdiv(a.shape[0], 128), lang.cdiv(b.shape[0], 128)):
            rows, columns = places.load(i * 128, 128, fill=-1), j * 128 + lang.arange(128)
            out[rows[:, None], columns[None, :]] = tile_product(a, b, i * 128, j * 128, 128, 0, 64)
        return out

    a, b, program = whole(9, 64), whole(134 * 128 - 8, 64), hopper(scattered)
    places = np.random.default_rng(0).permutation(9).astype("i4")
    assert program.plan(a, b, places).variant.name == "wide" and "st.relaxed.cta.global.v4" in program.ptx
    np.testing.assert_array_equal(program(a, b, places, device=device)[places], product_of(a, b))


# Parts, and counters


@pytest.mark.parametrize(("items", "depth", "launches"), [(144, 16384, 2), (144, 1024, 1), (128, 16384, 1)])
def test_long_sums_are_split_if_the_last_wave_would_be_nearly_empty(items, depth, launches):
    a, b = (np.empty((rows * 128, depth), np.float16) for rows in (8, items // 8))
    assert len(hopper(product).plan(a, b).launches) == launches


@lang.kernel
def segments(a: LEFT, b: RIGHT, starts: array(i32, None)):
    out = lang.empty((starts.shape[0] - 1, 64, 64), f32)
    for n in lang.grid(out.shape[0]):
        out.store((n, 0, 0), tile_product(a, b, 0, 0, 64, starts[n] * 64, starts[n + 1] * 64))
    return out


@pytest.mark.parametrize(
    "schedule", [None, "scheduler=counter,ctas=2", "scheduler=counter,ctas=3,warp_specialize=0"]
)
def test_sums_of_different_lengths_are_dealt_by_a_counter(schedule, device):
    a, starts = whole(64, 640), np.int32([0, 4, 4, 5, 6, 9, 10, 10])
    program = hopper(segments, schedule=schedule)
    assert "scheduler=counter" in first_launch(program, a, a, starts).spec.schedule
    want = [product_of(part, part) for part in np.split(a, starts[1:-1] * 64, axis=1)]
    for _ in range(2):  # Each call starts the counter again.
        np.testing.assert_array_equal(program(a, a, starts, device=device), want)


def test_a_counter_does_not_serve_clusters():
    with pytest.raises(mlsysc.CompileError, match=r"scheduler=counter needs .* no cluster"):
        hopper(product, schedule="scheduler=counter,cluster=2x1")


def test_two_ctas_share_an_sm_where_three_could_not_start_their_mmas():
    @lang.kernel
    def low(a: LEFT, b: RIGHT):
        out = lang.empty((64, 128), f32)
        for _ in lang.grid(1):
            total = lang.zeros((64, 128))
            for at in range(0, a.shape[1], 32):
                total = total * 0.5 + a.load((0, at), (64, 32)) @ b.load((0, at), (128, 32)).T
            out.store((0, 0), total)
        return out

    assert (
        "occupancy=2"
        in first_launch(hopper(low, schedule="swap=0"), whole(64, 64), whole(128, 64)).spec.schedule
    )


# Stores and totals


def test_a_store_to_each_chunks_own_place_goes_by_tma(device):
    @lang.kernel
    def states(a: array(f16, 64, "K")):
        out = lang.empty((a.shape[1] // 64, 64, 64), f32)
        for _ in lang.grid(1):
            total = lang.zeros((64, 64))
            for at in range(0, a.shape[1], 64):
                out.store((at // 64, 0, 0), total)
                total += a.load((0, at), (64, 64)) @ a.load((0, at), (64, 64)).T
        return out

    a, program = whole(64, 192), hopper(states)
    assert "epilogue=tma" in first_launch(program, a).spec.schedule
    np.testing.assert_array_equal(
        program(a, device=device), [product_of(a[:, :n], a[:, :n]) for n in (0, 64, 128)]
    )


@pytest.mark.parametrize("dtype", [f16, f8e4m3])
def test_lanes_trade_their_parts_of_a_product_to_store_vectors(dtype, device):
    @lang.kernel
    def bounded(a: array(f16, 64, 64), rows: lang.index):
        out = lang.empty((64, 64), dtype, clear=True)
        for _ in lang.grid(1):
            out.store((0, 0), a.load((0, 0), (64, 64)) @ a.load((0, 0), (64, 64)).T, (rows, None))
        return out

    a, program = whole(64, 64), hopper(bounded)
    got = program(a, 37, device=device)
    assert "st.global.v4" in program.ptx.replace(".cs", "") and not got[37:].any()
    np.testing.assert_array_equal(got[:37], product_of(a, a)[:37].astype(got.dtype))


def test_a_product_becomes_an_fp8_operand_without_shared_memory(device):
    @lang.kernel
    def twice(a: array(f8e4m3, 64, 64)):
        out = lang.empty((64, 64), f32)
        for _ in lang.grid(1):
            x = a.load((0, 0), (64, 64))
            out.store((0, 0), lang.clip(x @ x.T, -8, 8).to(f8e4m3) @ x.T)
        return out

    a, program = whole(64, 64, dtype=ml_dtypes.float8_e4m3fn), hopper(twice, schedule="swap=0")
    assert not any("scratch" in part["name"] for part in first_launch(program, a).spec.shared)
    np.testing.assert_array_equal(program(a, device=device), product_of(product_of(a, a).clip(-8, 8), a))


@pytest.mark.parametrize("columns", [0, 512, 2048])
def test_totals_that_a_loop_only_adds_to_meet_after_it(columns, device):
    @lang.kernel
    def totals(x: array(f32, 2048), columns: lang.index):
        out = lang.empty(3, f32)
        for _ in lang.grid(1):
            total, least, peak, weight = (lang.full((), start) for start in (5.0, -1.5, 0.0, 1.0))
            for at in range(0, columns, 512):
                values = x.load(at, 512)
                new_peak = lang.maximum(peak, values.max())
                total, least = total + values.sum(), lang.minimum(least, values.min())
                peak, weight = (
                    new_peak,
                    weight * lang.exp(peak - new_peak) + lang.exp(values - new_peak).sum(),
                )
            out[0], out[1], out[2] = total, least, peak + lang.log(weight)
        return out

    x = whole(2048, dtype="f4") * np.repeat(np.float32([0.5, 1, 4, 2]), 512)
    want = [5 + x[:columns].sum(), x[:columns].min(initial=-1.5), np.log(1 + np.exp(x[:columns]).sum())]
    np.testing.assert_allclose(hopper(totals)(x, columns, device=device), want, rtol=1e-5, atol=1e-6)


def test_a_long_vector_can_be_rolled_by_one(device):
    @lang.kernel
    def rolled(x: array(f32, 4096)):
        out = lang.empty(4096, f32)
        for _ in lang.grid(1):
            out.store(0, lang.roll(x.load(0, 4096), 1, 0))
        return out

    x = np.arange(4096, dtype="f4")
    np.testing.assert_array_equal(hopper(rolled)(x, device=device), np.roll(x, 1))


def test_the_polynomial_exponential_keeps_nan_zero_and_infinity(device):
    @lang.kernel
    def powers(x: array(f32, 8, 128)):
        out = lang.empty(x.shape, f32)
        for _ in lang.grid(1):
            out.store((0, 0), lang.exp2(x.load((0, 0), x.shape)))
        return out

    x = np.resize(np.float32([np.nan, -np.inf, np.inf, -3.3, 0, 100.7, -200, 1]), (8, 128))
    got = hopper(powers, schedule="polynomial_exp2=100")(x, device=device)
    np.testing.assert_allclose(got, np.exp2(x), rtol=2e-4)
