"""The ops of a graph that stay whole, because a kernel of `mlsysc.ops` runs them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from mlsysc.compiler.parallel import Job
from mlsysc.ops import attending, gemm
from mlsysc.ops.convolution import conv2d
from mlsysc.ops.variants import first_launch
from mlsysc.torch import attention
from mlsysc.torch.decompositions import ROW_BYTES
from mlsysc.torch.nodes import device_of, is_tensor, results_of, signature_of, value_of
from mlsysc.torch.settings import Settings
from mlsysc.torch.sizes import count, example, memory_order, static

aten = torch.ops.aten


@dataclass(frozen=True)
class Kernel:
    run: Callable[..., Any]
    """Takes the keywords `target` and `device`, the results to fill, and then the op's arguments, and gives
    the results. One that nothing reads is None, and one whose strides are the usual ones may be made anew.
    Only its programs may write them, since later calls skip all else."""
    suits: Callable[..., bool]
    """Takes the op's arguments, as they were during tracing."""
    is_known_ahead: bool
    """Whether `first_launch` can tell what `run` would compile. If not, asking would run it."""


KERNELS: dict[Any, Kernel] = {}


def _runs(op: Any, suits: Callable[..., bool] = lambda *_: True, is_known_ahead: bool = True) -> Any:
    return lambda run: KERNELS.setdefault(op, Kernel(run, suits, is_known_ahead))


def jobs_ahead(nodes: Iterable[fx.Node], settings: Settings) -> Iterator[Job]:
    """What the kernels of `nodes` will compile at their first call, so that it can join the regions."""

    def like(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return torch.empty_strided(
            *([*map(example, each)] for each in (x.shape, x.stride())), dtype=x.dtype, device=x.device
        )

    for node in {signature_of(node): node for node in nodes if KERNELS[node.target].is_known_ahead}.values():
        with unset_fake_temporarily():
            out = [like(x) for x in wanted_results(node)]
            args = fx.map_arg(node.args, lambda operand: like(value_of(operand)))
            call = partial(KERNELS[node.target].run, place_of(node, settings), out, *args)
            job = first_launch(call).variant.job()
        yield job


def place_of(node: fx.Node, settings: Settings) -> dict[str, Any]:
    return {"target": settings.target(device_of(node)), "device": settings.device}


def wanted_results(node: fx.Node) -> list[Tensor | None]:
    used = set() if is_tensor(node) else {user.args[1] for user in node.users}
    return [x if at == 0 or at in used else None for at, x in enumerate(results_of(node))]


def _keywords(bias: Any, seed: Any, causal: bool, scale: Any, dropout: float, _: Any) -> dict[str, Any]:
    return {"bias": bias, "seed": seed, "causal": causal and "top_left", "scale": scale, "dropout": dropout}


@_runs(attention.FORWARD)
def _attend(place: dict[str, Any], out: list[Any], q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
    wants_lse = out[1] is not None
    results = attending.attention(q, k, v, **_keywords(*rest), return_lse=wants_lse, out=out[0], **place)
    return results if wants_lse else out


@_runs(attention.BACKWARD)
def _attend_backward(place: dict[str, Any], out: list[Any], *args: Any) -> Any:
    (d_out, q, k, v, result, lse), keywords = args[:6], _keywords(*args[6:])
    learned = [keywords["bias"]] if out[3:] else []
    keywords |= {"wrt": learned, "gradients": out[:3], **place}
    keywords["deterministic"] = torch.are_deterministic_algorithms_enabled()
    results = attending.attention_backward(d_out, q, k, v, result, lse, **keywords)
    return [*results[:3], *(x.to(bias.dtype) for x, bias in zip(results[3:], learned, strict=True))]


def _called_by_pytorch(op: Any, empty: Callable[..., Any], *args: Any) -> Any:
    """Our attention also stands where PyTorch runs the ops, as in a `cond` or after `nonzero`."""
    place = {"device": "auto" if args[0].is_cuda else "sim"}
    return KERNELS[op].run(place, list(empty(*args)), *args)


for _op, _empty in (
    (attention.FORWARD, attention.empty_results),
    (attention.BACKWARD, attention.empty_gradients),
):
    torch.library.impl(_op.name(), ("cpu", "cuda"), partial(_called_by_pytorch, _op, _empty))


def _has_groups_of_rows(a: Tensor, b: Tensor, ends: Tensor | None = None, bias: Any = None, *_: Any) -> bool:
    is_fixed = all(static(size) for size in b.shape)
    return (a.dim(), b.dim()) == (2, 3) and is_fixed and ends is not None and bias is None


@_runs(aten._grouped_mm.default, _has_groups_of_rows, is_known_ahead=False)
def _grouped_mm(place: dict[str, Any], out: list[Tensor], a: Tensor, b: Tensor, ends: Tensor, *_: Any) -> Any:
    return gemm.grouped_matmul(a, b, ends, out=out[0], **place)


def _needs_rearranging(x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> bool:
    """Linalg fuses a convolution with its neighbours, but wants aligned rows of all the channels."""
    *steps, transposed, _, groups = settings
    numbers = [*x.shape[1:], *weight.shape, groups, *(number for each in steps for number in each)]
    if x.dim() != 4 or transposed or x.dtype not in (torch.float16, torch.bfloat16):
        return False
    if None in map(static, numbers) or static(x.numel() * weight.numel()) == 0:
        return False
    has_rows = memory_order(x)[-1] == 1 and x.shape[1] * x.itemsize % ROW_BYTES == 0
    return bool(groups != 1 or not (has_rows or count(weight.shape[2:]) == 1))


@_runs(aten.convolution.default, _needs_rearranging)
def _convolve(place: dict[str, Any], out: list[Tensor], *args: Any) -> Any:
    x, weight, bias, stride, padding, dilation, _, _, groups = args
    return conv2d(x, weight, bias, stride, padding, dilation, groups, out=out[0], **place)
