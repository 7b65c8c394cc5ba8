"""Attention, forward: over whole sequences, and decoding from a paged cache."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from mlsysc._api import schedule_text
from mlsysc.ops import snapshots
from mlsysc.ops.checks import mistake, view_of
from mlsysc.ops.gemm import ScheduleLike
from mlsysc.ops.places import gpu_for, resolve_target
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.view import View
from mlsysc.runtime.dtypes import DTYPES

HEAD_DIMS = (64, 96, 128, 256)
PAGE_STEP = 16
MOST_DECODING_GROUP = 64
_FLOATS = ("f16", "bf16")


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool | str = False,
    scale: float | None = None,
    *,
    score: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | None = None,
    query_starts: Any = None,
    key_starts: Any = None,
    return_lse: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """`softmax(scale * q @ k^T) @ v`, for arrays of [batch, heads, length, dim].

    `k` and `v` may have fewer heads than `q`. `causal=True` aligns the mask at the bottom right, and
    `"top_left"` at the top left. `score(s, batch, head, query, key)` changes the scaled scores and
    `mask(batch, head, query, key)` says which are visible; both are written with `mlsysc.lang`.
    With `query_starts`, the sequences lie end to end in arrays of [tokens, heads, dim].
    """
    from mlsysc.ops.attention_calls import program_for
    from mlsysc.ops.attention_kernel import Form

    if not isinstance(causal, bool) and causal not in ("top_left", "bottom_right"):
        raise mistake(f"causal is {causal!r}", 'it can be False, True, "bottom_right" or "top_left"')
    for name, function in (("score", score), ("mask", mask)):
        if function is not None and not callable(function):
            raise mistake(
                f"{name} must be a function, not {type(function).__name__}", "it is traced with mlsysc.lang"
            )
    starts = _starts(query_starts, key_starts)
    axes = ("tokens", "heads", "dim") if starts else ("batch", "heads", "length", "dim")
    queries, keys, group = _operands({"q": q, "k": k, "v": v}, axes, axes)
    if not starts and keys.shape[0] != queries.shape[0]:
        raise mistake(f"k has a batch of {keys.shape[0]}", f"q has {queries.shape[0]}, and they must agree")
    scale, length = _scale(scale, queries.shape[-1]), keys.shape[0 if starts else 2]
    if queries.is_empty:
        empty = _empty_like(queries, out)
        return (empty, library_of(q).empty(queries.shape[:-1], DTYPES["f32"])) if return_lse else empty
    if length == 0:  # TMA cannot describe an empty array, so pass something that is never read.
        k = v = q[:1, : keys.shape[1]] if starts else q[:, : keys.shape[1], :1]
    aligned = True if causal == "bottom_right" else causal
    form = Form(
        queries.dtype.name,
        queries.shape[-1],
        group,
        aligned,
        *(None if each is None else snapshots.take(each, lambda _: False)[0] for each in (score, mask)),
        bool(return_lse),
        bool(starts),
        2**-100 < scale < 2**100,
    )
    target = resolve_target(target, queries.device)
    each = queries.shape[0] // (query_starts.shape[0] - 1) if starts else queries.shape[2]
    program = program_for(
        form, target, schedule_text(schedule), each, gpu_for(target, queries.device, device)
    )
    return program(q, k, v, scale, length, *starts, out=(out, None) if return_lse else out, device=device)


def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    block_table: Any,
    seq_lens: Any,
    scale: float | None = None,
    *,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """One query for each sequence, `q[batch, heads, dim]`, against caches of [pages, page size, heads, dim].

    Sequence S has `seq_lens[S]` keys, in the pages that `block_table[S]` lists. Both are read on the device.
    """
    from mlsysc.ops.attention_calls import PagedForm, program_for

    arrays = {"q": q, "k_cache": k_cache, "v_cache": v_cache}
    queries, cache, group = _operands(
        arrays, ("batch", "heads", "dim"), ("pages", "page size", "heads", "dim")
    )
    (batch, _, width), page_size = queries.shape, cache.shape[1]
    if page_size == 0 or page_size % PAGE_STEP:
        raise mistake(f"k_cache has pages of {page_size} tokens", f"a page size is a multiple of {PAGE_STEP}")
    if group > MOST_DECODING_GROUP:
        raise mistake(f"q has {group} heads for each head of k_cache", f"the most is {MOST_DECODING_GROUP}")
    table = _shaped("block_table", block_table, ("i32", "i64"), ("batch", "pages"))
    lengths = _shaped("seq_lens", seq_lens, ("i32", "i64"), ("batch",))
    for name, view in (("block_table", table), ("seq_lens", lengths)):
        if view.shape[0] != batch:
            raise mistake(f"{name} has a batch of {view.shape[0]}", f"q has {batch}, and they must agree")
    if queries.is_empty:
        return _empty_like(queries, out)
    if cache.is_empty:
        raise mistake("k_cache has no pages", "it needs at least one, even if every length is 0")
    form = PagedForm(queries.dtype.name, width, group, page_size, (table.dtype.name, lengths.dtype.name))
    program = program_for(form, resolve_target(target, queries.device), schedule_text(schedule))
    return program(q, k_cache, v_cache, block_table, seq_lens, _scale(scale, width), out=out, device=device)


def _shaped(name: str, array: Any, types: tuple[str, ...], axes: tuple[str, ...]) -> View:
    view = view_of(name, array, types)
    if len(view.shape) != len(axes):
        raise mistake(f"{name} has the shape {list(view.shape)}", f"it must be [{', '.join(axes)}]")
    return view


def _operands(
    arrays: dict[str, Any], query_axes: tuple[str, ...], key_axes: tuple[str, ...]
) -> tuple[View, View, int]:
    """Check q, k and v against each other. Gives the first two, and the query heads for each head of keys."""
    _, k, v = arrays
    queries = _shaped("q", arrays["q"], _FLOATS, query_axes)
    keys, values = (_shaped(name, arrays[name], _FLOATS, key_axes) for name in (k, v))
    for name, view in ((k, keys), (v, values)):
        if view.dtype != queries.dtype:
            raise mistake(
                f"{name} has elements of type {view.dtype.name}",
                f"q has {queries.dtype.name}, and they must agree",
            )
    if queries.shape[-1] not in HEAD_DIMS:
        raise mistake(
            f"q has a head dimension of {queries.shape[-1]}", f"it can be {', '.join(map(str, HEAD_DIMS))}"
        )
    if keys.shape[-1] != queries.shape[-1]:
        raise mistake(
            f"{k} has a head dimension of {keys.shape[-1]}", f"q has {queries.shape[-1]}, and they must agree"
        )
    if values.shape != keys.shape:
        raise mistake(
            f"{v} has the shape {list(values.shape)}", f"{k} has {list(keys.shape)}, and they must agree"
        )
    heads, kv_heads = queries.shape[query_axes.index("heads")], keys.shape[key_axes.index("heads")]
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise mistake(f"{k} has {kv_heads} heads", f"their number must divide the {heads} heads of q")
    return queries, keys, heads // max(kv_heads, 1)


def _starts(query_starts: Any, key_starts: Any) -> list[Any]:
    if query_starts is None:
        if key_starts is not None:
            raise mistake("key_starts is given without query_starts")
        return []
    starts = {"query_starts": query_starts, "key_starts": query_starts if key_starts is None else key_starts}
    first, second = (
        _shaped(name, array, ("i32",), ("sequences + 1",)).shape[0] for name, array in starts.items()
    )
    if first != second or first < 2:
        raise mistake(
            f"query_starts has {first} entries and key_starts has {second}",
            "each needs one for every sequence, and one for the end",
        )
    return list(starts.values())


def _scale(scale: Any, width: int) -> float:
    if scale is not None and not (isinstance(scale, Real) and abs(scale) < 2**127):
        raise mistake(
            f"scale is {scale!r}", "it must be a number that is finite in f32, or None for 1 / sqrt(dim)"
        )
    return width**-0.5 if scale is None else float(scale)


def _empty_like(queries: View, out: Any) -> Any:
    if out is not None and view_of("out", out, (queries.dtype.name,)).shape != queries.shape:
        raise mistake("out has the wrong shape", f"it must be {list(queries.shape)}")
    return library_of(queries.array).empty(queries.shape, queries.dtype) if out is None else out
