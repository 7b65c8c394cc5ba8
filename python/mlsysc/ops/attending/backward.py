"""The gradients of attention. The weights are computed again from each query's log-sum-exp.

With P the weights and D each query's sum of `out * d_out`:

    dV = P^T dO        dS = P * (dO V^T - D)        dK = dS^T Q        dQ = dS K

A tile of keys keeps dK and dV, with the scores transposed so that P^T and dS^T are left operands. Given the
registers, it also adds its share of dQ to memory. Otherwise a tile of queries computes dQ in a pass of its
own, which takes seven products for five but adds in a fixed order.
"""

import math
from dataclasses import dataclass
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending import softmax_state as softmax
from mlsysc.ops.attending.backward_forms import BackwardForm, BackwardTiling
from mlsysc.ops.attending.blocks import Visit
from mlsysc.ops.attending.derivatives import derivative
from mlsysc.ops.attending.forms import AttentionTiling
from mlsysc.ops.attending.query_sums import FragmentSums, QuerySums
from mlsysc.ops.attending.scores import Queries, ScoreTile
from mlsysc.ops.attending.sequences import SequencePair, Tokens, batched, by_head
from mlsysc.ops.attending.tracing import Read
from mlsysc.ops.attending.walks import KeyWalk, QueryWalk
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER, Index, require_filled, times
from mlsysc.ops.variants import by_name

_ROWS = 64
"""Queries in a work item of the grids that only stream memory."""
_ROW_STEP = 128
"""The arrays with a number for each query are padded to a multiple of this, so that their rows align."""
_HUGE_SUM = 2.0**12
"""From here on, a log-sum-exp in f32 has lost too much of the logarithm beside its peak."""
_MOST_F16, _MOST_BF16 = 65504.0, 2.0**100


@dataclass(frozen=True)
class Gradients:
    """Of one tile of scores."""

    weights: Value
    """After dropout, but for its scale."""
    of_biased: Value
    of_scaled: Value
    """Before the user's function."""
    of_reads: list[tuple[Read, Value]]


