"""Tile programs that each lean on one feature, against NumPy or the evaluator."""

import numpy as np
import pytest
from kerneltest import TIMEOUT, build, check_exactly, small

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16, f32, i32

TYPES = ["i1", "i8", "i16", "i32", "i64", "f8E4M3FN", "f16", "bf16", "f32", "f64"]


def like(values, *shape):
    return array(lang.dtype(values.dtype), *(shape or values.shape))


@lang.kernel
def shifted_copy(x, *, shape, shift=0):
    out = lang.empty(x.shape, x.dtype)
    for i, j in lang.grid(lang.cdiv(x.shape[0], shape[0]), lang.cdiv(x.shape[1], shape[1])):
        row, column = i * shape[0], j * shape[1]
        out.store((row, column), x.load((row + shift, column + shift), shape, fill=1))
    return out


@pytest.mark.parametrize("type", TYPES)
def test_loads_and_stores_of_any_size_and_alignment(type, device):
    program = build(shifted_copy.specialize(like(small(1, type), None, None), shape=(32, 64)))
    whole = small((40, 96), type)
    for x in (whole, whole[:33, :65], whole[1:, 1:81], whole[:, :80], whole[:1, :1], whole[:0], whole.T):
        np.testing.assert_array_equal(program(x, device=device, timeout=TIMEOUT), x)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (7, 16), (48, 24)], ids=str)
@pytest.mark.parametrize("shift", [-8, 3])
def test_tiles_of_odd_shapes_that_hang_over_an_edge(shape, shift, device):
    x = small((2 * shape[0] + 1, 2 * shape[1] + 8))
    check_exactly(shifted_copy.specialize(like(x), shape=shape, shift=shift), [x], device)


def test_a_tile_that_threads_cannot_share_is_refused_at_once():
    with pytest.raises(mlsysc.CompileError, match=r"test_ops.py:\d+:\d+: error: .*16129 elements.*\nnote: "):
        build(shifted_copy.specialize(array(f32, 200, 200), shape=(127, 127)))


@lang.kernel
def through_view(x, *, view):
    seen = view(x)
    out = lang.empty(seen.shape, x.dtype)
    for i, j in lang.grid(lang.cdiv(seen.shape[0], 16), lang.cdiv(seen.shape[1], 32)):
        out.store((i * 16, j * 32), seen.load((i * 16, j * 32), (16, 32)))
    return out


VIEWS = {
    "transpose": lambda x: x.transpose(1, 0),
    "aligned slice": lambda x: x[2:20, 8:40],
    "odd slice": lambda x: x[1:20, 3:40],
    "reshape": lambda x: x.reshape(48, 24),
    "slice of a transpose": lambda x: x.transpose(1, 0)[8:, 1:],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views(view, device):
    program = build(through_view.specialize(array(f16, 24, 48), view=VIEWS[view]))
    for x in (small((24, 48)), small((24, 64))[:, 8:56], small((48, 24)).T):
        np.testing.assert_array_equal(program(x, device=device, timeout=TIMEOUT), VIEWS[view](x))


@lang.kernel
def store_product(a: array(f16, 64, 16), b: array(f16, 16, 128), out, *, start):
    for i in lang.grid(1):
        out.store((i * 64 + start, 0), a.load((0, 0), (64, 16)) @ b.load((0, 0), (16, 128)))


@pytest.mark.parametrize(("columns", "start", "by_tma"), [(72, 0, True), (75, 0, False), (72, -8, True)])
def test_a_staged_store_leaves_the_neighbours_of_a_view_alone(columns, start, by_tma, device):
    a, b, whole = small((64, 16)), small((16, 128)), np.full((64, 128), 99, np.float16)
    kernel = store_product.specialize(like(a), like(b), array(f16, 64, columns), start=start)
    program, expected = build(kernel), whole.copy()
    expected[: 64 + start, :columns] = (a @ b)[-start:, :columns]
    program(a, b, whole[:, :columns], device=device, timeout=TIMEOUT)
    np.testing.assert_array_equal(whole, expected)
    assert ("global.shared::cta" in program.ptx) == by_tma


def better(left, right):
    wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
    return lang.where(wins, left[0], right[0]), lang.where(wins, left[1], right[1])


@lang.kernel
def argmax(x, *, axis):
    out = lang.empty(x.shape[1 - axis], i32)
    for _ in lang.grid(1):
        positions = lang.arange(x.shape[axis])
        positions = (positions[None, :] if axis else positions[:, None]).broadcast_to(x.shape)
        out.store(0, lang.reduce((x.load((0, 0), x.shape), positions), axis, better)[1])
    return out


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("shape", "type", "consumers"),
    [((2, 2048), "f32", 4), ((48, 40), "f16", 3), ((3, 5), "i8", 1), ((64, 32), "f64", 2)],
    ids=str,
)
def test_a_reduction_of_two_values(shape, type, consumers, axis, device):
    x = small(shape, type, low=-99, high=99)
    program = build(argmax.specialize(like(x), axis=axis), schedule=f"consumers={consumers}")
    np.testing.assert_array_equal(program(x, device=device, timeout=TIMEOUT), x.argmax(axis))


