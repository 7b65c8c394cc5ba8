"""Attention over whole sequences, and its gradients. `decoding.py` has attention from a paged cache."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlsysc.ops.attending.arguments import Checked, Keywords, check
from mlsysc.ops.attending.backward_forms import BackwardForm
from mlsysc.ops.attending.decoding import latent_attention, paged_attention
from mlsysc.ops.checks import FP8, HALVES, WIDE_FLOATS, empty_result, mistake, shaped, view_of
from mlsysc.ops.heads import HEAD_DIMS
from mlsysc.ops.places import ScheduleLike
from mlsysc.ops.variants import Placement
from mlsysc.runtime.arrays.pytorch import is_watched

__all__ = ["HEAD_DIMS", "attention", "attention_backward", "latent_attention", "paged_attention"]

NO_SEED = "dropout is given without a seed.\nnote: pass one seed to attention and to attention_backward"
NOT_LEARNED = "wrt lists an array that is not the bias, the sinks or one that score reads"


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool | str = False,
    scale: float | None = None,
    *,
    score: Callable[..., Any] | None = None,
    mask: Callable[..., Any] | None = None,
    bias: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    sinks: Any = None,
    query_starts: Any = None,
    key_starts: Any = None,
    q_scale: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    deterministic: bool = False,
    return_lse: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """`softmax(scale * q @ k^T + bias) @ v`, for arrays of [batch, heads, length, dim].

    `k` and `v` may have fewer heads than `q`. `causal=True` aligns the mask at the bottom right, and
    `"top_left"` at the top left. `score(s, batch, head, query, key)` changes the scaled scores and
    `mask(batch, head, query, key)` says which are visible; both are written with `mlsysc.lang`, and may read
    arrays. A boolean `bias` is True where a key is visible. With `query_starts`, the sequences lie end to end
    in arrays of [tokens, heads, dim]. `deterministic` is for the gradients: this function always is.
    """
    options = Keywords(
        *(causal, scale, score, mask, bias, dropout, seed, sinks),
        *(query_starts, key_starts, q_scale, k_scale, v_scale),
    )
    call, torch = check(q, k, v, options, bool(return_lse)), sys.modules.get("torch")
    if torch and call.score and callable(score) and is_watched(torch, "attention", call.score.arrays):
        from mlsysc.torch import functions  # Only a learned array inside `score` needs a gradient.

        settings = {"deterministic": deterministic, "return_lse": return_lse, "out": out}
        return functions.attention(
            q, k, v, **vars(options), **settings, target=target, schedule=schedule, device=device
        )
    form = call.form
    if out is not None:
        types = WIDE_FLOATS if form.dtype in FP8 else (form.dtype,)
        form = replace(form, result=shaped("out", out, types, call.result_shape).dtype.name)
    if call.q.is_empty:
        empty = empty_result(q, call.result_shape, form.result) if out is None else out
        return (empty, empty_result(q, call.result_shape[:-1], "f32")) if return_lse else empty
    place = Placement(target, schedule, device, call.q.device)
    return place.run(form, call.lengths, call.arguments, (out, None) if return_lse else out)


def attention_backward(
    d_out: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    causal: bool | str = False,
    scale: float | None = None,
    *,
    deterministic: bool = False,
    d_lse: Any = None,
    wrt: Sequence[Any] = (),
    gradients: Sequence[Any] | None = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
    **keywords: Any,
) -> tuple[Any, ...]:
    """The gradients of `q`, `k` and `v`, from that of the result and what `attention` gave with `return_lse`.

    It takes the keywords of that call, `seed` included. `wrt` lists more arrays to give gradients for, in
    f32: the bias, the sinks, or any that `score` reads. `gradients` are arrays to put the first three in.
    """
    keywords.pop("return_lse", None)
    if unknown := sorted(keywords.keys() - vars(Keywords()).keys()):
        raise TypeError(f"attention_backward() got an unexpected keyword argument {unknown[0]!r}")
    options = Keywords(causal, scale, **keywords)
    if options.dropout and options.seed is None:
        raise mistake(NO_SEED)
    if any(each is not None for each in (options.q_scale, options.k_scale, options.v_scale)):
        raise mistake("attention with q_scale, k_scale or v_scale has no gradient", "scale the arrays first")
    dtype = view_of("q", q, HALVES).dtype.name
    call = check(q, k, v, options, learns_bias=any(each is options.bias for each in wrt))
    rows, wanted = call.result_shape[:-1], [_name_of(each, options, call) for each in wrt]
    for name, array in (("d_out", d_out), ("out", out)):
        shaped(name, array, (dtype,), call.result_shape)
    sums = {"lse": lse} if d_lse is None else {"lse": lse, "d_lse": d_lse}
    for name, array in sums.items():
        shaped(name, array, ("f32",), rows)
    is_fixed = bool(deterministic) or _pytorch_is_deterministic()
    if is_fixed and any(name.startswith("score") for name in wanted):
        raise mistake(
            "the gradient of an array that score reads is added in any order, so it is not deterministic",
            "pass its effect as bias=, or detach it",
        )
    if gradients is not None and len(gradients) != 3:
        raise mistake(f"gradients has {len(gradients)} arrays", "it needs one for each of q, k and v")
    for number, (given, like) in enumerate(zip(gradients or (), (q, k, v), strict=False)):
        if given is not None:
            shaped(f"gradients[{number}]", given, (dtype,), tuple(like.shape))
    outs = list(gradients or [None] * 3)
    if call.q.is_empty or not call.lengths.keys:
        made = [*zip(outs, (q, k, v), [dtype] * 3, strict=True), *((None, each, "f32") for each in wrt)]
        zeros = tuple(_zeros(given, like, type) for given, like, type in made)
        for name, gradient in zip(wanted, zeros[3:], strict=True):
            if name == "sinks" and d_lse is not None:  # With no keys, the log-sum is the sink itself.
                gradient[...] = d_lse.sum((0, *range(2, len(rows))))
        return zeros
    distinct = tuple(dict.fromkeys(wanted))
    form = BackwardForm(call.form, d_lse is not None, distinct, is_fixed)
    place = Placement(target, schedule, device, call.q.device)
    arguments = [*call.arguments, d_out, out, *sums.values()]
    results = place.run(form, None, arguments, (*outs, *[None] * len(distinct)))
    more = (
        results[3 + distinct.index(name)].reshape(each.shape) for name, each in zip(wanted, wrt, strict=True)
    )
    return (*results[:3], *more)


def _name_of(array: Any, options: Keywords, call: Checked) -> str:
    named = {"bias": options.bias, "sinks": options.sinks}
    named |= {f"score.{n}": each for n, each in enumerate(call.score.arrays if call.score else ())}
    names = [name for name, each in named.items() if each is array and each is not None]
    if not names:
        raise mistake(NOT_LEARNED)
    if len(names) > 1:
        raise mistake(
            f"one array is both {' and '.join(names)}", "for its gradient, pass a copy as one of them"
        )
    view_of(f"{names[0]}, which wrt lists,", array, (*WIDE_FLOATS, "f64"))
    return names[0]


def _pytorch_is_deterministic() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.are_deterministic_algorithms_enabled())


def _zeros(given: Any, like: Any, dtype: str) -> Any:
    result = empty_result(like, tuple(like.shape), dtype) if given is None else given
    result[...] = 0
    return result