class Backward:
    """The arrays of one call, as [batch, heads, length, dim], and the grids that work on them."""

    def __init__(self, form: BackwardForm, tiling: BackwardTiling, given: dict[str, Any]) -> None:
        self.form, self.wanted, self.tiling, self.given = form.forward, form.wanted, tiling, given
        self.q, self.k, self.v, self.d_out = (self.view(given[name]) for name in ("q", "k", "v", "d_out"))
        self.width, self.value_width = padded(self.form.width), padded(self.form.value_width)
        batch, heads, queries, _ = self.q.shape
        names = ["shift", "delta", *["excess"] * self.form.may_be_huge]
        shape = batch, heads, lang.cdiv(queries, _ROW_STEP) * _ROW_STEP
        self.rows = {name: lang.empty(shape, lang.f32) for name in names}
        require_filled(*self.rows.values())

    def view(self, array: Array) -> Array:
        return by_head(batched(array, self.form.ragged), self.form.ragged)

    @lang.function
    def prepare(self, dq: QuerySums | None) -> None:
        """A query that saw no key gets a shift of infinity, and so weights of zero."""
        out, lse = self.view(self.given["out"]), self.view(self.given["lse"])
        d_lse = self.view(self.given["d_lse"]) if "d_lse" in self.given else None
        batch, heads, length = self.rows["shift"].shape
        for b, h, i in lang.grid(batch, heads, length // _ROWS, prefer=f"{HELPER},consumers=2"):
            corner, rows = (b, h, i * _ROWS), (b, h, i * _ROWS + lang.arange(_ROWS))
            factors = [
                x.load((*corner, 0), (_ROWS, self.value_width)).to(lang.f32) for x in (out, self.d_out)
            ]
            if "sinks" in self.given:  # Padding then has a finite log-sum, and its `d_out` may be NaN.
                factors[1] = lang.where(factors[0] == 0, 0.0, factors[1])
            delta, sums = (factors[0] * factors[1]).sum(1), lse[rows]
            if d_lse is not None:
                delta -= d_lse[rows]
            shift = sums if self.form.is_prescaled else sums * softmax.LOG2_E
            self.rows["shift"].store(corner, lang.where(sums == -math.inf, math.inf, shift))
            self.rows["delta"].store(corner, lang.where(sums == -math.inf, 0.0, delta))
            if "excess" in self.rows:
                self.rows["excess"].store(corner, lang.zeros(_ROWS))
            if dq is not None:
                dq.clear(b, h, i * _ROWS, _ROWS)

    @lang.function
    def find_excess(self, walk: QueryWalk) -> None:
        """Where all of a row's scores are near the lowest f32, its weights add up to more than one."""
        for b, h, i in lang.grid(*walk.extents, prefer=str(self.tiling.rare)):
            queries = walk.queries(b, h, i)
            own, keys, blocks = queries.at.queries, queries.at.keys, walk.blocks((b, h, i), queries)
            shift = own.load(self.rows["shift"], h, queries.first, (walk.rows,))
            is_huge = (abs(shift) > _HUGE_SUM) & (shift < math.inf)
            if is_huge.any():
                q = own.load(self.q, h, queries.first, (walk.rows, self.width))
                total, cursor = lang.zeros(walk.rows), blocks.cursor
                for number in range(blocks.low, blocks.high):
                    block, cursor = blocks.take(number, cursor)
                    tile = walk.scores(queries, block.first)
                    k = keys.load(self.k, h // self.form.group, block.first, (walk.step, self.width))
                    scores = tile.biased(tile.scored(q @ k.T * self.given["scale"])[0])
                    (scores,) = tile.hidden([scores], -math.inf, None, block.end)
                    total += lang.exp(scores - shift[:, None]).sum(1)
                is_huge &= total > 0
                own.store(self.rows["excess"], h, queries.first, lang.where(is_huge, lang.log2(total), 0.0))

    def statistics(
        self, span: Tokens, head: Index, first: Index, count: int, end: Any = None
    ) -> dict[str, Value]:
        return {name: span.load(array, head, first, (count,), end) for name, array in self.rows.items()}

    def gradients(
        self,
        tile: ScoreTile,
        scores: Value,
        d_weights: Value,
        rows: dict[str, Value],
        block: Visit,
        learns: bool = False,
        is_masked: bool = False,
    ) -> Gradients:
        """From `Q K^T` and `dO V^T`, or their transposes. `rows` are the queries' statistics.

        `is_masked` says that the hidden scores are minus infinity already.
        """
        scores, slopes, reads = self._changed(tile, scores, learns)
        weights, is_plain = self._weights(tile, scores, rows), not (self.form.is_prescaled or self.form.hides)
        if is_plain:  # All that is hidden is finite here, and queries past the end are zeros.
            (weights,) = tile.hidden([weights], 0.0, None)
        kept_weights = weights
        if self.form.drops:
            kept = tile.kept()
            kept_weights, d_weights = lang.where(kept, weights, 0.0), lang.where(kept, d_weights, 0.0)
        of_biased = weights * (
            times(d_weights, self.given.get("kept_scale", 1)) - tile.of_query(rows["delta"])
        )
        tiles = [kept_weights, of_biased, *(times(of_biased, slope) for slope in slopes)]
        if not (is_plain or is_masked):
            tiles = _hidden(tile, block, tiles, 0.0)
        return Gradients(tiles[0], tiles[1], tiles[2], list(zip(reads, tiles[3:], strict=True)))

    def _changed(self, tile: ScoreTile, scores: Value, learns: bool) -> tuple[Value, list[Any], list[Read]]:
        """The scores, with their slopes by the scaled product and by each read that needs a gradient."""
        if not self.form.is_prescaled:
            return scores, [1.0], []
        scaled = scores * self.given["scale"]
        changed, reads = tile.scored(scaled)
        reads = [read for read in reads if learns and f"score.{read.number}" in self.wanted]
        slopes = [derivative(changed, by) for by in (scaled, *(read.value for read in reads))]
        return tile.biased(changed), [0.0 if slope is None else slope for slope in slopes], reads

    def _weights(self, tile: ScoreTile, scores: Value, rows: dict[str, Value]) -> Value:
        shift = tile.of_query(rows["shift"])
        if not self.form.is_prescaled:
            return lang.exp2(lang.fma(scores, self.given["scale"] * softmax.LOG2_E, -shift))
        if "excess" in rows:
            return lang.exp2(lang.fma(scores - shift, softmax.LOG2_E, tile.of_query(-rows["excess"])))
        return lang.exp2((scores - shift) * softmax.LOG2_E)

    @lang.function
    def by_key(
        self, walk: KeyWalk, dk: Array | None, dv: Array | None, learned: Any, dq: QuerySums | None = None
    ) -> None:
        rows, step, group, dtype = walk.rows, walk.step, self.form.group, self.q.dtype
        # One pass has no registers for a mask after the products, so the scores' sums start from it.
        masks_first = self.form.hides and dq is not None

        @lang.function
        def visit(
            totals: Any, place: Any, at: SequencePair, first: Value, k: Value, v: Value, wide: Value
        ) -> Any:
            (dk_tile, dv_tile), head, blocks = totals, place[1], walk.blocks(place, at, first)
            cursor = blocks.cursor
            for number in range(blocks.low, blocks.high):
                block, cursor = blocks.take(number, cursor)
                q = at.queries.load(self.q, head, block.first, (step, self.width), block.end)
                d_out = at.queries.load(self.d_out, head, block.first, (step, self.value_width), block.end)
                statistics = self.statistics(at.queries, head, block.first, step, block.end)
                tile = walk.scores(at, first, head, block.first)
                if masks_first:
                    scores = _hidden(tile, block, [lang.zeros(tile.shape)], -math.inf)[0] + k @ q.T
                else:
                    scores = k @ q.T
                found = self.gradients(
                    tile, scores, v @ d_out.T, statistics, block, bool(learned), masks_first
                )
                d_scores = found.of_scaled.to(dtype)
                if dv is not None:
                    dv_tile += found.weights.to(dtype) @ d_out
                if dk is not None:
                    dk_tile += d_scores @ q
                if dq is not None:
                    dq.add(place[0], head, block.first, d_scores.T @ wide)
                for read, gradient in found.of_reads:
                    learned[f"score.{read.number}"].atomic(
                        "add", read.indices, _summed_to(gradient, read.value)
                    )
            return dk_tile, dv_tile

        for b, h, j in lang.grid(*self.k.shape[:2], walk.tiles, prefer=str(self.tiling.by_key.schedule)):
            at, first = walk.keys(b, j)
            k = at.keys.load(self.k, h, first, (rows, self.width))
            v = at.keys.load(self.v, h, first, (rows, self.value_width))
            if dq is not None and self.form.masks_by_arrays:
                k, v = _limited(k), _limited(v)  # Else padding would reach dQ.
            wide = k
            if dq is not None and dq.width != self.width:
                wide = at.keys.load(self.k, h, first, (rows, dq.width))
            totals = dk and lang.zeros((rows, self.width)), dv and lang.zeros((rows, self.value_width))
            if group == 1:
                totals = visit(totals, (b, h, j), at, first, k, v, wide)
            else:
                for member in range(group):
                    totals = visit(totals, (b, h * group + member, j), at, first, k, v, wide)
            if dk is not None:
                at.keys.store(dk, h, first, totals[0] * self.given["scale"])
            if dv is not None:
                at.keys.store(dv, h, first, times(totals[1], self.given.get("kept_scale", 1)))

    @lang.function
    def by_query(self, tiling: AttentionTiling, dq: Array) -> None:
        rows, step = tiling.rows, tiling.step
        walk = QueryWalk(self.form, self.given, self.q, rows, step)
        for b, h, i in lang.grid(*walk.extents, prefer=str(tiling.schedule)):
            queries, kv_head = walk.queries(b, h, i), h // self.form.group
            own, keys, blocks = queries.at.queries, queries.at.keys, walk.blocks((b, h, i), queries)
            q = self.q.load(own.corner(h, queries.first), (rows, self.width))
            d_out = self.d_out.load(own.corner(h, queries.first), (rows, self.value_width))
            statistics = self.statistics(own, h, queries.first, rows)
            total, cursor = lang.zeros((rows, self.width)), blocks.cursor
            for number in range(blocks.low, blocks.high):
                block, cursor = blocks.take(number, cursor)
                k = keys.load_visible(self.k, kv_head, block, (step, self.width))
                v = keys.load(self.v, kv_head, block.first, (step, self.value_width))
                found = self.gradients(
                    walk.scores(queries, block.first), q @ k.T, d_out @ v.T, statistics, block
                )
                total += found.of_scaled.to(q.dtype) @ k
            own.store(dq, h, queries.first, total * self.given["scale"])

    @lang.function
    def of_sinks(self) -> Array:
        sinks, shift, delta = self.given["sinks"], self.rows["shift"], self.rows["delta"]
        result, (batch, heads, queries, _), step = lang.empty(sinks.shape, lang.f32), self.q.shape, 1024
        for h in lang.grid(heads, prefer=HELPER):
            total, sink = lang.zeros(step), sinks[h].to(lang.f32)
            for b in range(batch):
                for first in range(0, queries, step):
                    place = b, h, first + lang.arange(step)
                    sums = shift.gather(place, place[2] < queries, fill=math.inf)
                    natural = sums if self.form.is_prescaled else sums * math.log(2)
                    total -= lang.exp(sink - natural) * delta[place]
            result[h] = total.sum()
        return result

    @lang.function
    def of_bias(self) -> Array:
        """A work item owns a tile of the gradient, and loops along the axes that the bias is broadcast on."""
        bias, (rows, step, _), keys = self.given["bias"], self.tiling.rare.tile, self.given["keys"]
        result, (batch, heads, queries, _) = lang.empty(bias.shape, lang.f32), self.q.shape
        extents = batch, heads, lang.cdiv(queries, rows), lang.cdiv(keys, step)
        owned = [
            bias.shape[0],
            *(1 if isinstance(n, int) else each for n, each in zip(bias.shape[1:], extents[1:], strict=True)),
        ]
        turns = [lang.where(own == 1, extent, 1) for own, extent in zip(owned, extents, strict=True)]
        for place in lang.grid(*owned, prefer=str(self.tiling.rare)):
            total = lang.zeros((rows, step))
            for turn in range(math.prod(turns)):
                b, h, i, j = (at + turn // math.prod(turns[n + 1 :]) % turns[n] for n, at in enumerate(place))
                at = SequencePair(b, Tokens(b, 0, queries, False), Tokens(b, 0, keys, False))
                tile = ScoreTile(
                    self.form, self.given, Queries(self.form, at, h, i * rows, rows), j * step, step
                )
                scores, d_weights = (
                    x.load((b, h, i * rows, 0), (rows, width))
                    @ y.load((b, h // self.form.group, j * step, 0), (step, width)).T
                    for x, y, width in ((self.q, self.k, self.width), (self.d_out, self.v, self.value_width))
                )
                statistics = self.statistics(at.queries, h, i * rows, rows)
                total += self.gradients(tile, scores, d_weights, statistics, Visit(j * step)).of_biased
            summed = [axis for axis in (0, 1) if isinstance(bias.shape[2 + axis], int)]
            total = total.sum(summed, keepdims=True) if summed else total
            down, across = (
                at * size + lang.arange(n)
                for at, size, n in zip(place[2:], (rows, step), total.shape, strict=True)
            )
            result[place[0], place[1], down[:, None], across[None, :]] = total
        return result


def _hidden(tile: ScoreTile, block: Visit, tiles: list[Value], fill: float) -> list[Value]:
    query_end = block.end if tile.by_key and block.end is not None else tile.at.queries.length
    return tile.hidden(tiles, fill, block.is_whole, None if tile.by_key else block.end, query_end)


def _limited(tile: Value) -> Value:
    """With no NaN, and nothing whose products overflow. Where visible, those act through the statistics."""
    most = _MOST_F16 if tile.dtype == lang.f16 else _MOST_BF16
    return lang.where(abs(tile) <= most, tile, lang.where(tile < 0, -most, most).to(tile.dtype))


def _summed_to(gradient: Value, like: Value) -> Value:
    """Along the axes that `like` was broadcast on."""
    if not like.shape:
        return gradient.sum()
    axes = [axis for axis in (0, 1) if like.shape[axis] == 1]
    return gradient.sum(axes, keepdims=True) if axes else gradient


@lang.kernel
def attention_backward(*arguments: Any, form: BackwardForm, tiling: BackwardTiling) -> Any:
    given = by_name(form.arguments, arguments)
    require_filled(*(given[name] for name in ("q", "k", "v", "d_out")))
    results = [lang.empty(given[name].shape, given[name].dtype) for name in "qkv"]
    work, forward = Backward(form, tiling, given), form.forward
    dq, dk, dv = map(work.view, results)
    learned = {
        name: lang.empty(given[name].shape, lang.f32, clear=True) for name in form.wanted if "." in name
    }
    kind = QuerySums if forward.masks_by_arrays else FragmentSums
    sums = None if tiling.by_query else kind(work.q, tiling.by_key.step)
    work.prepare(sums)
    if forward.may_be_huge:
        rows, step, _ = tiling.rare.tile
        work.find_excess(QueryWalk(forward, given, work.q, rows, step, surveys=False))
    walk = KeyWalk(forward, given, work.q, tiling.by_key.rows, tiling.by_key.step)
    if tiling.dv_apart:
        work.by_key(walk, None, dv, {})
    work.by_key(walk, dk, None if tiling.dv_apart else dv, learned, sums)
    if tiling.by_query is not None:
        work.by_query(tiling.by_query, dq)
    elif sums is not None:
        sums.round_into(dq, given["scale"])
    makers = {"bias": work.of_bias, "sinks": work.of_sinks}
    return (*results, *(learned[name] if name in learned else makers[name]() for name in form.wanted))