@lang.kernel
def histogram(x: array(i32, None)):
    counts, extremes = lang.empty(8, f32, clear=True), lang.empty(2, i32, clear=True)
    for i in lang.grid(lang.cdiv(x.shape[0], 40)):
        values = x.load(i * 40, 40, fill=-1)
        counts.atomic("add", values, lang.full(40, 1, f32))
        extremes.atomic("max", 0, values.max())
        extremes.atomic("min", 1, values.min())
    return counts, extremes


def test_atomics_count_each_element_once_though_threads_hold_copies(device):
    x = small(333, "i32", low=-3, high=12)
    counts, extremes = build(histogram)(x, device=device, timeout=TIMEOUT)
    assert list(counts) == [np.sum(x == n) for n in range(8)]
    assert list(extremes) == [11, -3]


@lang.kernel
def last_one_sums(x: array(f32, 6, 256)):
    parts, arrived, out = lang.empty((6, 256), f32), lang.empty(1, i32, clear=True), lang.empty(256, f32)
    for i in lang.grid(6):
        parts.store((i, 0), x.load((i, 0), 256) * 2)
        if arrived.atomic("add", 0, 1) == 5:
            out.store(0, parts.load((0, 0), (6, 256)).sum(0))
    return out


@pytest.mark.parametrize("seed", range(4))
def test_a_scalar_atomic_orders_memory_between_work_items(seed, device):
    x = small((6, 256), "f32")
    total = build(last_one_sums)(x, device=device, seed=seed, timeout=TIMEOUT)
    np.testing.assert_array_equal(total, 2 * x.sum(0))


@lang.kernel
def transpose_in_place(x: array(f32, 3, 32, 32), times: lang.index):
    for i in lang.grid(3):
        for _ in range(times):
            x.store((i, 0, 0), x.load((i, 0, 0), (32, 32)).T + x[i, 0, 1])


@pytest.mark.parametrize("times", [1, 3])
def test_a_work_item_sees_its_own_writes(times, device):
    check_exactly(transpose_in_place, [small((3, 32, 32), "f32"), times], device, schedule="ctas=2")


@lang.kernel
def echo(*scalars):
    outs = [lang.empty(1, scalar.dtype) for scalar in scalars]
    for i in lang.grid(1):
        for out, scalar in zip(outs, scalars, strict=True):
            out[i] = scalar
    return tuple(outs)


def test_scalar_arguments(device):
    values = dict(
        zip(TYPES, [True, -100, -30000, -(2**31), -(2**40), 1.5, 0.25, -3.0, 2.0**100, 1e200], strict=True)
    )
    outs = build(echo.specialize(*map(lang.dtype, values)))(*values.values(), device=device, timeout=TIMEOUT)
    assert [out.astype(np.float64)[0] for out in outs] == list(values.values())


@pytest.mark.parametrize(
    ("computation", "a", "b", "expected"),
    [
        ("%r = arith.muli %a, %b : i32", 2**30 + 1, 12, 12),
        ("%r = arith.divui %a, %b : i32", -2, 4, 2**30 - 1),
        ("%r = arith.divsi %a, %b : i32", -7, 2, -3),
        ("%r = arith.minui %a, %b : i32", -2, 4, 4),
        ("%t = arith.cmpi ult, %a, %b : i32\n%r = arith.extui %t : i1 to i32", -2, 4, 0),
        ("%t = arith.cmpi slt, %a, %b : i32\n%r = arith.extsi %t : i1 to i32", -2, 4, -1),
        ("%t = arith.trunci %a : i32 to i8\n%r = arith.extui %t : i8 to i32", -2, 0, 254),
    ],
)
def test_integers_on_the_host_mean_what_they_mean_in_a_kernel(computation, a, b, expected, device):
    source = f"""func.func @f(%a: i32, %b: i32) -> memref<1xi32> {{
      %one = arith.constant 1 : index
      %out = memref.alloc() : memref<1xi32>
      {computation}
      tile.grid (%i) in (%one) {{ tile.store %r, %out[%i] : i32, memref<1xi32> }}
      return %out : memref<1xi32>
    }}"""
    assert build(source)(a, b, device=device, timeout=TIMEOUT)[0] == expected


