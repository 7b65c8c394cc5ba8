"""The tile programs of `linear_cross_entropy`. Each product has the tile that `tile_for` gives."""

import math
from typing import Any

from mlsysc import lang
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import find_target
from mlsysc.lang import Array, Value
from mlsysc.ops.tiles import HELPER, require_filled

Tile = tuple[int, int, int]
LOG2_E = math.log2(math.e)
BOOST = 2.0**14
"""The gradient of a logit is at most 1, and often below f16's normal range. It is stored times this."""
_SIDE = 64
"""Of the tiles that are only streamed."""
_RUN = 1024


def tile_for(target: str, request: str) -> Tile:
    return Schedule.parse(request).tile or (128, 256 if find_target(target).wgmma else 128, 64)


@lang.function
def _product(a: Array, row: Value, b: Array, column: Value, tile: Tile, transposed: str = "") -> Value:
    """A tile of `a @ b`. `transposed` names the factor that is stored the other way round."""
    rows, columns, depth = tile
    total = lang.zeros((rows, columns))
    for at in range(0, a.shape[0 if transposed == "a" else 1], depth):
        left = a.load((at, row), (depth, rows)).T if transposed == "a" else a.load((row, at), (rows, depth))
        if transposed == "b":
            total += left @ b.load((column, at), (columns, depth)).T
        else:
            total += left @ b.load((at, column), (depth, columns))
    return total


def _labels(labels: Array, token: Value, ignored: Value, vocabulary: Any) -> tuple[Value, Value]:
    """Each token's label, or -1 if that is no word; and whether the token counts."""
    label = labels.gather(token).to(lang.i64)
    is_word = (label >= 0) & (label < vocabulary)
    return lang.where(is_word, label, -1).to(lang.i32), (label != ignored) & (token < labels.shape[0])


