"""Biases, arrays in masks, sinks, dropout, fp8 and few queries, against float64."""

import functools

import numpy as np
import pytest
from attentiontest import assert_close, draw, operands, reference, reference_gradients
from ml_dtypes import bfloat16, float8_e4m3fn

from mlsysc import ops


def test_one_query_against_a_padded_cache(device):
    """The keys are split, and the padding on either side holds NaN."""
    (q, k, v), sinks = operands(2, 4, 2, 1, 300, 72, value_width=40), np.float32([0, 5, -np.inf, 1])
    visible = (np.arange(300) >= np.array([[7], [300]])) & (np.arange(300) < 290)
    expected = reference(q, k, v, bias=visible[:, None, None], sinks=sinks)
    k.swapaxes(1, 2)[~visible] = v.swapaxes(1, 2)[~visible] = np.nan
    result, lse = ops.attention(
        q, k, v, bias=visible[:, None, None], sinks=sinks, return_lse=True, device=device
    )
    assert_close(result, expected[0])
    np.testing.assert_allclose(lse, expected[1], atol=1e-3)


def test_split_keys_that_all_have_the_lowest_bias_weigh_alike(device):
    """The splits differ in length, which their log-sums cannot show."""
    (q, k, v), bias = operands(2, 1, 1, 1, 131, 32), draw((2, 1, 1, 131), np.float32)
    bias[0] = np.finfo(np.float32).min
    assert_close(ops.attention(q, k, v, bias=bias, device=device), reference(q, k, v, bias=bias)[0])


def test_a_mask_follows_its_arrays_without_compiling(device):
    def same_document(batch, head, query, key):
        return documents[batch][query] == documents[batch, key]

    def sloped(s, batch, head, query, key):
        return s - slopes[head] * abs(query - key)

    (q, k, v), programs = operands(1, 2, 2, 80, 300, 32), set()
    for ends, slopes in (([40, 140], np.float32([0.1, 0])), ([3, 130], np.float32([0, 0.5]))):
        documents = np.searchsorted(ends, np.arange(300), "right")[None]
        expected = reference(
            *(q, k, v),
            score=lambda s, head, i, j, slopes=slopes: s - slopes[head] * abs(i - j),
            mask=lambda i, j, own=documents[0]: own[i] == own[j],
        )
        unseen = np.where(documents[..., None] == 2, np.nan, v)
        call = functools.partial(ops.attention, q, k, unseen, score=sloped, mask=same_document, device=device)
        assert_close(call(), expected[0])
        programs.add(ops.variants.first_launch(call)[0])
    assert len(programs) == 1


def test_fp8(device):
    q, k, v = operands(1, 2, 2, 70, 200, 64, float8_e4m3fn)
    scales = {"q_scale": 0.5, "k_scale": np.float32([[1, 3]]), "v_scale": np.float32([2])}
    result = ops.attention(q, k, v, True, **scales, schedule="ping_pong=1", device=device).astype(float)
    expected = reference(q, k.astype(float) * [[[0.5]], [[1.5]]], 2 * v.astype(float), True)[0]
    assert np.linalg.norm(result - expected) < 0.03 * np.linalg.norm(expected)


def test_several_tokens_in_a_window_of_an_fp8_cache(device):
    lengths, window = np.int32([2, 70, 600]), 300
    table = np.random.default_rng(0).permutation(120).reshape(3, 40)
    q, (k, v) = draw((3, 3, 6, 80)), draw((2, 120, 16, 2, 80), float8_e4m3fn)
    whole = [cache[table].reshape(3, -1, 2, 80).astype(float) for cache in (k, v)]
    is_unseen = (np.arange(640) >= lengths[:, None]) | (np.arange(640) < lengths[:, None] - 2 - window)
    k[table[np.nonzero(is_unseen)[0], np.nonzero(is_unseen)[1] // 16], np.nonzero(is_unseen)[1] % 16] = np.nan
    v[np.isnan(k)] = np.nan
    scales = {"k_scale": 0.5, "v_scale": np.float32([1, 2])}
    result = ops.paged_attention(q, k, v, table, lengths, window=window, **scales, device=device)
    for n, length in enumerate(lengths):
        arrays = q[n], whole[0][n, :length] / 2, whole[1][n, :length] * [[1], [2]]
        expected = reference(
            *(x.swapaxes(0, 1)[None] for x in arrays), True, mask=lambda i, j: j > i - window
        )
        assert_close(result[n], expected[0][0].swapaxes(0, 1))


@pytest.mark.parametrize("size", [0, 2.0**-60, 1, 2.0**60])
def test_bf16_queries_of_any_size_against_an_fp8_cache(size, device):
    """They are multiplied as f16, whose range is far smaller. Every other head is a thousand times less."""
    q = (draw((1, 4, 64), np.float32) * size * np.float32([[1], [1e-3], [1], [1e-3]])).astype(bfloat16)
    k, v = draw((2, 3, 64, 1, 64), float8_e4m3fn)
    scale = 1 / (8 * (size or 1))
    result = ops.paged_attention(q, k, v, np.int32([[0, 1, 2]]), np.int32([150]), scale=scale, device=device)
    keys, values = (cache.reshape(1, 1, -1, 64)[:, :, :150] for cache in (k, v))
    assert_close(result, reference(q[:, :, None], keys, values, scale=scale)[0][:, :, 0])


def test_latent_attention(device):
    lengths, table = np.int32([70, 1]), np.int32([[2, 0], [1, -1]])
    q, cache = draw((2, 2, 16, 576)), draw((3, 64, 576))
    cache[0, 6:] = cache[1, 1:] = np.nan
    result, lse = ops.latent_attention(q, cache, table, lengths, return_lse=True, device=device)
    for n, length in enumerate(lengths):
        keys = cache[table[n]].reshape(1, 1, -1, 576)[:, :, :length]
        expected = reference(q[n].swapaxes(0, 1)[None], keys, keys[..., :512], True)
        assert_close(result[n], expected[0][0].swapaxes(0, 1))
        np.testing.assert_allclose(lse[n], expected[1][0].T, atol=1e-3)


def test_padding_on_both_sides_of_a_float_bias_in_long_lists(device, monkeypatch):
    """With two entries to a list, each stands for two blocks. The padding is no multiple of 16 bytes."""
    monkeypatch.setattr("mlsysc.ops.attending.survey.MOST_ENTRIES", 2)
    (q, k, v), bias, d_out = operands(1, 1, 1, 70, 248, 24), draw((70, 248)), draw((1, 1, 70, 24), seed=9)
    bias[:, :15] = bias[:, 241:] = -np.inf
    expected, gradients = reference(q, k, v, bias=bias)[0], reference_gradients(d_out, q, k, v, bias=bias)
    k[:, :, :15] = v[:, :, :15] = k[:, :, 241:] = v[:, :, 241:] = np.nan
    out, lse = ops.attention(q, k, v, bias=bias, return_lse=True, device=device)
    assert_close(out, expected)
    found = ops.attention_backward(d_out, q, k, v, out, lse, bias=bias, device=device)
    for actual, wanted in zip(found, gradients, strict=False):
        assert_close(actual, wanted, times=3)
