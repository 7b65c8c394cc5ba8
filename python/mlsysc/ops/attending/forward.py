"""Attention as a tile program. It says what is computed; the general passes decide how."""

import functools
import math
from dataclasses import replace
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending import softmax_state as softmax
from mlsysc.ops.attending.blocks import AllBlocks
from mlsysc.ops.attending.forms import LEAST_SCALE, AttentionForm, AttentionTiling
from mlsysc.ops.attending.repairs import Repairs
from mlsysc.ops.attending.results import Results, count_splits, with_sinks
from mlsysc.ops.attending.scores import Queries
from mlsysc.ops.attending.sequences import batched, by_head
from mlsysc.ops.attending.walks import QueryWalk
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER, Index, require_filled, times
from mlsysc.ops.variants import by_name

LEAST_KEYS = 128
"""Fewer keys than this are not worth a work item of their own."""
FP8_BOOST = 8
"""Weights are 2^8 times larger when they are rounded to fp8, whose least value is only 2^-9."""
_COPIED_KEYS = 128


def scale_at(given: dict[str, Any], name: str, batch: Index, head: Index) -> Any:
    """A number, or an array that broadcasts to [batch, heads]; 1 if there is none."""
    scale = given.get(name, 1)
    if not isinstance(scale, Array):
        return scale
    places = (batch, head)[2 - len(scale.shape) :]
    return scale.load([lang.minimum(at, size - 1) for at, size in zip(places, scale.shape, strict=True)])


def _interleaved(tile: Value, axis: int) -> Value:
    """Each 16 keys in the order 0, 1, 8, 9, 2, 3, 10, 11 and so on.

    A lane holds two neighbours of a product, but four of an fp8 operand. In this order they are the same.
    """
    digits = tile.reshape(*tile.shape[:axis], -1, 2, 4, 2, *tile.shape[axis + 1 :])
    order = *range(axis + 1), axis + 2, axis + 1, *range(axis + 3, len(digits.shape))
    return digits.transpose(*order).reshape(*tile.shape)


@lang.function
def _keys_last(v: Array) -> Array:
    """wgmma reads fp8 only along the axis that it sums. This copy is linear in the keys."""
    (batch, heads, keys, width), step = v.shape, _COPIED_KEYS
    copy = lang.empty((batch, heads, padded(width), lang.cdiv(keys, step) * step), v.dtype)
    require_filled(copy)
    for b, h, i in lang.grid(batch, heads, lang.cdiv(keys, step), prefer=HELPER):
        copy.store((b, h, 0, i * step), _interleaved(v.load((b, h, i * step, 0), (step, padded(width))), 0).T)
    return copy


@lang.function
def _widened(v: Array) -> Array:
    """A copy in bf16, so that no tile of queries has to convert the values again."""
    (batch, heads, keys, width), step = v.shape, _COPIED_KEYS
    copy = lang.empty(v.shape, lang.bf16)
    require_filled(copy)
    for b, h, i in lang.grid(batch, heads, lang.cdiv(keys, step), prefer=HELPER):
        copy.store((b, h, i * step, 0), v.load((b, h, i * step, 0), (step, padded(width))))
    return copy


