"""Attention for serving: a few new tokens of each sequence, against a cache that lies in pages."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from mlsysc.ops.attending.arguments import Extras, check_heads, same_type, scales_of, sinks_of
from mlsysc.ops.attending.paged_forms import PagedForm
from mlsysc.ops.checks import FP8, HALVES, empty_result, mistake, shaped, view_of, with_axes
from mlsysc.ops.heads import checked_scale
from mlsysc.ops.places import ScheduleLike
from mlsysc.ops.variants import Placement
from mlsysc.runtime.arrays.view import View

PAGE_STEP = 16
LATENT_WIDTHS = (64, 128, 192, 256, 384, 512)
MOST_ROTARY = 128


def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    block_table: Any,
    seq_lens: Any,
    scale: float | None = None,
    *,
    causal: bool = True,
    window: int | None = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    return_lse: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """New queries against caches of [pages, page size, heads, dim].

    `q` is [batch, heads, dim], or [batch, tokens, heads, dim] for several tokens.
    Sequence S has `seq_lens[S]` keys, in the pages that `block_table[S]` lists. Both are read on the device.
    The tokens of `q` are its last. Each sees the keys up to its own, or only the last `window` of those.
    """
    queries, axes = _queries(q), ("pages", "page size", "heads", "dim")
    keys, values = (
        with_axes(name, x, (*HALVES, *FP8), axes) for name, x in (("k_cache", k_cache), ("v_cache", v_cache))
    )
    if keys.dtype.name not in FP8:
        same_type("k_cache", keys, "q", queries)
    same_type("v_cache", values, "k_cache", keys)
    group = check_heads(queries, keys, values, -2, 2, "k_cache", "v_cache")
    given: Extras = {
        (name, view.dtype.name, (None, view.shape[1], None, view.shape[3])): array
        for name, view, array in (("k_cache", keys, k_cache), ("v_cache", values, v_cache))
    }
    given |= sinks_of(sinks, queries.shape[-2])
    for name, factor in (("k_scale", k_scale), ("v_scale", v_scale)):
        given |= scales_of(name, factor, queries.shape[0], keys.shape[2])
    if window is not None:
        if not isinstance(window, Integral) or int(window) < 1:
            raise mistake(
                f"window is {window!r}", "it is the number of keys that a token sees, its own included"
            )
        given["window", "index", None] = min(int(window), 2**30)
    form = PagedForm((), keys.shape[1], group, values.shape[-1], _causal(causal), bool(return_lse))
    place = Placement(target, schedule, device, queries.device)
    return _decode(form, place, q, given, keys, block_table, seq_lens, scale, out)


def latent_attention(
    q: Any,
    cache: Any,
    block_table: Any,
    seq_lens: Any,
    value_dim: int = 512,
    scale: float | None = None,
    *,
    causal: bool = True,
    return_lse: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """Latent attention (MLA): `q[batch, tokens, heads, dim]` against a cache of [pages, page size, dim].

    All heads share a row of the cache as their key, and its first `value_dim` elements as their value.
    The rest is as in `paged_attention`.
    """
    queries, rows = _queries(q), with_axes("cache", cache, HALVES, ("pages", "page size", "dim"))
    same_type("cache", rows, "q", queries)
    if value_dim not in LATENT_WIDTHS:
        raise mistake(f"value_dim is {value_dim!r}", f"it can be {', '.join(map(str, LATENT_WIDTHS))}")
    if (width := queries.shape[-1]) - value_dim not in range(0, MOST_ROTARY + 1, 8):
        raise mistake(
            f"q has a dimension of {width}",
            f"it must be value_dim, which is {value_dim}, plus a multiple of 8 up to {MOST_ROTARY}",
        )
    if rows.shape[-1] != width:
        raise mistake(f"cache has a dimension of {rows.shape[-1]}", f"q has {width}, and they must agree")
    form = PagedForm((), rows.shape[1], queries.shape[-2], int(value_dim), _causal(causal), bool(return_lse))
    given: Extras = {("cache", rows.dtype.name, (None, *rows.shape[1:])): cache}
    place = Placement(target, schedule, device, queries.device)
    return _decode(form, place, q, given, rows, block_table, seq_lens, scale, out)


def _queries(q: Any) -> View:
    view = view_of("q", q, HALVES)
    if len(view.shape) not in (3, 4):
        raise mistake(
            f"q has the shape {list(view.shape)}",
            "it must be [batch, heads, dim] or [batch, tokens, heads, dim]",
        )
    return view


def _causal(causal: Any) -> bool:
    if not isinstance(causal, bool):
        raise mistake(f"causal is {causal!r}", "it can be True or False: the tokens of q are the last keys")
    return causal


def _decode(
    form: PagedForm,
    place: Placement,
    q: Any,
    given: Extras,
    cache: View,
    table: Any,
    lengths: Any,
    scale: Any,
    out: Any,
) -> Any:
    queries, name = _queries(q), next(iter(given))[0]
    (batch, *tokens, _, width), dtype = queries.shape, queries.dtype.name
    if form.page_size == 0 or form.page_size % PAGE_STEP:
        raise mistake(
            f"{name} has pages of {form.page_size} tokens", f"a page size is a multiple of {PAGE_STEP}"
        )
    given = {("q", dtype, (*[None] * (len(queries.shape) - 1), width)): q} | given
    for each, array, axes in (("block_table", table, ("batch", "pages")), ("seq_lens", lengths, ("batch",))):
        view = with_axes(each, array, ("i32", "i64"), axes)
        if view.shape[0] != batch:
            raise mistake(f"{each} has a batch of {view.shape[0]}", f"q has {batch}, and they must agree")
        given[each, view.dtype.name, (None,) * len(axes)] = array
    given["scale", "f32", None], shape = checked_scale(scale, width), (*queries.shape[:-1], form.value_width)
    if out is not None:
        shaped("out", out, (dtype,), shape)
    if queries.is_empty:
        empty = empty_result(q, shape, dtype) if out is None else out
        return (empty, empty_result(q, shape[:-1], "f32")) if form.with_lse else empty
    if cache.is_empty:
        raise mistake(f"{name} has no pages", "it needs at least one, even if every length is 0")
    outs = (out, None) if form.with_lse else out
    return place.run(replace(form, arguments=tuple(given)), max([1, *tokens]), [*given.values()], outs)
