import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsysc
from mlsysc import ops


def wide(array):
    return np.asarray(array, np.float64)


def assert_product(a, b, device, **settings):
    assert_array_equal(wide(ops.matmul(a, b, device=device, **settings)), wide(a) @ wide(b), strict=True)


def test_fewer_steps_than_stages(small, device):
    assert_product(
        small(128, 64), small(128, 64).T, device, schedule="stages=4,warp_specialize=1,tile=128x128x64"
    )


def test_second_tile_of_a_persistent_cta(small, device):
    assert_product(small(256, 192), small(128, 192).T, device, schedule="ctas=1,tile=128x128x64")


def test_no_tile_is_lost_to_a_remainder(small, device):
    schedule = {"tile": (64, 64, 64), "cluster": (2, 1), "raster": 4, "ctas": 4}
    assert_product(small(5 * 64, 64), small(3 * 64, 64).T, device, schedule=schedule)


def test_ragged_edges_touch_nothing_outside(device):
    around = np.full((131, 152), -1, np.float16)
    out = around[1:130, 8:144]
    assert (
        ops.matmul(np.ones((129, 72), np.float16), np.ones((136, 72), np.float16).T, out=out, device=device)
        is out
    )
    assert (out == 72).all()
    assert (around == -1).sum() == around.size - out.size


def test_unaligned_rows(small, device):
    assert_product(small(128, 65), small(65, 129), device)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:40, 1:73],
        lambda x: x[:40, ::2],
        lambda x: x[39::-1, :72],
        lambda x: np.broadcast_to(x[0, :72], (40, 72)),
    ],
    ids=["one element in", "strided", "reversed", "broadcast"],
)
def test_views(small, device, view):
    assert_product(view(small(48, 144)), small(136, 72).T, device)


@pytest.mark.parametrize("a_order", "CF")
@pytest.mark.parametrize("b_order", "CF")
def test_every_layout_runs_in_place(small, device, a_order, b_order):
    a, b = np.asarray(small(40, 72), order=a_order), np.asarray(small(72, 136), order=b_order)
    assert_product(a, b, device)
    product = ops.gemm.plans.describe({"a": a, "b": b})
    assert all(array.flags.c_contiguous for array in product.arguments({"a": a, "b": b}))


def test_a_residual_is_unchanged_unless_it_is_out(small, device):
    a, b, c = small(40, 72), small(136, 72).T, small(40, 136)
    before, expected = c.copy(), wide(a) @ wide(b) + c
    assert_array_equal(ops.matmul(a, b, residual=c, device=device), expected)
    assert_array_equal(c, before)
    ops.matmul(a, b, residual=c, out=c, device=device)
    assert_array_equal(c, expected)


@pytest.mark.parametrize(
    "a, b", [((0, 72), (72, 8)), ((5, 0), (0, 8)), ((5, 8), (8, 0)), ((0, 3, 8), (0, 8, 8))]
)
def test_empty_sizes(small, device, a, b):
    assert_product(small(*a), small(*b), device)


def test_a_vector_is_updated_in_place(small, device):
    a, b, c = small(24), small(24, 16), small(16)
    expected = wide(a) @ wide(b) + c
    assert ops.matmul(a, b, residual=c, out=c, device=device) is c
    assert_array_equal(c, expected)


def test_no_depth_gives_the_residual(small, device):
    c = small(5, 8)
    assert_array_equal(ops.matmul(small(5, 0), small(0, 8), residual=c, device=device), c)


def test_an_odd_tile_is_right_or_refused(small, device):
    try:
        assert_product(small(64, 48), small(64, 48).T, device, schedule="tile=64x64x24")
    except mlsysc.CompileError as error:
        assert "24" in str(error)


def test_too_much_shared_memory(small):
    with pytest.raises(mlsysc.CompileError, match=r"(?s)240 KiB.*227 KiB.*stages=4"):
        ops.matmul(small(128, 512), small(256, 512).T, schedule="tile=128x256x64,stages=5", target="sm_90a")


def test_long_fp8_sums_are_promoted(device):
    random = np.random.default_rng(0)
    a, b = (random.uniform(0.5, 2, (rows, 16384)).astype(ml_dtypes.float8_e4m3fn) for rows in (8, 64))
    result = ops.matmul(a, b.T, dtype=np.float32, schedule="split_k=1", device=device)
    assert_allclose(result, wide(a) @ wide(b).T, rtol=1e-3)


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("bf16", "bf16", "bfloat16"),
        ("f32", "f32", "float32"),
        ("e4m3", "e5m2", "bfloat16"),
        ("i8", "i8", "int32"),
    ],
)
def test_types(small, device, left, right, result):
    a, b = small(40, 64, dtype=left), small(48, 64, dtype=right).T
    product = ops.matmul(a, b, device=device)
    assert product.dtype.name == result
    assert_array_equal(wide(product), wide(a) @ wide(b))


