"""The gated delta rule, a chunk of tokens at a time. For each token, with a state S:

S = exp(g) S;  S += beta k^T (v - k S);  out = q S
"""

from mlsysc import lang
from mlsysc.lang import array, f16, f32

TOKENS, GATES = array(f16, "heads", "length", "dim"), array(f32, "heads", "length")


def product(a, b):
    return a.to(f16) @ b.to(f16)


def inverse(lower, i, j):
    """Of the identity plus a strictly lower triangle. Each step joins pairs of diagonal blocks."""
    result = (i == j) - lang.where(i ^ j == 1, lower, 0)
    for level in range(1, lower.shape[0].bit_length() - 1):
        result -= product(product(result, lang.where((i ^ j) >> level == 1, lower, 0)), result)
    return result


@lang.kernel
def delta_rule(q: TOKENS, k: TOKENS, v: TOKENS, g: GATES, beta: GATES, *, chunk=64, dim=64):
    lang.require(q.shape[2] <= dim, f"a head may have at most {dim} dimensions")
    out = lang.empty(v.shape, f16)
    for head in lang.grid(q.shape[0]):
        i, j, state = lang.arange(chunk)[:, None], lang.arange(chunk)[None, :], lang.zeros((dim, dim))
        for at in range(0, q.shape[1], chunk):
            queries, keys, values = (x.load((head, at, 0), (chunk, dim)) for x in (q, k, v))
            gate, rate = g.load((head, at), chunk).cumsum(), beta.load((head, at), chunk)[:, None]
            decay = lang.where(i >= j, lang.exp(gate[:, None] - gate[None, :]), 0)
            since_start, until_end = lang.exp(gate)[:, None], lang.exp(gate[-1] - gate)[:, None]
            solver = inverse(lang.where(i > j, rate * decay * (keys @ keys.T), 0), i, j)
            updates = product(solver, rate * (values - since_start * product(keys, state)))
            inside = product(decay * (queries @ keys.T), updates)
            out.store((head, at, 0), since_start * product(queries, state) + inside)
            state = lang.exp(gate[-1]) * state + product(keys.T, until_end * updates)
    return out
