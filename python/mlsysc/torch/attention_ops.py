"""The attention ops as custom ops, with their gradients. `functions.py` exports the calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mlsysc.errors import LaunchError
from mlsysc.ops import attending
from mlsysc.ops.attending.arguments import check_dropout
from mlsysc.torch import closures
from mlsysc.torch.library import define, delivered, place_of, placed

_OPTIONS = {
    "bias": "Tensor?",
    "sinks": "Tensor?",
    "score_arrays": "Tensor[]",
    "mask_arrays": "Tensor[]",
    **dict.fromkeys(("seed", "query_starts", "key_starts", "q_scale", "k_scale", "v_scale"), "Tensor?"),
    "score": "int?",
    "mask": "int?",
    "causal": "str?",
    "scale": "float?",
    "dropout": "float",
    "deterministic": "bool",
}
"""What both ops take after their arrays. Those that may have a gradient come first."""
_SCHEMA = ", ".join(f"{kind} {name}" for name, kind in _OPTIONS.items())
_LEARNED = 3


def _keywords(options: Sequence[Any]) -> dict[str, Any]:
    keywords = dict(zip(_OPTIONS, options, strict=False))
    for name in ("score", "mask"):
        keywords[name] = closures.recalled(keywords[name], keywords.pop(f"{name}_arrays"))
    return keywords | {"causal": keywords["causal"] or False} | placed(*options[len(_OPTIONS) :])


def _empty_results(q: Tensor, width: int, dtype: torch.dtype, with_lse: bool = True) -> tuple[Tensor, Tensor]:
    rows = q.shape[:-1] if with_lse else (0,)
    return q.new_empty((*q.shape[:-1], width), dtype=dtype), q.new_empty(rows, dtype=torch.float32)


@define(
    "attention_forward",
    f"Tensor q, Tensor k, Tensor v, ScalarType dtype, bool with_lse, {_SCHEMA}",
    "(Tensor, Tensor)",
)
def _forward(q: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype, with_lse: bool, *options: Any) -> Any:
    out, no_lse = _empty_results(q, v.shape[-1], dtype, False)
    results = attending.attention(q, k, v, return_lse=with_lse, out=out, **_keywords(options))
    return results if with_lse else (out, no_lse)


@_forward.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype, with_lse: bool, *options: Any) -> Any:
    return _empty_results(q, v.shape[-1], dtype, with_lse)


def _learned(options: Sequence[Any]) -> list[Any]:
    return [*options[:2], *options[2]]


def _like(x: Tensor) -> Tensor:
    """In the order of `x` in memory, which spares autograd a copy, but with the last axis innermost."""
    is_transposed = x.dim() == 4 and x.stride(1) < x.stride(2)
    return x.new_empty(x.transpose(1, 2).shape).transpose(1, 2) if is_transposed else x.new_empty(x.shape)


@define(
    "attention_backward",
    "Tensor d_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor? d_lse, int[] wrt, "
    + _SCHEMA,
    "Tensor[]",
)
def _backward(*arguments: Any) -> list[Tensor]:
    """`wrt` numbers the bias, the sinks and the arrays of `score`."""
    arrays, (d_lse, wrt), options = arguments[:6], arguments[6:8], arguments[8:]
    gradients, learned = [_like(x) for x in arrays[1:4]], [_learned(options)[number] for number in wrt]
    return [
        *attending.attention_backward(
            *arrays, d_lse=d_lse, wrt=learned, gradients=gradients, **_keywords(options)
        )
    ]


@_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    learned = [_learned(arguments[8:])[number] for number in arguments[7]]
    return [*map(_like, arguments[1:4]), *(x.new_empty(x.shape, dtype=torch.float32) for x in learned)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    bias, sinks, score_arrays, mask_arrays, *rest = inputs[5:]
    ctx.counts, ctx.settings = (len(score_arrays), len(mask_arrays)), rest[6:]
    ctx.save_for_backward(*inputs[:3], *output, bias, sinks, *rest[:6], *score_arrays, *mask_arrays)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
    """The forward schedule is not used, since it was chosen for another kernel."""
    (q, k, v, out, lse, bias, sinks, *rest), (of_score, of_mask) = ctx.saved_tensors, ctx.counts
    arrays, (*settings, target, _, device) = rest[6:], ctx.settings
    options = bias, sinks, arrays[:of_score], arrays[of_score:], *rest[:6], *settings, target, None, device
    needs = _learned(ctx.needs_input_grad[5:] if of_score else [*ctx.needs_input_grad[5:7], []])
    wrt = [number for number, is_needed in enumerate(needs) if is_needed]
    d_out = torch.zeros_like(out) if d_out is None else d_out
    dq, dk, dv, *more = _backward(d_out, q, k, v, out, lse, d_lse, wrt, *options)
    d_bias, d_sinks, *of_arrays = map(dict(zip(wrt, more, strict=True)).get, range(len(needs)))
    others = [None] * (len(ctx.needs_input_grad) - 5 - _LEARNED - 1)
    return dq, dk, dv, None, None, d_bias, d_sinks, of_arrays, [None] * of_mask, *others


_forward.register_autograd(_gradients, setup_context=_save)


def _scale_tensor(scale: Any, q: Tensor) -> Any:
    return q.new_full((), scale, dtype=torch.float32) if isinstance(scale, int | float) else scale


def _options(
    q: Tensor,
    causal: Any,
    scale: Any,
    score: Any = None,
    mask: Any = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    seed: Any = None,
    sinks: Tensor | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    q_scale: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    deterministic: bool = False,
    **place: Any,
) -> tuple[Any, ...]:
    """The keywords of a call, as `_OPTIONS` lists them."""
    check_dropout(dropout)
    if dropout and seed is None:
        seed = torch.randint(2**63 - 1, (1,), device=q.device)
    elif seed is not None and not isinstance(seed, Tensor):
        seed = q.new_full((1,), seed - 2**64 if seed >= 2**63 else seed, dtype=torch.int64)
    (score, score_arrays), (mask, mask_arrays) = (
        closures.numbered("score", score, q),
        closures.numbered("mask", mask, q),
    )
    scales = [_scale_tensor(each, q) for each in (q_scale, k_scale, v_scale)]
    aligned = "bottom_right" if causal is True else causal or None
    arrays = bias, sinks, score_arrays, mask_arrays, seed, query_starts, key_starts, *scales
    return *arrays, score, mask, aligned, scale, float(dropout), bool(deterministic), *place_of(**place)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: Any = False,
    scale: Any = None,
    *,
    return_lse: bool = False,
    out: Tensor | None = None,
    **keywords: Any,
) -> Any:
    options = _options(q, causal, scale, **keywords)
    tensors = [q, k, v, *_learned(options), *options[3], *options[4:10]]
    is_learning = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    dtype = q.dtype if q.element_size() > 1 else torch.bfloat16 if out is None else out.dtype
    result, lse = _forward(q, k, v, dtype, bool(return_lse) or is_learning, *options)
    return (delivered(result, out), lse) if return_lse else delivered(result, out)


def attention_backward(
    d_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: Any = False,
    scale: Any = None,
    *,
    d_lse: Tensor | None = None,
    wrt: Sequence[Tensor] = (),
    gradients: Sequence[Tensor] | None = None,
    **keywords: Any,
) -> tuple[Tensor, ...]:
    """It has no gradient of its own, so a second derivative raises."""
    if keywords.get("dropout") and keywords.get("seed") is None:
        raise LaunchError(attending.NO_SEED)
    options = _options(q, causal, scale, **keywords)
    numbers = [[n for n, each in enumerate(_learned(options)) if each is array] for array in wrt]
    if not all(numbers):
        raise LaunchError(attending.NOT_LEARNED)
    results = _backward(d_out, q, k, v, out, lse, d_lse, [each[0] for each in numbers], *options)
    return (*map(delivered, results[:3], gradients or [None] * 3), *results[3:])


@define(
    "decoding",
    "Tensor q, Tensor cache, Tensor? v_cache, Tensor block_table, Tensor seq_lens, float? scale, "
    "int value_dim, bool with_lse, bool causal, SymInt? window, Tensor? sinks, "
    "Tensor? k_scale, Tensor? v_scale",
    "(Tensor, Tensor)",
)
def _decoding(q: Tensor, cache: Tensor, v_cache: Tensor | None, *rest: Any) -> Any:
    """Without `v_cache`, the cache is latent."""
    table, lengths, scale, value_dim, with_lse, causal = rest[:6]
    keywords = {"scale": scale, "return_lse": with_lse, "causal": causal} | placed(*rest[10:])
    if v_cache is None:
        results = attending.latent_attention(q, cache, table, lengths, value_dim, **keywords)
    else:
        keywords |= zip(("window", "sinks", "k_scale", "v_scale"), rest[6:], strict=False)
        results = attending.paged_attention(q, cache, v_cache, table, lengths, **keywords)
    return results if with_lse else (results, q.new_empty(0, dtype=torch.float32))


@_decoding.register_fake
def _(q: Tensor, cache: Tensor, v_cache: Tensor | None, *rest: Any) -> Any:
    return _empty_results(q, rest[3] if v_cache is None else v_cache.shape[-1], q.dtype, rest[4])


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float | None = None,
    *,
    causal: bool = True,
    window: int | None = None,
    sinks: Tensor | None = None,
    k_scale: Any = None,
    v_scale: Any = None,
    return_lse: bool = False,
    out: Tensor | None = None,
    **place: Any,
) -> Any:
    more = window, sinks, _scale_tensor(k_scale, q), _scale_tensor(v_scale, q), *place_of(**place)
    result, lse = _decoding(q, k_cache, v_cache, block_table, seq_lens, scale, 0, return_lse, causal, *more)
    return (delivered(result, out), lse) if return_lse else delivered(result, out)


def latent_attention(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    value_dim: int = 512,
    scale: float | None = None,
    *,
    causal: bool = True,
    return_lse: bool = False,
    out: Tensor | None = None,
    **place: Any,
) -> Any:
    more = *[None] * 4, *place_of(**place)
    result, lse = _decoding(
        q, cache, None, block_table, seq_lens, scale, value_dim, return_lse, causal, *more
    )
    return (delivered(result, out), lse) if return_lse else delivered(result, out)