@lang.function
def _attend(
    walk: QueryWalk,
    tiling: AttentionTiling,
    queries: Queries,
    blocks: AllBlocks,
    q: Value,
    k: Array,
    v: Array,
    head: Value,
) -> tuple[Value, Value, Value | None, Value | None]:
    """For a tile of queries, against one head of the keys: results, log-sums, their excess, and failures."""
    form, given, step, keys = walk.form, walk.given, walk.step, queries.at.keys
    width, boost = padded(form.value_width), FP8_BOOST * tiling.fp8_weights
    scale = given["scale"]
    if "q_scale" in given or "k_scale" in given:
        scale = math.prod(
            (scale_at(given, name, queries.at.batch, head) for name in ("q_scale", "k_scale")), start=scale
        )
        if not form.is_prescaled:
            scale = lang.where(scale < 0, math.nan, lang.maximum(scale, LEAST_SCALE))
    exponent = softmax.LOG2_E if form.is_prescaled else scale * softmax.LOG2_E
    state, cursor = softmax.start(q.shape[0], width), blocks.cursor
    may_be_first = lang.full((), True, lang.i1) if form.hides else None
    for number in range(blocks.low, blocks.high):
        block, cursor = blocks.take(number, cursor)
        tile = walk.scores(queries, block.first)
        scores = q @ k.load(keys.corner(head, block.first), (step, q.shape[1])).to(q.dtype).T
        if form.is_prescaled:
            scores = tile.biased(tile.scored(scores * scale)[0])
        (scores,) = tile.hidden([scores], -math.inf, block.is_whole, block.end)
        if tiling.anchored:  # Without a mask, a row that sees any key sees the first.
            is_open = may_be_first if form.hides else number == blocks.low
            weights, (peak, weight, total) = softmax.weigh_anchored(state, scores, exponent, is_open)
            if block.is_whole is not None:
                may_be_first &= ~block.is_whole
        else:
            weights, (peak, weight, total) = softmax.weigh(
                state, scores, exponent, tiling.lazy and not boost, boost
            )
        if form.drops:
            weights = lang.where(tile.kept(), weights, 0.0)
        if tiling.fp8_weights:
            total += (
                _interleaved(weights, 1).to(lang.f8e4m3)
                @ v.load((keys.entry, head, 0, block.first), (width, step)).T
            )
        else:
            # Rounded before the wait for the values, the weights take half the registers during it.
            weights = weights.to(form.wide_dtype)
            values = keys.load_visible(v, head, block, (step, width)).to(form.wide_dtype)
            if form.hides and not tiling.surveys:
                # No list keeps the loop away from padding, where a weight of zero would let NaN through.
                is_seen = tile.visible(query_end=queries.at.queries.length).broadcast_to(tile.shape).any(0)
                values = lang.where(is_seen[:, None], values, 0)
            total += weights @ values
        state = peak, weight, total
    factor = times(scale_at(given, "v_scale", queries.at.batch, head), given.get("kept_scale", 1))
    sums = softmax.log_sum(state, exponent)
    excess = softmax.excess(state, sums) if form.may_be_huge and tiling.items else None
    failed = softmax.has_failed(state) if tiling.anchored else None
    sums = sums - boost * math.log(2) if boost else sums
    return times(softmax.average(state), factor), sums, excess, failed


@lang.kernel
def attention(*arguments: Any, form: AttentionForm, tiling: AttentionTiling) -> Any:
    """The heads of a group share a tile, and so their keys, where the group divides its rows."""
    given, rows, packed = by_name(form.arguments, arguments), tiling.rows, tiling.packed
    out = lang.empty((*given["q"].shape[:-1], form.value_width), form.result)
    lse = lang.empty(out.shape[:-1], lang.f32) if form.with_lse else None
    require_filled(given["q"], given["k"], given["v"])
    lang.require(
        out.shape[1] == given["k"].shape[1] * form.group, f"q needs {form.group} heads for each of k"
    )
    members = packed if packed > 1 else None
    q = by_head(batched(given["q"], form.ragged), form.ragged, members)
    k, v = (by_head(batched(given[name], form.ragged), form.ragged) for name in "kv")
    if tiling.fp8_weights:
        v = _keys_last(v)
    elif tiling.anchored and v.dtype != lang.bf16:
        v = _widened(v)
    walk, splits = QueryWalk(form, given, q, rows, tiling.step, packed, tiling.surveys), None
    if tiling.items:
        splits = count_splits(tiling.items, math.prod(walk.extents), given["keys"], LEAST_KEYS)
    whole = batched(out, form.ragged), lse and batched(lse, form.ragged)
    results = Results(*whole, splits, form.ragged, members, with_excess=form.may_be_huge)
    shape = (rows // packed, packed) if packed > 1 else (rows,)
    extents = (splits, *walk.extents) if tiling.items else walk.extents
    repairs = Repairs(extents, rows) if tiling.anchored else None

    @lang.function
    def work(tiling: AttentionTiling, *item: Value) -> None:
        *split, b, h, i = item
        queries, part = walk.queries(b, h, i), split[0] if split else 0
        own, blocks = queries.at.queries, walk.blocks((b, h, i), queries, part, splits)
        corner = own.corner(h, queries.first, len(q.shape))
        q_tile = q.load(corner, (*shape, padded(form.width))).reshape(rows, padded(form.width))
        q_tile = q_tile if tiling.fp8_scores else q_tile.to(form.wide_dtype)
        values, sums, excess, has_failed = _attend(
            walk, tiling, queries, blocks, q_tile, k, v, h // (form.group // packed)
        )
        if "sinks" in given:
            before, (values, sums) = sums, with_sinks(values, sums, given["sinks"], queries.heads, part)
            excess = None if excess is None else lang.where(sums == before, excess, 0.0)
        values = (values.to(out.dtype) if splits is None else values).reshape(*shape, values.shape[1])
        places = queries.heads, own.first + queries.positions, queries.positions < own.length
        results.store(part, corner, values, own.bounds(None, len(q.shape)), places, sums, excess)
        if repairs and has_failed is not None:
            repairs.note(item, has_failed & places[2])

    for item in lang.grid(*extents, prefer=str(tiling.schedule)):
        work(tiling, *item)
    if repairs:
        repairs.run(functools.partial(work, replace(tiling, anchored=False)), str(tiling.repairing))
    results.merge()
    return (out, lse) if form.with_lse else out
