"""The ops of a graph that stay whole, because a kernel of `mlsysc.ops` runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mlsysc.ops import attending, gemm
from mlsysc.torch import attention
from mlsysc.torch.sizes import static

aten = torch.ops.aten


@dataclass(frozen=True)
class Kernel:
    run: Callable[..., Any]
    """Takes the keywords `target` and `device`, the results to fill, and then the op's arguments."""
    suits: Callable[..., bool]
    """Takes the op's arguments, as they were during tracing."""


KERNELS: dict[Any, Kernel] = {}


def _runs(op: Any, suits: Callable[..., bool] = lambda *_: True) -> Callable[[Any], Any]:
    return lambda run: KERNELS.setdefault(op, Kernel(run, suits))


@_runs(attention.FORWARD)
def _attend(place: dict[str, Any], out: list[Tensor], q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> None:
    causal, scale = rest[2:4]
    attending.attention(q, k, v, causal and "top_left", scale, out=out[0], **place)


def _has_groups_of_rows(a: Tensor, b: Tensor, ends: Tensor | None = None, bias: Any = None, *_: Any) -> bool:
    is_fixed = all(static(size) for size in b.shape)
    return (a.dim(), b.dim()) == (2, 3) and is_fixed and ends is not None and bias is None


@_runs(aten._grouped_mm.default, _has_groups_of_rows)
def _grouped_mm(
    place: dict[str, Any], out: list[Tensor], a: Tensor, b: Tensor, ends: Tensor, *_: Any
) -> None:
    gemm.grouped_matmul(a, b, ends, out=out[0], **place)