def test_fp8_with_contiguous_rows_of_b(small, device):
    assert_product(small(40, 64, dtype="e4m3"), small(64, 48, dtype="e4m3"), device, dtype="f32")


def test_f32_is_exact_unless_tf32_is_asked_for(device):
    a, b = np.full((64, 32), 1 + 2**-15, np.float32), np.eye(32, dtype=np.float32).T
    assert (ops.matmul(a, b, device=device) == a).all()
    assert (ops.matmul(a, b, tf32=True, device=device) == 1).all()


def test_out_sets_the_type(small, device):
    a, b, out = small(40, 72), small(136, 72).T, np.empty((40, 136), np.float32)
    assert_array_equal(ops.matmul(a, b, out=out, device=device), wide(a) @ wide(b))


@pytest.mark.parametrize(
    "a, b",
    [
        ((2, 3, 7, 24), (24, 16)),
        ((3, 20, 24), (3, 24, 16)),
        ((1, 20, 24), (3, 24, 16)),
        ((20, 24), (3, 24, 16)),
        ((2, 1, 20, 24), (3, 24, 16)),
        ((24,), (24, 16)),
        ((20, 24), (24,)),
        ((24,), (24,)),
    ],
)
def test_batches_and_vectors_follow_numpy(small, device, a, b):
    assert_product(small(*a), small(*b), device)


def test_leading_axes_that_cannot_be_joined(small, device):
    assert_product(small(2, 3, 9, 24)[:, :, :7], small(24, 16), device)
    assert_product(small(3, 24, 16).swapaxes(1, 2), small(24, 16), device)


@pytest.mark.parametrize(
    "name, function",
    {
        "relu": lambda x: np.maximum(x, 0),
        "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
        "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        "silu": lambda x: x / (1 + np.exp(-x)),
    }.items(),
)
def test_epilogues(small, device, name, function):
    a, b, bias, residual = small(2, 20, 32) / 4, small(40, 32).T, small(40, dtype="f32"), small(2, 20, 40)
    result = ops.matmul(a, b, bias=bias, activation=name, residual=residual, dtype="f32", device=device)
    assert_allclose(result, function(wide(a) @ wide(b) + bias) + residual, rtol=1e-5, atol=1e-5)


def test_a_gate(small, device):
    a, up, gate = small(70, 64), small(136, 64).T, small(64, 136)
    result = ops.matmul(a, up, gate=gate, activation="relu", dtype="f32", device=device)
    assert_array_equal(result, np.maximum(wide(a) @ wide(gate), 0) * (wide(a) @ wide(up)))


@pytest.mark.parametrize("target", ["sm_80", "SM_120"])
def test_other_targets(small, target):
    assert_product(small(40, 72), small(136, 72).T, "sim", target=target)


def test_split_k_and_stream_k(small, device):
    for schedule in ("split_k=3", "stream_k=1"):
        assert_product(small(70, 512), small(72, 512).T, device, schedule=schedule)


A, B = np.ones((4, 8), np.float16), np.ones((8, 8), np.float16)


@pytest.mark.parametrize(
    "arguments, settings, message",
    [
        ((A, B[:7]), {}, r"shape \(4, 8\), by b, of shape \(7, 8\)"),
        ((A, B.astype(np.float32)), {}, "a has elements of type f16, but b has f32"),
        ((A.astype(np.float64), B), {}, "f64, which is not supported"),
        ((A.astype(np.complex64), B), {}, "complex64, which is not supported"),
        ((A.tolist(), B), {}, "a should be a NumPy.*not list"),
        ((A, None), {}, "b should be a NumPy.*not NoneType"),
        ((A[0, 0], B), {}, "cannot multiply"),
        ((np.stack([A] * 2), np.stack([B] * 3)), {}, r"\(2,\), and of b, \(3,\), do not broadcast"),
        ((A, B), {"bias": A}, r"bias has shape \(4, 8\), but it should have \(8,\)"),
        ((A, B), {"residual": B}, "residual has shape"),
        ((A, B), {"activation": "swish"}, "no activation 'swish'"),
        ((A, B), {"dtype": np.int32}, "cannot have a result of type int32"),
        ((A, B), {"out": A}, "overlaps"),
        ((A, B), {"out": B.copy()}, r"out has shape \(8, 8\)"),
        ((A, B), {"device": "tpu"}, "device should be"),
        ((A, B), {"target": "sm_91"}, "unknown target"),
        ((A, B), {"schedule": "stage=2"}, "did you mean stages"),
    ],
)
def test_mistakes(arguments, settings, message):
    with pytest.raises(mlsysc.Error, match=message):
        ops.matmul(*arguments, **settings)


def test_errors_at_launch_name_the_operand():
    a, b = np.ones((2, 64, 64), np.float16)
    with pytest.raises(mlsysc.LaunchError, match="out is written, but it overlaps b"):
        ops.matmul(a, b, out=b, device="sim")
