"""Attention and its gradients in float64, for the tests of this folder."""

import numpy as np
from ml_dtypes import bfloat16


def draw(shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def operands(batch, heads, kv_heads, queries, keys, width, dtype=np.float16, value_width=None):
    shapes = [
        (batch, heads, queries, width),
        *((batch, kv_heads, keys, n) for n in (width, value_width or width)),
    ]
    return [draw(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def _widened(q, k, v):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    return q, *(np.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))


def _softmax(q, k, causal=False, scale=None, score=None, mask=None, bias=0.0, sinks=None):
    """The weights, their log-sums, and the scores that `score` was given with their positions."""
    given = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    _, head, query, key = np.ogrid[tuple(slice(n) for n in given.shape)]
    query = query + (k.shape[2] - q.shape[2] if causal is True else 0)
    s, bias = given if score is None else score(given, head, query, key), np.asarray(bias)
    s = s + (np.where(bias, 0, -np.inf) if bias.dtype == bool else bias.astype(np.float64))
    s = np.where((key <= query if causal else True) & (mask(query, key) if mask else True), s, -np.inf)
    sinks = np.array([-np.inf] if sinks is None else sinks, np.float64)[:, None, None]
    peak = np.maximum(s.max(-1, keepdims=True, initial=-1e300), sinks)
    weights = np.exp(s - peak)
    total = weights.sum(-1, keepdims=True) + np.exp(sinks - peak)
    with np.errstate(divide="ignore"):
        return (
            weights / np.where(total == 0, 1, total),
            (peak + np.log(total))[..., 0],
            (given, head, query, key),
        )


def reference(q, k, v, causal=False, kept=1.0, **keywords):
    """The result and the log-sums. `kept` multiplies the weights, as dropout does."""
    q, k, v = _widened(q, k, v)
    weights, lse, _ = _softmax(q, k, causal, **keywords)
    return weights * kept @ v, lse


def reference_gradients(d_out, q, k, v, causal=False, kept=1.0, **keywords):
    """Of q, k and v, and of the scores after `score` and the bias."""
    kv_heads, d_out, (q, k, v) = k.shape[1], d_out.astype(np.float64), _widened(q, k, v)
    weights, _, (given, *places) = _softmax(q, k, causal, **keywords)
    d_weights = d_out @ v.swapaxes(-1, -2) * kept
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    d_products = d_scores * (keywords.get("scale") or q.shape[-1] ** -0.5)
    if score := keywords.get("score"):
        d_products = d_products * (score(given + 1e-6, *places) - score(given - 1e-6, *places)) / 2e-6
    by_key = d_products.swapaxes(-1, -2) @ q, (weights * kept).swapaxes(-1, -2) @ d_out
    return d_products @ k, *(x.reshape(len(x), kv_heads, -1, *x.shape[2:]).sum(2) for x in by_key), d_scores


def assert_close(actual, expected, times=1):
    tolerance = times * (2e-2 if actual.dtype == bfloat16 else 3e-3)
    np.testing.assert_allclose(
        actual.astype(np.float64), expected, rtol=tolerance, atol=tolerance, equal_nan=False
    )
