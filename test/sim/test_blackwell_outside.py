"""No Blackwell has checked the simulator, so it is held to Triton's and Gluon's sm_100 code.

test_triton.py has the kernels that also compile for earlier targets.
"""

import ml_dtypes
import numpy as np
import pytest
from simtest import SEEDS, small_integers

from mlsysc.runtime import sim

pytest.importorskip("triton")
from simtest import outside


def ran(counters, *words):
    return any(all(word in opcode for word in words) for opcode in counters.opcodes)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_persistent_matmul_with_three_roles(seed):
    a, b = small_integers((640, 192), np.float16), small_integers((192, 64), np.float16, 1)
    c = np.zeros((640, 64), np.float16)
    types = "tensordesc<fp16[128, 64]>;tensordesc<fp16[64, 64]>;tensordesc<fp16[128, 64]>;i32;i32"
    kernel = outside.compiled(outside.persistent_matmul, types, 100, BM=128, BN=64, BK=64)
    blocks = (a, (128, 64)), (b, (64, 64)), (c, (128, 64))
    args = [arg for array, block in blocks for arg in outside.descriptor(array, block)]
    outside.launch(kernel, 2, [*args, 5, 192], seed=seed)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(
    ("format", "block", "n", "kind"),
    [("e4m3", 32, 128, "mxf8f6f4"), ("e2m1", 32, 128, "mxf4."), ("e2m1", 16, 256, "mxf4nvf4")],
)
def test_block_scaled_matmul(format, block, n, kind):
    k, args, scale_args, exact = 512, [], [], []
    for seed, rows in enumerate((128, n)):
        values = small_integers(
            (rows, k), ml_dtypes.float4_e2m1fn if format == "e2m1" else ml_dtypes.float8_e4m3fn, seed
        )
        scales = 2.0 ** small_integers((rows, k // block), int, seed + 2, -2, 2)
        exact.append(values.astype(np.float64) * scales.repeat(block, 1))
        raw = values.view(np.uint8)
        args.append(raw[:, ::2] | raw[:, 1::2] << 4 if format == "e2m1" else raw)
        coded = scales.astype(ml_dtypes.float8_e4m3fn if block == 16 else ml_dtypes.float8_e8m0fnu)
        tiled = (
            coded.reshape(rows // 128, 4, 32, -1, 4)
            .transpose(0, 3, 2, 1, 4)
            .reshape(rows // 128, -1, 2, 256)
            .copy()
        )
        box = (rows // 128, 64 // block, 2, 256)
        scale_args += [sim.TensorMap(tiled, box), *tiled.shape, *tiled.strides]
    element, scale = "*u8" if format == "e2m1" else "*fp8e4nv", "fp8e4nv" if block == 16 else "u8"
    maps = ";".join(f"tensordesc<{scale}[{rows // 128}, {64 // block}, 2, 256]>" for rows in (128, n))
    types = f"{element};{element};{maps};*fp32;i32"
    kernel = outside.compiled(outside.scaled_matmul, types, 100, N=n, FORMAT=format, BLOCK=block)
    c = sim.Unwritten(np.empty((128, n), np.float32))
    counters = outside.launch(kernel, 1, [*args, *scale_args, c, k])
    np.testing.assert_array_equal(c.array, exact[0] @ exact[1].T)
    assert ran(counters, "tcgen05.mma", kind) and ran(counters, "tcgen05.cp")


@pytest.mark.parametrize("shape", ["16x64b", "16x128b", "16x256b"])
@pytest.mark.parametrize("direction", ["st", "ld"])
def test_each_shape_agrees_with_32x32b(shape, direction):
    shapes = {"STORE": shape, "LOAD": "32x32b"} if direction == "st" else {"STORE": "32x32b", "LOAD": shape}
    kernel = outside.compiled(outside.tensor_memory_round_trip, "*i32;*i32", 100, **shapes)
    x, y = np.arange(128 * 64, dtype=np.int32), np.zeros(128 * 64, np.int32)
    counters = outside.launch(kernel, 1, [x, y])
    np.testing.assert_array_equal(y, x)
    assert ran(counters, f"tcgen05.{direction}", shape)


@pytest.mark.parametrize(
    ("m", "ctas", "result", "in_tensor_memory"),
    [
        (64, 1, "fp32", False),
        (64, 1, "fp32", True),
        (128, 1, "fp32", True),
        (128, 1, "fp16", False),
        (256, 2, "fp32", False),
        (128, 2, "fp32", False),
    ],
)
def test_each_placement_of_an_mma(m, ctas, result, in_tensor_memory):
    a, b = small_integers((m, 64), np.float16), small_integers((64, 128), np.float16, 1)
    c = sim.Unwritten(np.empty((m, 128), {"fp32": np.float32, "fp16": np.float16}[result]))
    constants = {"M": m, "CTAS": ctas, "A_IN_TENSOR_MEMORY": in_tensor_memory}
    kernel = outside.compiled(outside.one_mma, f"*fp16;*fp16;*{result}", 100, num_ctas=ctas, **constants)
    counters = outside.launch(kernel, ctas, [a, b, c], cluster=ctas)
    np.testing.assert_array_equal(c.array, a.astype(np.float64) @ b.astype(np.float64))
    assert ran(counters, f"tcgen05.mma.cta_group::{ctas}")
    assert ran(counters, "tcgen05.ld", "16x32bx2" if m == 64 else "32x32b")
