"""C = A B^T in MXFP8 and in NVFP4, where each short run of a row has its own scale.

    python examples/block_scaled.py [TARGET]

With tensor memory each step is a block-scaled MMA. Other targets multiply by the scales in registers.
"""

import sys

import ml_dtypes
import numpy as np

import mlsysc
from mlsysc import lang

ROWS = 128
GROUP = 4
"""Scales lie in tiles of 128 rows by 4, as cuBLAS has them."""


@lang.kernel
def scaled_gemm(
    a: lang.Array, a_scales: lang.Array, b: lang.Array, b_scales: lang.Array, *, groups, columns=128
):
    """One step takes 128 bytes of each row, which have `groups` groups of scales."""
    (m, k), n = a.shape, b.shape[0]
    c = lang.empty((m, n), lang.bf16)

    def operand(values, scales, first, rows, step):
        factors = scales.load((first // ROWS, step * groups, 0, 0), (rows // ROWS, groups, 32, 16))
        return lang.dequantize(values.load((first, step * 128), (rows, 128)), factors)

    for i, j in lang.grid(lang.cdiv(m, ROWS), lang.cdiv(n, columns)):
        total = lang.zeros((ROWS, columns))
        for step in range(lang.cdiv(k, 128)):
            left = operand(a, a_scales, i * ROWS, ROWS, step)
            total += left @ operand(b, b_scales, j * columns, columns, step).T
        c.store((i * ROWS, j * columns), total)
    return c


def _specialized(values, scales, groups):
    operand = lang.array(values, None, None), lang.array(scales, None, None, 32, 16)
    return scaled_gemm.specialize(*operand, *operand, groups=groups)


mxfp8 = _specialized(lang.f8e4m3, lang.i8, groups=1)
nvfp4 = _specialized(lang.i8, lang.f8e4m3, groups=4)


def in_tiles(scales):
    """Scales by row and run, padded and in the order that `lang.dequantize` reads."""
    padded = np.pad(scales, [(0, -len(scales) % ROWS), (0, -scales.shape[1] % GROUP)])
    cut = padded.reshape(-1, ROWS // 32, 32, padded.shape[1] // GROUP, GROUP)
    return np.ascontiguousarray(cut.transpose(0, 3, 2, 1, 4)).reshape(len(cut), -1, 32, 16)


def to_mxfp8(x):
    """The values, the scales, and the numbers that they stand for."""
    runs = x.reshape(len(x), -1, 32)
    powers = np.ceil(np.log2(np.abs(runs).max(2, keepdims=True) / 448))
    values = (runs / 2**powers).astype(ml_dtypes.float8_e4m3fn)
    scales = (powers[..., 0] + 127).astype(np.uint8).view(np.int8)
    return values.reshape(x.shape), in_tiles(scales), (values.astype(float) * 2**powers).reshape(x.shape)


def to_nvfp4(x):
    """Likewise, with two values in each byte."""
    runs = x.reshape(len(x), -1, 16)
    scales = (np.abs(runs).max(2, keepdims=True) / 6).astype(ml_dtypes.float8_e4m3fn)
    values = (runs / scales.astype(float)).astype(ml_dtypes.float4_e2m1fn)
    codes = values.view(np.uint8).reshape(x.shape)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8)
    return packed, in_tiles(scales[..., 0]), (values.astype(float) * scales.astype(float)).reshape(x.shape)


def main(target="sm_100a"):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(200, 512)), random.normal(size=(136, 512))
    for name, kernel, quantize in (("MXFP8", mxfp8, to_mxfp8), ("NVFP4", nvfp4, to_nvfp4)):
        (*a, exact_a), (*b, exact_b) = quantize(x), quantize(y)
        program = mlsysc.compile(kernel, target=target)
        np.testing.assert_allclose(program(*a, *b).astype(float), exact_a @ exact_b.T, rtol=2**-8, atol=1e-3)
        print(f"{name} is right for {program.target}, on the {program.last_run.description}")


if __name__ == "__main__":
    main(*sys.argv[1:])
