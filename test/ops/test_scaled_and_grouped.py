import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mlsysc
from mlsysc import ops
from mlsysc.compiler import driver
from mlsysc.ops.gemm.plans import describe

M, N, K = 70, 272, 304


def scaled(factor, scale):
    """Blocks have 128 elements, and the last may be short."""
    scale = np.atleast_2d(scale)
    for axis in (-2, -1):
        if scale.shape[axis] not in (1, factor.shape[axis]):
            scale = scale.repeat(128, axis).take(range(factor.shape[axis]), axis)
    return factor.astype(np.float64) * scale


@pytest.mark.parametrize(
    "a_shape, b_shape, schedule",
    [
        ((), (1,), None),
        ((M, 1), (1, N), None),
        ((M, 3), (3, 3), None),
        ((M, 3), (3, 3), "tile=128x256x128"),
        ((M, 3), (3, 3), "tile=16x64x64,split_k=2"),
        ((M, 3), (3, N), None),
        ((1, 1), (3, 3), None),
    ],
)
def test_scales(small, device, a_shape, b_shape, schedule):
    a, b = small(M, K, dtype="e4m3"), small(N, K, dtype="e4m3").T
    a_scale, b_scale = (
        np.asarray(2 ** small(*shape, dtype="f32"), np.float32) for shape in (a_shape, b_shape)
    )
    result = ops.scaled_matmul(a, b, a_scale, b_scale, dtype="f32", schedule=schedule, device=device)
    assert_array_equal(result, scaled(a, a_scale) @ scaled(b, b_scale))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "schedule", ["tile=128x256x128,cluster=2x1,ctas=2", "tile=24x128x128", "warp_specialize=0"]
)
def test_block_scales_of_an_odd_batch_keep_the_fast_variant(small, device, order, schedule):
    a, b = small(133, 768, dtype="e4m3"), small(256, 768, dtype="e4m3").T
    a_scale, b_scale = (
        np.array(2 ** small(*shape, dtype="f32"), order=order) for shape in ((133, 6), (6, 2))
    )
    arrays = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}
    product = describe(arrays, dtype="f32", target="sm_90a", schedule=schedule)
    program = driver.build(*product.job())
    result = program(*product.arguments(arrays), device=device)
    assert_array_equal(result, scaled(a, a_scale) @ scaled(b, b_scale))
    assert "copy=tma" in program.last_run.schedule
    assert "cp.async.ca" in program.ptx


def test_scales_kept_by_column_need_no_new_program_for_one_row(small, compiled):
    b, b_scale = small(128, 256, dtype="e4m3").T, small(1, 2, dtype="f32").T
    for rows in (5, 1):
        a, a_scale = small(rows, 256, dtype="e4m3"), small(2, rows, dtype="f32").T
        result = ops.scaled_matmul(a, b, a_scale, b_scale, dtype="f32", device="sim")
        assert_array_equal(result, scaled(a, a_scale) @ scaled(b, b_scale))
    assert len(compiled) == 1


def test_numbers_as_scales_of_int8_with_a_bias(small, device):
    a, b, bias = small(2, 9, 64, dtype="i8"), small(48, 64, dtype="i8").T, small(48)
    for scale in (0.5, 0.25):
        result = ops.scaled_matmul(a, b, scale, 2, bias=bias, device=device)
        assert result.dtype.name == "bfloat16"
        assert_array_equal(result.astype(float), 2 * scale * (a.astype(float) @ b) + bias)


def by_group(a, b, ends):
    result = np.zeros((len(a), b.shape[-1]))
    for (start, end), own in zip(itertools.pairwise([0, *ends]), b, strict=True):
        result[start:end] = a[start:end].astype(np.float64) @ own.astype(np.float64)
    return result