def test_an_unsigned_check_refuses_a_negative_number():
    program = build("""func.func @f(%a: index, %b: index) {
      %inside = arith.cmpi ult, %a, %b : index
      cf.assert %inside, "a is outside"
      return
    }""")
    program(3, 4, device="sim")
    with pytest.raises(mlsysc.LaunchError, match="a is outside"):
        program(-1, 4, device="sim")


@lang.kernel
def product(a, b, *, tile, flipped):
    m, n, k = tile
    c = lang.empty((a.shape[0], b.shape[0 if flipped else 1]), i32 if a.dtype == lang.i8 else f32)
    for i, j in lang.grid(lang.cdiv(c.shape[0], m), lang.cdiv(c.shape[1], n)):
        total = lang.zeros((m, n), c.dtype)
        for at in range(0, a.shape[1], k):
            right = b.load((j * n, at), (n, k)).T if flipped else b.load((at, j * n), (k, n))
            total += a.load((i * m, at), (m, k)) @ right
        c.store((i * m, j * n), total)
    return c


@pytest.mark.parametrize("flipped", [False, True], ids=["kn", "nk"])
@pytest.mark.parametrize(
    ("type", "tile", "schedule", "instruction"),
    [
        ("f16", (64, 24, 16), "", "wgmma.mma_async"),
        ("bf16", (192, 40, 48), "", "wgmma.mma_async"),
        ("f16", (64, 128, 32), "consumers=2", "wgmma.mma_async"),
        ("i8", (64, 32, 64), "", "wgmma.mma_async"),
        ("f8E4M3FN", (64, 32, 32), "", "wgmma.mma_async"),
        ("f32", (64, 32, 16), "tf32=1", "wgmma.mma_async"),
        ("f16", (16, 8, 16), "", "mma.sync"),
        ("bf16", (48, 40, 32), "consumers=3", "mma.sync"),
        ("i8", (32, 32, 64), "", "mma.sync"),
        ("f8E5M2", (32, 16, 32), "", "mma.sync"),
        ("f32", (32, 32, 16), "tf32=1", "mma.sync"),
        ("f32", (32, 32, 8), "", "fma.rn"),
        ("f16", (64, 16, 24), "", "fma.rn"),
        ("i8", (5, 3, 7), "", "mad.lo"),
    ],
    ids=str,
)
def test_dots(type, tile, schedule, instruction, flipped, device):
    m, n, k = tile[0] + 3, 16 * (tile[1] // 16 + 1), 16 * (tile[2] // 8 + 1)
    a, b = small((m, k), type, 1), small((n, k) if flipped else (k, n), type, 2)
    kernel = product.specialize(like(a), like(b), tile=tile, flipped=flipped)
    assert instruction in check_exactly(kernel, [a, b], device, schedule=schedule).ptx


@lang.kernel
def doubled(x: array(f32, 3, 24)):
    out = lang.empty(x.shape, f32, may_alias=[x])
    for i in lang.grid(3):
        out.store((i, 0), x.load((i, 0), 24) * 2)
    return out


@pytest.mark.parametrize("seed", range(2))
def test_a_result_may_be_its_argument_though_threads_hold_copies(seed, device):
    x = small((3, 24), "f32")
    expected = 2 * x
    build(doubled)(x, out=x, device=device, seed=seed, timeout=TIMEOUT)
    np.testing.assert_array_equal(x, expected)


@lang.kernel
def any_position(keys: array(i32, 256)):
    out = lang.empty(4, i32)
    for _ in lang.grid(1):
        out[keys.load(0, 256)] = lang.arange(256)
    return out


def test_one_of_the_elements_that_are_scattered_to_one_place_wins(device):
    keys = small(256, "i32", low=0, high=4)
    assert list(keys[build(any_position)(keys, device=device, timeout=TIMEOUT)]) == [0, 1, 2, 3]
