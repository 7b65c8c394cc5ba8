"""Checks the arguments that attention and its gradients share, and reduces them to a form."""

import math
import secrets
import sys
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from mlsysc.ops.attending.forms import LEAST_SCALE, AttentionForm, Lengths
from mlsysc.ops.attending.user_functions import Captured, capture
from mlsysc.ops.checks import FP8, HALVES, WIDE_FLOATS, mistake, shaped, view_of, with_axes
from mlsysc.ops.heads import check_width, checked_scale
from mlsysc.ops.variants import Argument
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.view import View

Extras = dict[Argument, Any]


@dataclass(frozen=True)
class Keywords:
    """The keywords of `attention` that say what is computed."""

    causal: bool | str = False
    scale: float | None = None
    score: Any = None
    mask: Any = None
    bias: Any = None
    dropout: float = 0.0
    seed: Any = None
    sinks: Any = None
    query_starts: Any = None
    key_starts: Any = None
    q_scale: Any = None
    k_scale: Any = None
    v_scale: Any = None


@dataclass(frozen=True)
class Checked:
    form: AttentionForm
    q: View
    arguments: list[Any]
    """As `form.arguments` lists them."""
    lengths: Lengths
    score: Captured | None

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (*self.q.shape[:-1], self.form.value_width)


def check(
    q: Any, k: Any, v: Any, options: Keywords, with_lse: bool = False, learns_bias: bool = False
) -> Checked:
    causal, extras = _alignment(options.causal), _starts(options.query_starts, options.key_starts)
    is_ragged = bool(extras)
    axes = ("tokens", "heads", "dim") if is_ragged else ("batch", "heads", "length", "dim")
    queries, keys, values = (
        with_axes(name, x, (*HALVES, *FP8), axes) for name, x in zip("qkv", (q, k, v), strict=True)
    )
    for name, view in (("k", keys), ("v", values)):
        same_type(name, view, "q", queries)
    group = check_heads(queries, keys, values, 1, 1, "k", "v")
    if not is_ragged and keys.shape[0] != queries.shape[0]:
        raise mistake(f"k has a batch of {keys.shape[0]}", f"q has {queries.shape[0]}, and they must agree")
    batch = options.query_starts.shape[0] - 1 if is_ragged else queries.shape[0]
    length = keys.shape[0 if is_ragged else 2]
    is_aligned = False
    if options.bias is not None:
        if is_ragged:
            raise mistake("bias cannot be used with query_starts", "score and mask can read arrays instead")
        extras, is_aligned = _bias(options.bias, (*queries.shape[:3], length), learns_bias)
    extras |= _dropout(options.dropout, options.seed, q) | sinks_of(options.sinks, queries.shape[1])
    scale = checked_scale(options.scale, queries.shape[-1])
    for name, given in (("q_scale", options.q_scale), ("k_scale", options.k_scale)):
        if isinstance(given, Real):
            scale = checked_scale(scale * float(given), 1, name)
        else:
            extras |= scales_of(name, given, batch, keys.shape[1])
    extras |= scales_of("v_scale", options.v_scale, batch, keys.shape[1])
    score, mask = (
        None if f is None else capture(n, f, queries.device)
        for n, f in (("score", options.score), ("mask", options.mask))
    )
    for captured in filter(None, (score, mask)):
        extras |= zip(captured.function.arrays, captured.arrays, strict=True)
    if length == 0:  # TMA cannot describe an empty array, so pass something that is never read.
        k, v = (library_of(q).empty(tuple(n or 1 for n in view.shape), view.dtype) for view in (keys, values))
    dtype = queries.dtype.name
    form = AttentionForm(
        *(dtype, queries.shape[-1], values.shape[-1], "bf16" if dtype in FP8 else dtype, group),
        causal=causal,
        score=score.function if score else None,
        mask=mask.function if mask else None,
        with_lse=with_lse,
        positive_scale=LEAST_SCALE < scale < 1 / LEAST_SCALE,
        extras=tuple(extras),
        aligned_bias=is_aligned,
    )
    mean_queries = queries.shape[0] // batch if is_ragged else queries.shape[2]
    lengths = Lengths(batch * keys.shape[1], mean_queries, length)
    return Checked(form, queries, [q, k, v, scale, length, *extras.values()], lengths, score)


def _alignment(causal: Any) -> bool | str:
    if isinstance(causal, bool | np.bool_):
        return bool(causal)
    if not isinstance(causal, str) or causal not in ("top_left", "bottom_right"):
        raise mistake(f"causal is {causal!r}", 'it can be False, True, "bottom_right" or "top_left"')
    return True if causal == "bottom_right" else causal


def same_type(name: str, view: View, other: str, like: View) -> None:
    if view.dtype != like.dtype:
        raise mistake(
            f"{name} has elements of type {view.dtype.name}",
            f"{other} has {like.dtype.name}, and they must agree",
        )


