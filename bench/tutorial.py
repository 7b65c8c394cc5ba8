"""Time the tutorial's kernels, and `mlsysc.lang`'s sort and top-k.

    python bench/tutorial.py [--group tutorial|order] [--quick] [--json tutorial.json]

A ratio is the peer's time over ours. Where memory is the limit, the peer is a copy that moves the least bytes
that the work needs; otherwise it is PyTorch. It needs a GPU and a CUDA build of PyTorch.
"""

import functools
import math
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from products import parser_for
from races import Race, copy_of, error, run

from mlsysc import lang

EXAMPLES = Path(__file__).parent.parent / "examples" / "lang"
ELEMENTS = 1 << 26


def example(file: str, name: str = "") -> Any:
    return runpy.run_path(str(EXAMPLES / f"{file}.py"))[name or file]


def normal(*shape: int, dtype: str = "bfloat16") -> Any:
    import torch

    return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")


@lang.kernel
def each_row(x: Any, *, formula: Callable[..., Any], height: int, width: int) -> Any:
    y = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], height)):
        y.store((i * height, 0), formula(x.load((i * height, 0), (height, width)).to(lang.f32)))
    return y


@lang.kernel
def top_eight(x: Any, *, height: int = 16, width: int = 256) -> Any:
    values, places = lang.empty((x.shape[0], 8), x.dtype), lang.empty((x.shape[0], 8), lang.i64)
    for i in lang.grid(lang.cdiv(x.shape[0], height)):
        for out, tile in zip(
            (values, places), lang.topk(x.load((i * height, 0), (height, width)), 8), strict=True
        ):
            out.store((i * height, 0), tile)
    return values, places


def race(
    group: str,
    name: str,
    inputs: Callable[[], Any],
    ours: Any,
    exact: Callable[..., Any],
    moved: int = 0,
    operations: float = 0,
    peer: Callable[..., Any] | None = None,
) -> Race:
    """`exact` gives the first result from inputs in f32. With no `peer`, that is a copy of `moved` bytes."""

    def errors(result: Any, *given: Any) -> list[float]:
        wide = [x.float() if hasattr(x, "dtype") and x.is_floating_point() else x for x in given]
        return [error(result[0] if isinstance(result, tuple) else result, exact(*wide))]

    def prepare(*given: Any) -> Any:
        return copy_of(moved) if peer is None else functools.partial(peer, *given)

    return Race(group, name, operations or moved, inputs, ours, prepare, errors, is_one_program=False)


def order() -> Iterator[Race]:
    sort = each_row.specialize(formula=lang.sort, height=4, width=1024)
    cases = {
        "top-8 of 256": (256, top_eight, lambda x: x.topk(8)[0]),
        "sort 1024": (1024, sort, lambda x: x.sort()[0]),
    }
    for name, (width, ours, exact) in cases.items():
        inputs = lambda width=width: [normal(ELEMENTS // 4 // width, width, dtype="float32")]  # noqa: E731
        yield race("order", name, inputs, ours, exact, ELEMENTS, peer=exact)


def delta_rule_by_token(q: Any, k: Any, v: Any, g: Any, beta: Any) -> Any:
    state, out = q.new_zeros(len(q), q.shape[2], q.shape[2]), v.clone()
    for at in range(q.shape[1]):
        key, state = k[:, at, None], state * g[:, at, None, None].exp()
        state = state + beta[:, at, None, None] * key.mT @ (v[:, at, None] - key @ state)
        out[:, at] = (q[:, at, None] @ state)[:, 0]
    return out


def chapters() -> Iterator[Race]:
    import torch
    from torch.nn import functional

    def chapter(name: str, *rest: Any, file: str = "", **keywords: Any) -> Race:
        return race("tutorial", name, rest[0], example(file or name, name), *rest[1:], **keywords)

    def norm(x: Any, gain: Any, bias: Any) -> Any:
        return functional.layer_norm(x, x.shape[1:], gain, bias)

    def norm_inputs() -> list[Any]:
        return [normal(ELEMENTS // 4096, 4096), normal(4096), normal(4096)]

    def norm_gradient(dy: Any, x: Any, *rest: Any) -> Any:
        return torch.autograd.grad(norm(x.requires_grad_(), *rest), x, dy)[0]

    def dropped(x: Any, p: float, seed: int) -> Any:
        kept = example("dropout")(torch.ones_like(x, dtype=torch.bfloat16), p, seed) != 0
        assert abs(kept.float().mean() - (1 - p)) < 0.001
        return x * kept / (1 - p)

    def route(scores: Any) -> Any:
        return scores.topk(8)[0].softmax(1)

    def attend(q: Any, k: Any, v: Any, scale: float) -> Any:
        return functional.scaled_dot_product_attention(q, k, v, scale=scale)

    def delta_inputs() -> list[Any]:
        q, k, v = normal(3, 256, 1024, 64, dtype="float16")
        g, beta = normal(2, 256, 1024, dtype="float32")
        return [q, functional.normalize(k, dim=2), v, functional.logsigmoid(g + 3), beta.sigmoid()]

    size, heads = 4096, (2, 16, 4096, 128)
    yield chapter("vector_add", lambda: list(normal(2, ELEMENTS, dtype="float32")), torch.add, 12 * ELEMENTS)
    yield chapter("softmax", lambda: [normal(ELEMENTS // 8192, 8192)], lambda x: x.softmax(1), 4 * ELEMENTS)
    linear = functional.linear
    yield chapter("gemm", lambda: list(normal(2, size, size)), linear, operations=2 * size**3, peer=linear)
    yield chapter("dropout", lambda: [normal(ELEMENTS), 0.25, 7], dropped, 4 * ELEMENTS)
    yield chapter("layer_norm", norm_inputs, norm, 4 * ELEMENTS)
    with_gradient = lambda: [norm_inputs()[0], *norm_inputs()]  # noqa: E731
    yield chapter("layer_norm_backward", with_gradient, norm_gradient, 6 * ELEMENTS, file="layer_norm")
    yield chapter("routing", lambda: [normal(65536, 256, dtype="float32")], route, ELEMENTS, peer=route)
    qkv, operations = lambda: [*normal(3, *heads, dtype="float16"), 0.09], 4 * math.prod(heads) * heads[2]
    yield chapter("attention", qkv, attend, operations=operations, peer=attend)
    yield chapter("delta_rule", delta_inputs, delta_rule_by_token, 8 * 256 * 1024 * 64)


if __name__ == "__main__":
    races = [*chapters(), *order()]
    sys.exit(run(races, parser_for(__doc__)))