@lang.kernel
def of_tokens(
    x: Array,
    weight: Array,
    labels: Array,
    ignored: Value,
    losses: Array,
    lse: Array,
    *gradients: Array,
    tile: Tile,
) -> None:
    """Writes `losses` and `lse`, and perhaps two `gradients`: of `x`, and of the transposed logits."""
    require_filled(x, weight, *gradients)
    (tokens, hidden), vocabulary, (rows, columns, _) = x.shape, weight.shape[0], tile
    lang.require(columns % _SIDE == 0, f"the second size of the tile must be a multiple of {_SIDE}")
    parts, schedule = lang.cdiv(vocabulary, columns), str(Schedule(tile=tile))
    peaks, sums = (lang.empty((parts, lang.cdiv(tokens, rows) * rows), lang.f32) for _ in range(2))
    chosen = lang.empty(tokens, lang.f32)
    require_filled(peaks)
    for i, j in lang.grid(lang.cdiv(tokens, rows), parts, prefer=schedule):
        token, word = i * rows + lang.arange(rows), j * columns + lang.arange(columns)[None, :]
        logits = _product(x, i * rows, weight, j * columns, tile, transposed="b")
        logits = lang.where(word < vocabulary, logits, -math.inf)
        label, peak = _labels(labels, token, ignored, vocabulary)[0], logits.max(1)
        chosen.scatter(token, lang.where(word == label[:, None], logits, 0.0).sum(1), label // columns == j)
        weights = lang.exp2((logits - peak[:, None]) * LOG2_E + math.log2(BOOST))
        peaks.store((j, i * rows), peak)
        sums.store((j, i * rows), weights.sum(1))
        if gradients:
            gradients[1].store((j * columns, i * rows), weights.to(x.dtype).T)

    for i in lang.grid(lang.cdiv(tokens, 16), prefer=HELPER):
        token = i * 16 + lang.arange(16)
        peak, total = lang.full(16, -math.inf), lang.zeros(16)
        for at in range(0, parts, _SIDE):
            more = peaks.load((at, i * 16), (_SIDE, 16), fill=-math.inf)
            old, peak = peak, lang.maximum(peak, more.max(0))
            added = sums.load((at, i * 16), (_SIDE, 16)) * lang.exp(more - peak[None, :])
            total = total * lang.exp(old - peak) + added.sum(0)
        label, counts = _labels(labels, token, ignored, vocabulary)
        rest = lang.where(counts & (label < 0), math.nan, lang.log(total * (1 / BOOST)))
        lse[token] = peak + rest
        losses[token] = lang.where(counts, peak - chosen.gather(token, label >= 0) + rest, 0.0)
    if not gradients:
        return

    dx, kept = gradients
    for j, i in lang.grid(lang.cdiv(vocabulary, _SIDE), lang.cdiv(hidden, 2 * _SIDE), prefer=HELPER):
        token, corner = i * 2 * _SIDE + lang.arange(2 * _SIDE), (j * _SIDE, i * 2 * _SIDE)
        label, counts = _labels(labels, token, ignored, vocabulary)
        share = lang.exp(peaks[j * _SIDE // columns, token] - lse[token])
        is_label = j * _SIDE + lang.arange(_SIDE)[:, None] == label[None, :]
        gradient = kept.load(corner, (_SIDE, 2 * _SIDE)) * share[None, :] - lang.where(is_label, BOOST, 0.0)
        kept.store(corner, lang.where(counts[None, :], gradient, 0.0))

    for i, j in lang.grid(lang.cdiv(tokens, rows), lang.cdiv(hidden, columns), prefer=schedule):
        total = _product(kept, i * rows, weight, j * columns, tile, transposed="a")
        dx.store((i * rows, j * columns), total * (1 / BOOST))


@lang.kernel
def reduce(losses: Array, labels: Array, ignored: Value, is_mean: Value, *, tile: Tile) -> Any:
    (tokens,), loss, scales = losses.shape, lang.empty((), lang.f32), lang.empty(losses.shape, lang.f32)
    for _ in lang.grid(1, prefer=HELPER):
        totals, counts = lang.zeros(_RUN), lang.zeros(_RUN, lang.i32)
        for at in range(0, tokens, _RUN):
            token = at + lang.arange(_RUN)
            totals += losses[token]
            counts += _labels(labels, token, ignored, 0)[1].to(lang.i32)
        count = lang.where(is_mean != 0, counts.sum(), 1).to(lang.f32)
        loss.store((), totals.sum() / count)
        for at in range(0, tokens, _RUN):
            scales[at + lang.arange(_RUN)] = 1 / count
    return loss, scales


@lang.kernel
def rescale(scales: Array, labels: Array, ignored: Value, dx: Array, *, tile: Tile) -> Any:
    """Scales the rows of `dx`. Gives the scales over the largest, which 16 bits can hold, and the largest."""
    (tokens, hidden), shares, factor = dx.shape, lang.empty(scales.shape, lang.f32), lang.empty(1, lang.f32)

    def scales_at(token: Value) -> Any:
        return lang.where(_labels(labels, token, ignored, 0)[1], scales[token], 0.0)

    for _ in lang.grid(1, prefer=HELPER):
        sizes = lang.zeros(_RUN)
        for at in range(0, tokens, _RUN):
            sizes = lang.maximum(sizes, abs(scales_at(at + lang.arange(_RUN))))
        factor[0] = largest = sizes.max()
        for at in range(0, tokens, _RUN):
            token = at + lang.arange(_RUN)
            shares[token] = lang.where(largest == 0, 0.0, scales_at(token) / largest)
    for i, j in lang.grid(lang.cdiv(tokens, _SIDE), lang.cdiv(hidden, _SIDE), prefer=HELPER):
        corner = i * _SIDE, j * _SIDE
        dx.store(corner, dx.load(corner, (_SIDE, _SIDE)) * scales_at(i * _SIDE + lang.arange(_SIDE))[:, None])
    return shares, factor


@lang.kernel
def of_vocabulary(
    x: Array,
    weight: Array,
    labels: Array,
    first: Value,
    lse: Array,
    shares: Array,
    factor: Array,
    kept: Array,
    *,
    tile: Tile,
) -> None:
    """Replaces `kept` by the gradient of these rows of the weight, which start at the word `first`."""
    require_filled(x, weight, kept)
    (tokens, hidden), words, (rows, columns, _) = x.shape, weight.shape[0], tile
    schedule, known = str(Schedule(tile=tile)), lang.minimum(tokens, hidden)
    # The rows are aligned for TMA, whatever the number of tokens.
    gradients = lang.empty((words, lang.cdiv(tokens, _SIDE) * _SIDE), x.dtype)
    require_filled(gradients)
    for i, j in lang.grid(lang.cdiv(words, _SIDE), lang.cdiv(known, 2 * _SIDE), prefer=HELPER):
        corner, token = (i * _SIDE, j * 2 * _SIDE), j * 2 * _SIDE + lang.arange(2 * _SIDE)
        gradients.store(corner, kept.load(corner, (_SIDE, 2 * _SIDE)) * shares[token][None, :])

    others = lang.where(tokens > hidden, gradients.shape[1] - hidden, 0)
    for i, j in lang.grid(lang.cdiv(words, rows), lang.cdiv(others, columns), prefer=schedule):
        logits = _product(weight, i * rows, x, hidden + j * columns, tile, transposed="b")
        token = hidden + j * columns + lang.arange(columns)
        word, share = (first + i * rows + lang.arange(rows)).to(lang.i32), (shares[token] * BOOST)[None, :]
        is_label = word[:, None] == labels[token].to(lang.i32)[None, :]
        gradient = lang.exp(logits - lse[token][None, :]) - lang.where(is_label, 1.0, 0.0)
        gradients.store((i * rows, hidden + j * columns), gradient * share)

    for i, j in lang.grid(lang.cdiv(words, rows), lang.cdiv(hidden, columns), prefer=schedule):
        total = _product(gradients, i * rows, x, j * columns, tile)
        kept.store((i * rows, j * columns), total * (factor[0] * (1 / BOOST)))
