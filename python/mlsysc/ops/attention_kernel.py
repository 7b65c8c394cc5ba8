"""Attention as a tile program. It says what is computed; the general passes decide how. Internal."""

import math
from dataclasses import dataclass
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops import softmax_state as softmax
from mlsysc.ops.snapshots import Snapshot
from mlsysc.ops.visible_blocks import VisibleBlocks, bit_length

Index = Value | int


@dataclass(frozen=True)
class Form:
    """All that an attention kernel is specialised on."""

    dtype: str
    width: int
    group: int = 1
    """Query heads for each head of keys."""
    causal: bool | str = False
    score: Snapshot | None = None
    mask: Snapshot | None = None
    with_lse: bool = False
    ragged: bool = False
    """Whether the sequences lie end to end, as [tokens, heads, dim]."""
    positive_scale: bool = True


@dataclass(frozen=True)
class Place:
    """Where one work item's sequence is, in arrays of [batch, heads, length, dim]."""

    batch: Index
    """The sequence's number, as score and mask functions see it."""
    entry: Index
    first_query: Index
    queries: Index
    first_key: Index
    keys: Index


def _as_mask(visible: Any) -> Value:
    return visible.to(lang.i1) if isinstance(visible, Value) else lang.full((), visible).to(lang.i1)


@lang.function
def _attend(
    q: Value,
    k: Array,
    v: Array,
    scale: Value,
    at: Place,
    kv_head: Value,
    head: Any,
    query: Value,
    span: tuple[Value, Value],
    form: Form,
    step: int,
    lazy: bool,
) -> tuple[Value, Value]:
    """The results and log-sums of a tile of queries, whose positions lie in `span`."""
    stop = lang.minimum(at.keys, span[1] + 1) if form.causal else at.keys
    mask = None if form.mask is None else lambda *at: _as_mask(form.mask.rebuild(())(*at))
    blocks = VisibleBlocks(mask, at.batch, head, span, stop, step)
    is_prescaled = form.score is not None or not form.positive_scale
    exponent = softmax.LOG2_E if is_prescaled else scale * softmax.LOG2_E
    state, block = softmax.start(*q.shape), blocks.first
    for number in range(blocks.count):
        first = (number if form.mask is None else block) * step
        key, corner = first + lang.arange(step)[None, :], (at.entry, kv_head, at.first_key + first, 0)
        scores = q @ k.load(corner, (step, form.width)).T
        if is_prescaled:
            scores = scores * scale
        if form.score is not None:
            changed = form.score.rebuild(())(scores, at.batch, head, query, key)
            scores = lang.full(scores.shape, changed, lang.f32)
        last = lang.minimum(query, at.keys - 1) if form.causal else at.keys - 1
        visible = lang.arange(step)[None, :] <= last - first
        if form.mask is not None:
            visible = visible & mask(at.batch, head, query, key)
            block = blocks.after(block)
        weights, (peak, weight, total) = softmax.weigh(
            state, lang.where(visible, scores, -math.inf), exponent, lazy
        )
        # What follows a sequence may be NaN, and a weight of zero would not hide that.
        end = (None, None, at.first_key + at.keys, None) if form.ragged else None
        state = peak, weight, total + weights.to(v.dtype) @ v.load(corner, (step, form.width), end)
    return softmax.average(state), softmax.log_sum(state, exponent)


@lang.function
def _find_sequence(
    query_starts: Array, key_starts: Array, tile: Value, positions: int
) -> tuple[Place, Value]:
    """Sequence S owns the tiles from `start // positions + S` on, which are enough. Gives it and its tile."""
    low, high = lang.zeros((), lang.index), query_starts.shape[0] - 1
    for _ in range(bit_length(high)):
        middle = (low + high) // 2
        reached = query_starts[middle].to(lang.index) // positions + middle <= tile
        low, high = lang.where(reached, middle, low), lang.where(reached, high, middle)
    first_query, first_key = query_starts[low].to(lang.index), key_starts[low].to(lang.index)
    queries, keys = (
        query_starts[low + 1].to(lang.index) - first_query,
        key_starts[low + 1].to(lang.index) - first_key,
    )
    first = (tile - first_query // positions - low) * positions
    return Place(low, 0, first_query, queries, first_key, lang.where(first < queries, keys, 0)), first


def _by_head(x: Array, heads: Index, packed: int, ragged: bool) -> Array:
    """A view of [batch, heads, length, dim], with an axis for any packed heads before the last."""
    if ragged:
        members = [packed] * (packed > 1)
        return x.reshape(1, x.shape[0], heads, *members, x.shape[2]).transpose(
            0, 2, 1, *range(3, 4 + len(members))
        )
    return x if packed == 1 else x.reshape(x.shape[0], heads, packed, *x.shape[2:]).transpose(0, 1, 3, 2, 4)


@lang.kernel
def attention(
    q: Array,
    k: Array,
    v: Array,
    scale: Value,
    keys: Value,
    *starts: Array,
    form: Form,
    rows: int,
    step: int,
    lazy: bool,
    schedule: str,
) -> Any:
    """The heads of a group share a tile, and so their keys, where the group divides its rows."""
    out = lang.empty(q.shape, q.dtype)
    lse = lang.empty(q.shape[:-1], lang.f32) if form.with_lse else None
    results = (out, lse) if form.with_lse else out
    softmax.require_filled(q, k, v)
    packed = form.group if rows % form.group == 0 else 1
    positions, width, heads = rows // packed, form.width, k.shape[1] * (form.group // packed)
    lang.require(q.shape[1] == k.shape[1] * form.group, f"q needs {form.group} heads for each head of k")
    q, out = (_by_head(x, heads, packed, form.ragged) for x in (q, out))
    k, v = (_by_head(x, x.shape[1], 1, form.ragged) for x in (k, v))
    if form.ragged and lse is not None:
        lse = lse.reshape(1, *lse.shape).transpose(0, 2, 1)
    batch, _, queries = q.shape[:3]
    tile = (positions, packed, width) if packed > 1 else (rows, width)
    tiles = queries // positions + starts[0].shape[0] - 1 if form.ragged else lang.cdiv(queries, positions)
    for b, h, i in lang.grid(batch, heads, tiles, schedule=schedule):
        if form.ragged:
            at, first = _find_sequence(starts[0], starts[1], i, positions)
        else:
            at, first = Place(b, b, 0, queries, 0, keys), i * positions
        row, aligned = lang.arange(rows), first + (at.keys - at.queries if form.causal is True else 0)
        head = h * packed + (row % packed)[:, None] if packed > 1 else h
        corner = (b, h, at.first_query + first, *[0] * (len(tile) - 1))
        query, span = aligned + (row // packed)[:, None], (aligned, aligned + (positions - 1))
        q_tile = q.load(corner, tile).reshape(rows, width)
        values, sums = _attend(
            q_tile, k, v, scale, at, h // (form.group // packed), head, query, span, form, step, lazy
        )
        end = (None, None, at.first_query + at.queries, *[None] * (len(tile) - 1)) if form.ragged else None
        out.store(corner, values.to(out.dtype).reshape(*tile), end)
        if lse is not None:
            position = first + row // packed
            lse.scatter(
                (b, h * packed + row % packed, at.first_query + position), sums, position < at.queries
            )
    return results