def check_heads(
    queries: View, keys: View, values: View, query_axis: int, key_axis: int, k: str, v: str
) -> int:
    """Check the shapes against each other. Gives the query heads for each head of keys."""
    for name, view in (("q", queries), (v, values)):
        check_width(name, view)
    if keys.shape[-1] != queries.shape[-1]:
        raise mistake(
            f"{k} has a head dimension of {keys.shape[-1]}", f"q has {queries.shape[-1]}, and they must agree"
        )
    if values.shape[:-1] != keys.shape[:-1]:
        raise mistake(
            f"{v} has the shape {list(values.shape)}",
            f"{k} has {list(keys.shape)}, and all but their last sizes must agree",
        )
    heads, kv_heads = queries.shape[query_axis], keys.shape[key_axis]
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise mistake(f"{k} has {kv_heads} heads", f"their number must divide the {heads} heads of q")
    return heads // max(kv_heads, 1)


def sinks_of(sinks: Any, heads: int) -> Extras:
    if sinks is None:
        return {}
    return {("sinks", shaped("sinks", sinks, WIDE_FLOATS, (heads,)).dtype.name, (None,)): sinks}


def scales_of(name: str, scale: Any, batch: int, heads: int) -> Extras:
    if scale is None:
        return {}
    if isinstance(scale, Real):
        return {(name, "f32", None): checked_scale(scale, 1, name)}
    shape = view_of(name, scale, ("f32",)).shape
    if not _broadcasts(shape, (batch, heads)):
        raise mistake(
            f"{name} has the shape {list(shape)}",
            f"it must be a number, or broadcast to [batch, heads of the keys], which is {[batch, heads]}",
        )
    return {(name, "f32", (None,) * len(shape)): scale}


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def _starts(query_starts: Any, key_starts: Any) -> Extras:
    if query_starts is None:
        if key_starts is not None:
            raise mistake("key_starts is given without query_starts")
        return {}
    starts = {"query_starts": query_starts, "key_starts": query_starts if key_starts is None else key_starts}
    views = {name: with_axes(name, x, ("i32", "i64"), ("sequences + 1",)) for name, x in starts.items()}
    first, second = (view.shape[0] for view in views.values())
    if first != second or first < 2:
        raise mistake(
            f"query_starts has {first} entries and key_starts has {second}",
            "each needs one for every sequence, and one for the end",
        )
    return {(name, views[name].dtype.name, (None,)): array for name, array in starts.items()}


def _bias(bias: Any, scores: tuple[int, ...], is_learned: bool) -> tuple[Extras, bool]:
    """With four axes, and whether it is a matrix with aligned rows. An axis of stride 0 is cut to size 1."""
    view = view_of("bias", bias, ("i1", *WIDE_FLOATS))
    if not _broadcasts(view.shape, scores):
        raise mistake(
            f"bias has the shape {list(view.shape)}",
            f"it must broadcast to [batch, heads, queries, keys], which is {list(scores)}",
        )
    if view.is_empty:
        return {}, False
    steps = zip(view.shape, view.byte_strides, strict=True)
    cuts = [slice(1 if size > 1 and stride == 0 and not is_learned else None) for size, stride in steps]
    if len(cuts) < len(scores) or slice(1) in cuts:
        bias = bias[(*[None] * (len(scores) - len(cuts)), *cuts)]
        view = view_of("bias", bias, (view.dtype.name,))
    # Of a single key, the bias is as much a row as a number. Rows are what longer calls will have.
    sizes = view.shape[1], view.shape[2], max(view.shape[3], scores[3] == 1 and 2)
    shape = (None, *(1 if size == 1 else None for size in sizes))
    strides = [stride for size, stride in zip(view.shape[:3], view.byte_strides, strict=False) if size > 1]
    is_dense = shape[2:] == (None, None) and view.byte_strides[3] == view.dtype.size and 0 not in strides
    is_aligned = is_dense and math.gcd(view.address, view.shape[3] * view.dtype.size, *strides) % 16 == 0
    return {("bias", view.dtype.name, shape): bias}, is_aligned and view.dtype.name != "i1"


def check_dropout(rate: Any) -> None:
    if not (isinstance(rate, Real) and 0 <= float(rate) <= 1):
        raise mistake(f"dropout is {rate!r}", "it must be a probability, from 0 to 1")


def _dropout(rate: Any, seed: Any, q: Any) -> Extras:
    check_dropout(rate)
    if rate == 0:
        return {}
    seed = _drawn_seed(q) if seed is None else seed
    if isinstance(seed, Integral):
        given: Extras = {("seed", "i64", None): (int(seed) + 2**63) % 2**64 - 2**63}
    elif hasattr(seed, "shape") and math.prod(shape := view_of("seed", seed, ("i64",)).shape) == 1:
        given = {("seed", "i64", shape): seed}
    else:
        raise mistake(f"seed is {seed!r}", "it must be an integer, or an array of one int64")
    return given | {
        ("threshold", "i32", None): min(round(rate * 2**31), 2**31 - 1),
        ("kept_scale", "f32", None): 1 / (1 - rate) if rate < 1 else 0.0,
    }


def _drawn_seed(q: Any) -> Any:
    """PyTorch's generator gives one on the device, so that each replay of a CUDA graph draws again."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(q, torch.Tensor):
        return torch.randint(2**63 - 1, (1,), device=q.device)
    return secrets.randbits(63)
