"""`ops.attention_backward` against float64."""

import functools

import numpy as np
import pytest
from attentiontest import assert_close, draw, operands, reference, reference_gradients
from ml_dtypes import bfloat16, finfo

import mlsysc
from mlsysc import lang, ops
from mlsysc.ops.variants import first_launch

ONE = np.ones(1, np.float32)


def backward(d_out, q, k, v, forward, **keywords):
    """From the reference's own results, so that no forward kernel is compiled."""
    return ops.attention_backward(
        d_out, q, k, v, forward[0].astype(q.dtype), forward[1].astype(np.float32), **keywords
    )


def assert_all_close(actual, expected):
    for one, other in zip(actual, expected, strict=False):
        assert_close(one, other, times=3)


@pytest.mark.parametrize("deterministic", [False, True])
def test_grouped_heads_and_rows_that_see_no_key(device, deterministic):
    (q, k, v), d_out = operands(1, 2, 1, 200, 140, 72, value_width=128), draw((1, 2, 200, 128))
    keywords = {"causal": True, "deterministic": deterministic, "device": device}
    gradients = backward(d_out, q, k, v, reference(q, k, v, True), **keywords)
    assert_all_close(gradients, reference_gradients(d_out, q, k, v, True))
    assert not gradients[0][:, :, :60].any()


def test_sequences_keep_nan_to_themselves(device):
    query_starts, key_starts = np.int32([0, 70, 75, 80]), np.int64([0, 140, 150, 150])
    q, k, v, d_out = draw((90, 1, 32)), *draw((2, 160, 1, 32)), draw((90, 1, 32), seed=1)
    own = [x.swapaxes(0, 1)[None] for x in (d_out[:70], q[:70], k[:140], v[:140])]
    out, lse = np.full(q.shape, np.nan), np.full((90, 1), np.nan)
    out[:70], lse[:70] = (x[0].swapaxes(0, 1) for x in reference(*own[1:], mask=lambda i, j: j > i - 9))
    out[75:], lse[75:] = 0, -np.inf
    q[70:] = d_out[70:] = k[140:] = v[140:] = np.nan
    dq, dk, dv = backward(
        *(d_out, q, k, v, (out, lse)),
        mask=lambda b, h, i, j: j > i - 9,
        query_starts=query_starts,
        key_starts=key_starts,
        deterministic=True,
        device=device,
    )
    expected = reference_gradients(*own, mask=lambda i, j: j > i - 9)
    assert_all_close((dq[:70], dk[:140], dv[:140]), [x[0].swapaxes(0, 1) for x in expected])
    assert not (dq[75:].any() or dk[150:].any() or dv[150:].any())


def test_a_learned_score_a_bias_and_sinks(device):
    """One row has the lowest finite bias throughout. The last query and the last keys are hidden."""

    def score(s, batch, head, query, key):
        return lang.tanh(s * heats[head]) * 2

    (q, k, v), d_out = operands(2, 2, 2, 20, 40, 32), draw((2, 2, 20, 32), seed=5)
    heats, sinks, bias = np.float32([0.5, 1.5]), np.float32([-np.inf, 1]), draw((20, 40), np.float32)
    bias[3], bias[-1], bias[:, 35:] = np.finfo(np.float32).min, -np.inf, -np.inf
    plain = {"score": lambda s, head, *_: np.tanh(s * heats[head]) * 2, "bias": bias, "sinks": sinks}
    forward, (*expected, d_scores) = reference(q, k, v, **plain), reference_gradients(d_out, q, k, v, **plain)
    s = q.astype(float) @ k.swapaxes(-1, -2).astype(float) * 32**-0.5
    expected += [
        d_scores.sum((0, 1)),
        -(np.exp(sinks[:, None] - forward[1].clip(-1e300)) * (forward[0] * d_out).sum(-1)).sum((0, 2)),
    ]
    expected += [(d_scores * 2 * s / np.cosh(s * heats[:, None, None]) ** 2).sum((0, 2, 3))]
    k[:, :, 35:] = v[:, :, 35:] = d_out[:, :, -1] = np.nan
    keywords = {"score": score, "bias": bias, "sinks": sinks, "wrt": [bias, sinks, heats]}
    gradients = backward(d_out, q, k, v, forward, **keywords, device=device)
    assert len(gradients) == 6
    assert_all_close(gradients, expected)


def test_dropout_is_the_same_both_ways(device):
    """With the identity for values, the result is the weights themselves."""
    (q, k, _), d_out = operands(2, 2, 1, 8, 64, 64), draw((2, 2, 8, 64), seed=3)
    q, v = q / 4, np.broadcast_to(np.eye(64, dtype=np.float16), k.shape)
    (out, lse), (other, _) = (
        ops.attention(q, k, v, dropout=0.25, seed=seed, return_lse=True, device=device)
        for seed in (7, 7 + 2**40)
    )
    kept = (out != 0) / 0.75
    assert 0.22 < (out == 0).mean() < 0.28 and 0.33 < ((out == 0) != (other == 0)).mean() < 0.42
    assert len(np.unique(kept.reshape(32, 64), axis=0)) == 32
    assert_close(out, reference(q, k, v, kept=kept)[0])
    gradients = ops.attention_backward(
        d_out, q, k, v, out, lse, dropout=0.25, seed=np.int64([7]), device=device
    )
    assert_all_close(gradients, reference_gradients(d_out, q, k, v, kept=kept))


