"""Attention that keeps each row's first maximum is right, also where later scores are far above that."""

import numpy as np
import pytest
from attentiontest import assert_close, operands, reference
from ml_dtypes import bfloat16, float8_e4m3fn

from mlsysc import ops
from mlsysc.ops.attending.forms import Lengths, plain_form

DOCUMENTS = (np.arange(400) // 150).astype(np.int32)


def check(q, k, v, device, schedule="anchor=1", **keywords):
    ours = dict(keywords)
    if mask := keywords.get("mask"):
        ours["mask"] = lambda batch, head, query, key: mask(query, key)
    result, lse = ops.attention(q, k, v, return_lse=True, schedule=schedule, device=device, **ours)
    expected, expected_lse = reference(q, k, v, **keywords)
    size = max(abs(v.astype(float)).max() / 8, 1)
    assert_close((result.astype(float) / size).astype(bfloat16), expected / size)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("jump", [1, 12, 400], ids=["even", "in range", "overflowing"])
@pytest.mark.parametrize(("width", "causal"), [(64, False), (128, True)])
def test_a_late_key_with_large_scores(width, causal, jump, device):
    q, k, v = operands(1, 2, 1, 130, 300, width, bfloat16)
    k[:, :, 200] *= jump
    check(q, k, v, device, causal=causal)


def test_sums_of_huge_values_do_not_overflow(device):
    q, k, v = operands(1, 1, 1, 70, 300, 128, bfloat16)
    k[:, :, 200] *= 12
    check(q, k, (v * 2.0**110).astype(bfloat16), device)


def test_a_first_block_whose_scores_are_minus_infinity(device):
    q, k, v = operands(1, 1, 1, 70, 300, 128, bfloat16)
    q[..., 0], k[:, :, :128, 0], k[:, :, 128:, 0] = 8, -np.inf, -256
    check(q, k, v, device)


@pytest.mark.parametrize(
    "keywords",
    [
        {"mask": lambda query, key: DOCUMENTS[query] == DOCUMENTS[key], "causal": True},
        {"mask": lambda query, key: key > query - 100, "causal": True},
        {"bias": np.arange(400) >= 140, "causal": True, "sinks": np.float32([1.5])},
    ],
    ids=["documents", "window", "padding"],
)
def test_rows_that_see_their_first_key_late_or_never(keywords, device):
    q, k, v = operands(1, 1, 1, 400, 400, 128, bfloat16)
    q[..., 0], k[..., 0] = 8, -256  # Scores so low that only a row's own maximum keeps its weights.
    k[:, :, 350, 0] = 0
    check(q, k, v, device, **keywords)


def test_fp8_multiplies_its_weights_in_bf16(device):
    q, k, v = operands(1, 1, 1, 130, 300, 128, float8_e4m3fn)
    result = ops.attention(q, k, v, True, schedule="anchor=1", device=device)
    assert_close(result, reference(q, k, v, True)[0])


@pytest.mark.gpu
def test_each_failed_tile_of_a_large_grid_is_redone():
    q, k, v = operands(2100, 2, 2, 128, 256, 64, bfloat16)
    k[::7, 1, 200] *= 400
    anchored, plain = (ops.attention(q, k, v, schedule=f"anchor={n}", device="gpu") for n in (1, 0))
    assert_close(anchored, plain.astype(float))


def test_only_long_calls_with_weights_in_bf16_are_anchored():
    def is_anchored(dtype, sizes, **settings):
        return plain_form(dtype, 128, **settings).choose(sizes, "sm_90a", "").anchored

    assert is_anchored("bf16", Lengths())
    assert not is_anchored("bf16", Lengths(4, 512, 512)) and not is_anchored("f16", Lengths())
    assert not is_anchored("bf16", Lengths(), positive_scale=False)
