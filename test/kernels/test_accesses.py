"""Accesses that the compiler reshapes for speed: windows, unrolled loops, odd rows. No result may change."""

import numpy as np
import pytest

import mlsysc
from mlsysc import lang, testing
from mlsysc.lang import array, f16, f32, i32


def whole(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def test_a_dot_of_one_heads_tokens_is_copied_and_added_by_tma(device):
    @lang.kernel
    def scores(x: array(f16, "T", "H", 64)):
        out = lang.empty((64, 64), f32, clear=True)
        for h in lang.grid(x.shape[1]):
            place = lang.arange(64)
            for at in range(0, x.shape[0], 64):
                turned = x[at + place[None, :], h, place[:, None]]
                out.atomic("add", (place[:, None], place), turned @ x[at + place[:, None], h, place])
        return out

    x, program = whole(100, 3, 64, dtype="f2"), mlsysc.compile(scores, target="sm_90a")
    np.testing.assert_array_equal(program(x, device=device), np.einsum("thi,thj->ij", x, x, dtype="f4"))
    assert "cp.reduce.async.bulk.tensor" in program.ptx and "cp.async.bulk.tensor.3d" in program.ptx


def test_masks_and_edges_hide_the_same_elements(device):
    @lang.kernel
    def cut(x: array(f32, "M", "N"), first: i32, end: i32):
        read, written = lang.empty((16, 32), f32), lang.empty(x.shape, f32, clear=True)
        for _ in lang.grid(1):
            row, column = first + lang.arange(16)[:, None], lang.arange(32)[None, :]
            mask = (row >= 0) & (row < end) & (column < x.shape[1])
            read.store((0, 0), x.gather((row, column), mask, fill=9))
            written.scatter((row, column), lang.ones((16, 32)), mask)
        return read, written

    x, program = whole(20, 28), mlsysc.compile(cut, target="sm_90a")
    assert "st.relaxed" not in program.ptx
    for first, end in (0, 99), (-5, 7), (12, 18), (3, -1), (2**31 - 4, 2**31 - 1):
        rows = [row for row in range(first, first + 16) if 0 <= row < min(end, 20)]
        read, written = np.full((16, 32), 9.0), np.zeros(x.shape)
        read[[row - first for row in rows], :28], written[rows] = x[rows], 1
        np.testing.assert_equal(list(program(x, first, end, device=device)), [read, written])


@pytest.mark.parametrize("schedule", ["", "prefetch=0,warps=1"])
def test_an_unrolled_loop_runs_each_iteration_once(schedule, device):
    @lang.kernel
    def running(x: array(f32, "N", 128), start: i32, stop: i32):
        out = lang.empty((1, 128), f32)
        for _ in lang.grid(1):
            total = lang.zeros(128)
            for at in range(start, stop, 3):
                total = total * -1 + x.load((at % 32, 0), 128) + 1
            out.store((0, 0), total)
        return out

    x, program = whole(32, 128), mlsysc.compile(running, target="sm_90a", schedule=schedule)
    for start, stop in (0, 0), (5, 2), (0, 1), (-7, 17), (0, 25), (2**31 - 10, 2**31 - 1):
        total = np.zeros(128)
        for at in range(start, stop, 3):
            total = x[at % 32] + 1 - total
        np.testing.assert_array_equal(program(x, start, stop, device=device)[0], total)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_the_rows_of_several_iterations_are_copied_as_one_tile(target):
    @lang.kernel
    def recur(x: array(f16, "T", 2, 64), gates: array(f32, 2, "T"), first: i32):
        out = lang.empty(x.shape, f32, clear=True)
        for h in lang.grid(2):
            state = lang.zeros((16, 64))
            for t in range(x.shape[0] - 2):
                state = state * gates[h, t] + x.load((first + t, h, 0), 64)[None, :]
                out.store((t, h, 0), state.sum(0))
        return out

    x, gates = whole(21, 2, 64, dtype="f2"), np.sign(whole(2, 21))
    state, want, padded = np.zeros((2, 64)), np.zeros(x.shape), np.concatenate([0 * x[:1], x])
    for t in range(19):
        state = state * gates[:, t, None] + padded[t]
        want[t] = 16 * state
    np.testing.assert_array_equal(mlsysc.compile(recur, target=target)(x, gates, -1, device="sim"), want)
    assert "part = 7" in testing.run_passes(recur, "unroll-loops,async-copy", target=target)


def test_fewer_warps_exclude_a_second_consumer():
    @lang.kernel
    def copy(x: array(f32, 128)):
        for _ in lang.grid(1):
            x.store(0, x.load(0, 128) + 1)

    with pytest.raises(mlsysc.CompileError, match="warps is for a kernel of one role and one consumer"):
        mlsysc.compile(copy, target="sm_90a", schedule="warps=1,consumers=2")


def layouts(kernel):
    return testing.run_passes(kernel, "choose-schedule,map-work,assign-layouts", target="sm_90a")


def test_lanes_take_neighbouring_elements_where_a_thread_cannot():
    @lang.kernel
    def odd(x: array(f16, 2, 1001)):
        for row in lang.grid(2):
            x.store((row, 0), x.load((row, 0), 1024) * 2)

    assert "lane(32, 1)]>" in layouts(odd)


def test_a_row_that_is_reduced_stays_in_one_warp():
    @lang.kernel
    def centred(x: array(f32, 16, 256)):
        for _ in lang.grid(1):
            rows = x.load((0, 0), (16, 256))
            x.store((0, 0), rows - rows.mean(1, keepdims=True))

    assert "st.shared" not in mlsysc.compile(centred, target="sm_90a").ptx


@pytest.mark.parametrize(("rows", "columns"), [(64, 64), (64, 128), (320, 64), (64, 32)])
def test_a_bound_on_the_rows_of_an_operand_hides_the_rest(device, rows, columns):
    @lang.kernel
    def gram(x: array(f16, 2, "M", columns), windows: array(i32, None, 3)):
        out = lang.empty((windows.shape[0], 64, columns), f32)
        for i in lang.grid(windows.shape[0]):
            first, end, batches = (windows[i, n].to(lang.index) for n in range(3))
            picks = lang.arange(64)[:, None] == lang.arange(rows)[None, :] % 64
            tile = x.load((1, first, 0), (rows, columns), (batches, end, None))
            out.store((i, 0, 0), picks.to(f16) @ tile)
        return out

    most = 2**31 - 1
    spans = [(0, 999), (0, 64), (3, 40), (390, 999), (9, 9), (12, -1), (most, most)]
    spans += [(-5, 7), (-5, 999), (-999, 9)]
    windows = np.int32([*((*span, 2) for span in spans), (0, 999, 1)])
    x, program = whole(2, 400, columns, dtype="f2"), mlsysc.compile(gram, target="sm_90a")
    for (first, end, batches), got in zip(windows.tolist(), program(x, windows, device=device), strict=True):
        expected = np.zeros((64, columns), "f4")
        for row in range(max(first, 0), min(first + rows, end, 400) if batches > 1 else 0):
            expected[(row - first) % 64] += x[1, row]
        np.testing.assert_array_equal(got, expected, err_msg=f"rows {first} to {end}")
    assert ("cp.async.bulk.tensor.5d" in program.ptx) == (columns >= 64)