def test_no_keys_give_zeros():
    q, k, v = operands(1, 1, 1, 3, 0, 64)
    dq, dk, _ = backward(q, q, k, v, reference(q, k, v))
    assert not dq.any() and dk.shape == k.shape
    sinks = np.float32([2])
    keywords = {"sinks": sinks, "wrt": [sinks], "d_lse": np.ones((1, 1, 3), np.float32), "return_lse": True}
    assert backward(q, q, k, v, reference(q, k, v, sinks=sinks), **keywords)[3] == 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dropout": 0.5}, "without a seed"),
        ({"wrt": [np.ones(3)]}, "wrt lists an array"),
        ({"d_lse": np.ones(3, np.float32)}, "d_lse has shape"),
        ({"v_scale": 2.0}, "has no gradient"),
        ({"gradients": [None, np.ones(3, np.float16), None]}, r"gradients\[1\] has shape"),
        ({"bias": ONE, "sinks": ONE, "wrt": [ONE]}, "one array is both bias and sinks"),
    ],
)
def test_mistakes_are_named(keywords, message):
    q, k, v = operands(1, 1, 1, 3, 3, 64)
    with pytest.raises(mlsysc.LaunchError, match=message):
        backward(q, q, k, v, reference(q, k, v), **keywords)


@pytest.mark.parametrize(
    ("width", "heads", "causal", "queries", "keys"), [(56, 2, True, 270, 140), (128, 1, "top_left", 140, 130)]
)
def test_one_pass_adds_each_tile_of_keys_to_dq(device, width, heads, causal, queries, keys):
    """Neither length fills its tiles. Two passes are kept for results that must repeat."""
    (q, k, v), d_out = operands(1, heads, 1, queries, keys, width), draw((1, heads, queries, width), seed=4)
    call = functools.partial(
        backward, d_out, q, k, v, reference(q, k, v, causal), causal=causal, device=device
    )
    assert_all_close(call(), reference_gradients(d_out, q, k, v, causal))
    assert first_launch(call).variant.choice.by_query is None
    assert first_launch(functools.partial(call, deterministic=True)).variant.choice.by_query is not None


@pytest.mark.parametrize("width", [64, 128])
def test_documents_start_anywhere_and_keep_padding_out(device, width):
    (q, k, v), d_out = operands(1, 1, 1, 230, 230, width), draw((1, 1, 230, width))
    documents = np.repeat(np.int32([-1, 0, 1, -1]), [5, 130, 75, 20])
    real = (..., slice(5, 210), slice(None))

    def same(i, j):
        return documents[5:210][i] == documents[5:210][j]

    out, lse = np.zeros(q.shape), np.full(q.shape[:3], -np.inf)
    out[real], lse[..., 5:210] = reference(q[real], k[real], v[real], mask=same)
    expected = reference_gradients(d_out[real], q[real], k[real], v[real], mask=same)
    for array, bad in (q, np.nan), (k, np.inf), (v, np.nan), (d_out, np.nan):
        array[:, :, documents < 0] = bad
    gradients = backward(
        *(d_out, q, k, v, (out, lse)),
        mask=lambda b, h, i, j: (documents[i] == documents[j]) & (documents[i] >= 0),
        device=device,
    )
    assert_all_close([each[real] for each in gradients], expected)
    assert not any(each[:, :, documents < 0].any() for each in gradients)


@pytest.mark.parametrize(("width", "dtype"), [(128, np.float16), (104, bfloat16)])
def test_one_pass_keeps_padded_keys_out_of_dq(device, width, dtype):
    """Keys are padded on both sides, inside the tile that also holds the visible ones."""
    (q, k, v), d_out = operands(1, 2, 1, 110, 150, width, dtype), draw((1, 2, 110, width), dtype)
    is_real, real = (np.arange(150) >= 7) & (np.arange(150) < 140), (..., slice(7, 140), slice(None))
    forward, expected = reference(q, k[real], v[real]), reference_gradients(d_out, q, k[real], v[real])
    k[:, :, :7], v[:, :, :7] = np.nan, np.inf
    k[:, :, 140:] = v[:, :, 140:] = finfo(dtype).max
    call = functools.partial(
        backward, d_out, q, k, v, forward, mask=lambda b, h, i, j: is_real[j], device=device
    )
    dq, dk, dv = call()
    assert first_launch(call).variant.choice.by_query is None
    assert_all_close((dq, dk[real], dv[real]), expected)
    assert not (dk[:, :, ~is_real].any() or dv[:, :, ~is_real].any())


def test_a_visible_nan_key_still_shows_in_one_pass(device):
    (q, k, v), d_out = operands(1, 1, 1, 20, 20, 128), draw((1, 1, 20, 128))
    k[0, 0, 3, 5], is_real = np.nan, np.ones(20, bool)
    gradients = backward(
        d_out, q, k, v, reference(q, k, v), mask=lambda b, h, i, j: is_real[j], device=device
    )
    assert all(np.isnan(each).all() for each in gradients)


@pytest.mark.parametrize("width", [32, 128])
def test_one_pass_under_a_mask_of_positions(device, width):
    (q, k, v), d_out = operands(1, 1, 1, 270, 270, width), draw((1, 1, 270, width))
    near = {"causal": True, "mask": lambda *places: places[-1] > places[-2] - 70}
    call = functools.partial(backward, d_out, q, k, v, reference(q, k, v, **near), **near, device=device)
    assert first_launch(call).variant.choice.by_query is None
    assert_all_close(call(), reference_gradients(d_out, q, k, v, **near))
