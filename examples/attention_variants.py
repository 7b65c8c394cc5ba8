"""Score and mask functions for `mlsysc.ops.attention`."""

from mlsysc import lang


def sliding_window(size):
    """A mask: each query sees itself and the `size - 1` keys before it. Blocks outside are skipped."""
    return lambda batch, head, query, key: (key <= query) & (key > query - size)


def soft_cap(limit):
    """A score: squeezes the scores into (-limit, limit)."""
    return lambda s, batch, head, query, key: lang.tanh(s * (1 / limit), approximate=True) * limit


def alibi(heads):
    """A score: takes off a penalty that grows with the distance, at another rate for each head."""

    def score(s, batch, head, query, key):
        slope = lang.exp2((head + 1).to(lang.f32) * (-8 / heads))
        return s + slope * (key.to(lang.f32) - query.to(lang.f32))

    return score


def same_document(documents):
    """A mask: a query sees the keys of its own document. `documents` is an array with each token's number."""
    return lambda batch, head, query, key: documents[query] == documents[key]