@pytest.mark.parametrize(
    "rows, ends",
    [
        (300, [128, 128, 129, 300]),
        (300, [0, 0, 0, 300]),
        (300, [10, 20, 30, 40]),
        (3, [1, 2, 2, 3]),
        (0, [0] * 4),
    ],
    ids=["ragged", "one group has all", "rows left over", "fewer rows than groups", "no rows"],
)
def test_groups(small, device, rows, ends):
    a, b = small(rows, 64), small(4, 72, 64).swapaxes(1, 2)
    assert_array_equal(ops.grouped_matmul(a, b, np.int32(ends), device=device), by_group(a, b, ends))


def test_offsets_are_clamped(small, device):
    a, b = small(40, 64), small(4, 72, 64).swapaxes(1, 2)
    result = ops.grouped_matmul(a, b, np.int32([-5, 20, 10, 2**31 - 1]), device=device)
    assert_array_equal(result, by_group(a, b, [0, 20, 20, 40]))


@pytest.mark.parametrize("schedule", ["ctas=2", "cluster=1x2,tile=128x64x64", "cluster=2x1", "ping_pong=1"])
def test_groups_under_other_schedules(small, device, schedule):
    a, b, ends = small(400, 128), small(3, 128, 136), [130, 131, 390]
    result = ops.grouped_matmul(a, b, np.int32(ends), schedule=schedule, device=device)
    assert_array_equal(result, by_group(a, b, ends))


def test_groups_with_block_scales_and_a_bias(small, device):
    a, b, ends = small(M, 256, dtype="e4m3"), small(2, 256, 256, dtype="e4m3").swapaxes(1, 2), [30, 60]
    a_scale, b_scale, bias = small(M, 2, dtype="f32"), small(2, 2, 2, dtype="f32"), small(2, 256)
    result = ops.grouped_matmul(
        a, b, np.int32(ends), a_scale=a_scale, b_scale=b_scale, bias=bias, dtype="f32", device=device
    )
    expected = by_group(scaled(a, a_scale), scaled(b, b_scale), ends)
    expected[:60] += bias.repeat(30, 0)
    assert_array_equal(result, expected)


def test_groups_with_a_gate(small, device):
    a, up, gate, ends = small(40, 64), small(2, 64, 72), small(2, 64, 72), [9, 40]
    result = ops.grouped_matmul(
        a, up, np.int32(ends), gate=gate, activation="relu", dtype="f32", device=device
    )
    assert_array_equal(result, np.maximum(by_group(a, gate, ends), 0) * by_group(a, up, ends))


def test_mistakes(small):
    a, b, ends = small(8, 256, dtype="e4m3"), small(2, 256, 256, dtype="e4m3"), np.int32([4, 8])
    blocks = small(8, 2, dtype="f32"), small(2, 2, dtype="f32")
    for call, message in [
        (
            lambda: ops.scaled_matmul(a, b[0], small(8, 4, dtype="f32"), 1.0),
            r"\(8, 4\), which is not a scale",
        ),
        (lambda: ops.scaled_matmul(a, b[0], small(8, 1), 1.0), "a_scale has elements of type f16"),
        (lambda: ops.scaled_matmul(a, b, *blocks), "a batched product takes one scale"),
        (lambda: ops.scaled_matmul(a, b[0], *blocks, schedule="tile=128x96x128"), "N must divide 128"),
        (lambda: ops.scaled_matmul(a, b[0], *blocks, schedule="tile=128x128x256"), "K must divide 128"),
        (lambda: ops.grouped_matmul(a, b[0], ends), r"takes a\[M, K\] and b\[groups, K, N\]"),
        (lambda: ops.grouped_matmul(a, b, ends[:1]), r"offsets has shape \(1,\)"),
        (lambda: ops.grouped_matmul(a, b, ends.astype(np.int64)), "offsets has elements of type i64"),
        (lambda: ops.grouped_matmul(a, b, None), "offsets should be a NumPy"),
    ]:
        with pytest.raises(mlsysc.Error, match=message):
            call()
