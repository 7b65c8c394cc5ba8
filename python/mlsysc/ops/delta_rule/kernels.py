"""The gated delta rule in chunks, so that all but one step of each 64 tokens is a product.

Within a chunk, let c be the running sum of g, and D[i, j] = exp(c[i] - c[j]) for i >= j and 0 otherwise:

    M = (I + strictly_lower(beta * D * K K^T))^-1 diag(beta)        P = scale * D * Q K^T
    U = M (V - exp(c) K S)
    O = scale * exp(c) Q S + P U
    S = exp(c[-1]) S + K^T (exp(c[-1] - c) U)

M and P do not depend on the state, so a first grid computes them for all chunks at once. The second walks
through the chunks. It holds S, U and O transposed, which makes each of them a left operand in registers.
"""

from typing import Any

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.ops.delta_rule import DeltaRuleForm
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER, require_filled
from mlsysc.ops.variants import by_name

CHUNK = 64
LEAST_GATE = -100.0
"""A gate is closed in f32 by then. Anything lower would only swamp the running sum of the others."""


def _inverse(lower: Value) -> Value:
    """Of the identity plus a strictly lower matrix, from the inverses of ever larger diagonal blocks.

    If X inverts two neighbouring blocks and C lies below the first, then X - X C X inverts all of them.
    """
    row, column = lang.arange(CHUNK)[:, None], lang.arange(CHUNK)[None, :]
    inverse = lang.where(row == column, 1.0, lang.where(row ^ column == 1, -lower, 0.0))
    for level in range(1, CHUNK.bit_length() - 1):
        corners = lang.where((row ^ column) >> level == 1, -lower, 0.0).to(lang.f16)
        known = inverse.to(lang.f16)
        inverse = inverse + known @ (corners @ known).to(lang.f16)
    return inverse  # type: ignore[no-any-return]


@lang.kernel
def gated_delta_rule(*arguments: Any, form: DeltaRuleForm, columns: int, schedule: str) -> Any:
    given = by_name(form.arguments, arguments)
    (batch, length, heads, value_width), dtype, scale = given["v"].shape, given["v"].dtype, given["scale"]
    require_filled(given["v"], given["q"], given["k"])
    result = lang.empty(given["v"].shape, dtype)
    q, k, v, out = (x.transpose(0, 2, 1, 3) for x in (given["q"], given["k"], given["v"], result))
    group, width, chunks = heads // q.shape[1], padded(q.shape[3]), lang.cdiv(length, CHUNK)
    mixes, scores = (lang.empty((batch, heads, chunks, CHUNK, CHUNK), dtype) for _ in range(2))
    gates = lang.empty((batch, heads, chunks, 2, CHUNK), lang.f32)
    final = lang.empty((batch, heads, q.shape[3], value_width), lang.f32) if form.with_state else None

    for b, n, h in lang.grid(batch, chunks, heads, prefer=f"{HELPER},{schedule}"):
        place = lang.arange(CHUNK)
        q_tile, k_tile = (x.load((b, h // group, n * CHUNK, 0), (CHUNK, width)) for x in (q, k))
        g, beta = (given[name][b, n * CHUNK + place, h].to(lang.f32) for name in ("g", "beta"))
        g = lang.maximum(g, LEAST_GATE)
        sums = g.cumsum(0)
        decay = lang.where(place[:, None] >= place[None, :], lang.exp(sums[:, None] - sums[None, :]), 0.0)
        scores.store((b, h, n, 0, 0), q_tile @ k_tile.T * decay * scale)
        mixes.store((b, h, n, 0, 0), _inverse(k_tile @ k_tile.T * decay * beta[:, None]) * beta[None, :])
        gates.store((b, h, n, 0, 0), lang.exp(sums))
        gates.store((b, h, n, 1, 0), lang.exp(g.sum() - sums))

    for b, h, j in lang.grid(batch, heads, lang.cdiv(value_width, columns), prefer=schedule):
        state = lang.zeros((columns, width))
        if "initial_state" in given:
            state = given["initial_state"].load((b, h, 0, j * columns), (width, columns)).T.to(lang.f32)
        for n in range(chunks):
            q_tile, k_tile = (x.load((b, h // group, n * CHUNK, 0), (CHUNK, width)) for x in (q, k))
            mix, score = (x.load((b, h, n, 0, 0), (CHUNK, CHUNK)) for x in (mixes, scores))
            since_start, until_end = (gates.load((b, h, n, row, 0), CHUNK)[None, :] for row in (0, 1))
            values, narrow = v.load((b, h, n * CHUNK, j * columns), (CHUNK, columns)).T, state.to(dtype)
            updates = (values - narrow @ k_tile.T * since_start).to(dtype) @ mix.T
            read = narrow @ q_tile.T * (since_start * scale) + updates.to(dtype) @ score.T
            out.store((b, h, n * CHUNK, j * columns), read.to(dtype).T)
            state = state * gates[b, h, n, 0, CHUNK - 1] + (updates * until_end).to(dtype) @ k_tile
        if final is not None:
            final.store((b, h, 0, j * columns), state.T)
    return result if final is None else (result, final)
