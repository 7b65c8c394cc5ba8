"""Readers of quantised checkpoints against each format's definition, and products against float64."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn

import mlsysc
from mlsysc import ops
from mlsysc.ops import QuantizedWeight

random = np.random.default_rng(0)


def words(fields, bits=4):
    """Along the last axis, lowest bits first."""
    each = 32 // bits
    padded = np.pad(fields, [(0, 0)] * (fields.ndim - 1) + [(0, -fields.shape[-1] % each)])
    shifted = padded.reshape(*fields.shape[:-1], -1, each).astype(np.uint32) << np.arange(0, 32, bits)
    return shifted.sum(-1).astype(np.uint32).view(np.int32)


def drawn(n, k, groups, bits=4):
    """Codes [N, K], zero points and scales [N, G], and the values that they stand for."""
    codes, zeros = random.integers(0, 2**bits, (n, k)), random.integers(1, 2**bits, (n, groups.max() + 1))
    scales = (random.uniform(0.5, 2, zeros.shape) / 2**bits).astype(np.float16)
    return codes, zeros, scales, (codes - zeros[:, groups]) * scales[:, groups].astype(float)


def gptq(n, k, groups, bits=4, version=1):
    codes, zeros, scales, values = drawn(n, k, groups, bits)
    tensors = words(codes, bits).T, words(zeros.T - (version == 1), bits), scales.T, groups.astype(np.int32)
    return QuantizedWeight.from_gptq(*tensors, version=version), values


def mxfp4(*rows, k):
    codes, exponents = (
        random.integers(0, 16, (*rows, k), np.uint8),
        random.integers(120, 128, (*rows, k // 32)),
    )
    blocks = (codes[..., ::2] | codes[..., 1::2] << 4).reshape(*rows, -1, 16)
    values = codes.view(float4_e2m1fn).astype(float) * np.repeat(2.0 ** (exponents - 127), 32, -1)
    return QuantizedWeight.from_mxfp4(blocks, exponents.astype(np.uint8)), values


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    "groups",
    [np.arange(320) // 128, random.permutation(320) // 32, random.integers(0, 5, 320), np.zeros(320, int)],
    ids=["plain", "activation order", "uneven", "one"],
)
def test_gptq(groups, bits, version):
    weight, values = gptq(24, 320, groups, bits, version)
    assert (weight.shape, weight.format) == ((24, 320), f"int{bits}")
    np.testing.assert_array_equal(weight.dequantize(), values)


def test_awq():
    codes, zeros, scales, values = drawn(24, 192, np.arange(192) // 64)
    outputs = (np.arange(0, 24, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    weight = QuantizedWeight.from_awq(words(codes[outputs].T), words(zeros[outputs].T), scales.T)
    np.testing.assert_array_equal(weight.dequantize(), values)


@pytest.mark.parametrize("bits", [4, 8])
def test_compressed_tensors(bits):
    codes, zeros, scales, values = drawn(13, 100, np.arange(100) // 50, bits)
    read, packed = QuantizedWeight.from_compressed_tensors, words(codes, bits)
    weight = read(packed, scales, np.array([13, 100]), words(zeros.T, bits).T)
    np.testing.assert_array_equal(weight.dequantize(), values)
    signed = (zeros - 2 ** (bits - 1)).astype(np.int8)
    np.testing.assert_array_equal(read(packed, scales, (13, 100), signed).dequantize(), values)
    by_tensor = read(packed, scales[0, :1], (13, 100), signed[0, :1])
    np.testing.assert_array_equal(by_tensor.dequantize(), (codes - zeros[0, 0]) * float(scales[0, 0]))
    symmetric = (codes - 2 ** (bits - 1)) * scales[:, :1].astype(float)
    np.testing.assert_array_equal(read(packed, scales[:, :1], (13, 100)).dequantize(), symmetric)


def test_mxfp4():
    weight, values = mxfp4(2, 5, k=96)
    np.testing.assert_array_equal(weight.dequantize(), values)
    np.testing.assert_array_equal(QuantizedWeight.quantize(values, "mxfp4").dequantize(), values)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
@pytest.mark.parametrize(("bits", "group", "symmetric"), [(4, 128, True), (4, 32, False), (8, None, True)])
def test_rounding_errs_by_half_a_step(dtype, bits, group, symmetric):
    w = random.standard_normal((3, 20, 200)).astype(dtype)
    w[0, 0] = 0
    error = QuantizedWeight.quantize(w, bits, group, symmetric).dequantize() - w.astype(float)
    assert (abs(error) <= 1.01 * abs(w.astype(float)).max(-1, keepdims=True) / (2**bits - 2)).all()


def test_saved_weights_carry_a_version():
    saved = dict(np.load(Path(__file__).parent / "fixtures" / "quantized_version1.npz"))
    values, weight = saved.pop("values"), QuantizedWeight.from_state_dict(saved)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(weight)).dequantize(), values)
    for name, array, message in [
        ("header", saved["header"] + np.int32([1, 0, 0, 0]), "version 2"),
        ("words", saved["words"][:, :, 1:], "words has shape"),
        ("order", saved["order"] * 0, "order is damaged"),
    ]:
        with pytest.raises(mlsysc.LaunchError, match=message):
            QuantizedWeight.from_state_dict(saved | {name: array})


def assert_close(actual, expected):
    tolerance = 2e-2 if actual.dtype == bfloat16 else 3e-3
    np.testing.assert_allclose(
        actual.astype(float), expected, atol=tolerance * expected.std() * 2, rtol=tolerance
    )


def normal(*shape, dtype=np.float16):
    return random.standard_normal(shape).astype(dtype)


def test_reordered_inputs_with_zero_points_and_an_epilogue(device):
    weight, values = gptq(136, 320, random.permutation(320) // 32)
    x, bias, residual = normal(2, 3, 320, dtype=bfloat16), normal(136), normal(2, 3, 136, dtype=bfloat16)
    expected = np.maximum(x.astype(float) @ values.T + bias, 0) + residual.astype(float)
    settings = {"bias": bias, "activation": "relu", "residual": residual, "schedule": "split_k=2"}
    assert ops.quantized_matmul(x, weight, out=residual, device=device, **settings) is residual
    assert_close(residual, expected)


def test_int8_with_a_gate(device):
    x = normal(40, 200, dtype=bfloat16)
    weight, gate = (QuantizedWeight.quantize(normal(24, 200) / 8, 8) for _ in "ab")
    plain, gated = (x.astype(float) @ each.dequantize().T for each in (weight, gate))
    result = ops.quantized_matmul(x, weight, gate=gate, activation="silu", device=device)
    assert_close(result, plain * gated / (1 + np.exp(-gated)))


@pytest.mark.parametrize(("most", "kept_as"), [(128, np.uint8), (129, np.int8), (252, np.int8)])
def test_mxfp4_is_exact_at_any_exponent(device, most, kept_as):
    exponents = np.linspace(0, most, 16).astype(np.uint8)[:, None]
    weight = QuantizedWeight.from_mxfp4(np.tile(np.arange(16, dtype=np.uint8) * 17, (16, 1, 1)), exponents)
    assert weight.scales.dtype == kept_as
    codes = np.repeat([0, 0.5, 1, 1.5, 2, 3, 4, 6], 2)
    values = np.concatenate([codes, -codes]) * 2.0 ** (exponents - 127.0)
    np.testing.assert_array_equal(weight.dequantize(), values)
    result = ops.quantized_matmul(np.eye(32, dtype=bfloat16), weight, dtype="f32", device=device)
    np.testing.assert_array_equal(result.T[1:], values[1:])  # The tensor cores may flush the subnormal row.


def test_experts_in_mxfp4(device):
    (weight, values), x, bias = mxfp4(3, 32, k=160), normal(25, 160, dtype=bfloat16), normal(3, 32)
    result, offsets = np.zeros((25, 32), bfloat16), np.int32([3, 3, 22])
    ops.quantized_matmul(x, weight, offsets, bias=bias, residual=result, out=result, device=device)
    experts = np.repeat([0, 2], [3, 19])
    assert_close(result[:22], np.einsum("mk,mnk->mn", x[:22].astype(float), values[experts]) + bias[experts])
    assert not result[22:].any()


WORDS, HALVES = np.zeros((16, 8), np.int32), np.ones((2, 8), np.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantizedWeight.from_gptq(WORDS, WORDS[:2, :1], HALVES[:, :4]), "scales has shape"),
        (lambda: QuantizedWeight.from_gptq(WORDS, WORDS[:3, :1], HALVES), "qzeros has shape"),
        (lambda: QuantizedWeight.from_gptq(WORDS, WORDS[:2, :3], HALVES), "qzeros has 3 words"),
        (lambda: QuantizedWeight.from_gptq(WORDS, WORDS[:2, :1], HALVES, WORDS.ravel() + 2), "g_idx runs"),
        (lambda: QuantizedWeight.from_gptq(WORDS, WORDS[:2, :1], HALVES, version=3), "version is 3"),
        (lambda: QuantizedWeight.from_awq(HALVES, WORDS, HALVES), "qweight has elements of type float16"),
        (lambda: QuantizedWeight.from_compressed_tensors(WORDS, HALVES, (16, 64)), "scale has shape"),
        (lambda: QuantizedWeight.from_mxfp4(np.zeros((2, 2, 8), "u1"), np.zeros((2, 2), "u1")), "blocks has"),
        (lambda: QuantizedWeight.quantize(HALVES * np.inf), "NaN or infinity"),
        (lambda: QuantizedWeight.quantize(HALVES, bits=3), "bits is 3"),
        (lambda: ops.quantized_matmul(HALVES, HALVES), "weight must be a QuantizedWeight"),
        (lambda: ops.quantized_matmul(HALVES.T, QuantizedWeight.quantize(HALVES)), r"must be \[..., 8\]"),
        (lambda: ops.quantized_matmul(HALVES, QuantizedWeight.quantize(HALVES[None])), "offsets is missing"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(mlsysc.LaunchError, match=message):
        call()
