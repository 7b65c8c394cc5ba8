"""What is broken up while a graph is traced, so that the table needs few ops.

Most decompositions are PyTorch's. Those here return `NotImplemented` to keep an op as it is.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions, remove_decompositions
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from mlsysc.torch import randomness
from mlsysc.torch.sizes import are_equal, example, memory_order, static

aten = torch.ops.aten
ROW_BYTES = 16
"""Rows that are a multiple of this can be copied by TMA."""
LEAST_PADDED = 256
"""A product is worth copies of its factors if it has this many rows, columns and terms."""

_BEYOND_THE_CORE = """_adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _log_softmax _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _softmax addmv arange
    batch_norm_backward dist elu hardtanh leaky_relu linalg_vector_norm native_batch_norm
    native_group_norm native_layer_norm permute_copy"""
# PyTorch's own kernel is left to run where ours does not, and its pieces would only be slower.
_KEPT = (aten._scaled_dot_product_flash_attention_for_cpu.default, aten.baddbmm, aten.sum, aten.gelu_backward)
_OURS: dict[Any, Callable[..., Any]] = {}
_RANDOM: dict[Any, Callable[..., Any]] = {}


def decompositions(fuses_random_ops: bool) -> dict[Any, Callable[..., Any]]:
    return _of_pytorch() | _OURS | (_RANDOM if fuses_random_ops else {})


@functools.cache
def _of_pytorch() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(aten, name) for name in _BEYOND_THE_CORE.split()])
    table = {**core_aten_decompositions(), **more}
    remove_decompositions(table, _KEPT)
    return table


def _decomposes(table: dict[Any, Callable[..., Any]], op: Any) -> Callable[[Any], Any]:
    return lambda function: table.setdefault(op, function)


def in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x`, with its axes in this order in memory."""
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(x.dim())])


@_decomposes(_OURS, aten.split_with_sizes.default)
def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(len(sizes))]


@_decomposes(_OURS, aten.index_put.default)
def _masked_put(x: Tensor, indices: Sequence[Tensor | None], value: Tensor, accumulate: bool = False) -> Any:
    """`x[mask] = number` needs no count of the mask."""
    *whole, mask = indices
    if mask is None or mask.dtype != torch.bool or value.dim() or any(index is not None for index in whole):
        return NotImplemented
    mask = mask.to(x.device).reshape(*mask.shape, *[1] * (x.dim() - len(whole) - mask.dim()))
    return in_order(torch.where(mask, x + value if accumulate else value, x), memory_order(x))


def _padded(x: Tensor, rows: int, columns: int) -> Tensor:
    if not rows and not columns:
        return x
    if memory_order(x) == (1, 0):
        return _padded(x.T, columns, rows).T
    return functional.pad(x, (0, columns, 0, rows))


@_decomposes(_OURS, aten.mm.default)
def _aligned_product(a: Tensor, b: Tensor, bias: Tensor | None = None, **scales: Any) -> Any:
    """A large product of rows that are not aligned, as over a vocabulary of 50,257, gets padded factors."""
    sizes = a.shape[0], a.shape[1], b.shape[1]
    if a.element_size() != 2 or any(example(size) < LEAST_PADDED for size in sizes):
        return NotImplemented
    a_is_flipped, b_is_flipped = (memory_order(x) == (1, 0) for x in (a, b))
    m, k, n = (
        -(static(size) or 0) % (ROW_BYTES // 2) if is_row else 0
        for size, is_row in zip(sizes, (a_is_flipped, b_is_flipped or not a_is_flipped, True), strict=True)
    )
    if not (m or k or n) or (bias is not None and bias.shape != b.shape[1:]):
        return NotImplemented
    a, b = _padded(a, m, k), _padded(b, k, n)
    product = a @ b if bias is None else torch.addmm(functional.pad(bias, (0, n)), a, b, **scales)
    return product[: sizes[0], : sizes[2]].contiguous()


@_decomposes(_OURS, aten.addmm.default)
def _aligned_biased_product(bias: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Any:
    return _aligned_product(a, b, bias, **scales)


class _Patches:
    """Windows that tile an image, as a vision transformer's do, are the rows of a plain product."""

    def __init__(self, x: Tensor, weight: Tensor) -> None:
        (self.images, self.channels), self.taps = x.shape[:2], weight.shape[2:]
        self.down, self.across = x.shape[2] // self.taps[0], x.shape[3] // self.taps[1]
        self.inner = (1, 2, 3) if x.is_contiguous() else (2, 3, 1)
        """The order of a window's axes within a row."""
        self.order = 0, 2, 4, *((1, 3, 5)[axis - 1] for axis in self.inner)
        self.shape = self.images, self.channels, self.down, self.taps[0], self.across, self.taps[1]

    @staticmethod
    def of(x: Tensor, weight: Tensor, *settings: Any) -> "_Patches | None":
        stride, padding, dilation, transposed, _, groups = settings
        wanted = [*weight.shape[2:], 0, 0, 1, 1, 1]
        is_tiling = (
            x.dim() == 4 and not transposed and are_equal([*stride, *padding, *dilation, groups], wanted)
        )
        return _Patches(x, weight) if is_tiling and static(x.numel() * weight.numel()) != 0 else None

    def rows(self, x: Tensor) -> Tensor:
        x = x[:, :, : self.down * self.taps[0], : self.across * self.taps[1]]
        return x.reshape(self.shape).permute(self.order).flatten(3).flatten(0, 2)

    def filters(self, weight: Tensor) -> Tensor:
        return weight.permute(0, *self.inner).flatten(1)

    def image(self, rows: Tensor, x: Tensor) -> Tensor:
        """The inverse of `rows`, with zeros where no window is."""
        covered = _unpermuted(rows, self.shape, self.order).flatten(4).flatten(2, 3)
        if not are_equal(covered.shape, x.shape):
            covered = functional.pad(covered, (0, x.shape[3] % self.taps[1], 0, x.shape[2] % self.taps[0]))
        return covered


def _unpermuted(x: Tensor, shape: Sequence[int], order: Sequence[int]) -> Tensor:
    """The tensor of `shape` whose elements, with its axes in `order`, are those of `x`."""
    return x.view([shape[axis] for axis in order]).permute([order.index(at) for at in range(len(order))])


def _format_of(x: Tensor, weight: Tensor) -> torch.memory_format:
    """That of a convolution's results."""
    is_last = torch.channels_last in map(suggest_memory_format, (x, weight))
    return torch.channels_last if is_last else torch.contiguous_format


@_decomposes(_OURS, aten.convolution.default)
def _product_of_patches(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    if not (patches := _Patches.of(x, weight, *settings)) or are_equal(patches.taps, (1, 1)):
        return NotImplemented
    rows, filters = patches.rows(x), patches.filters(weight)
    product = rows @ filters.T if bias is None else torch.addmm(bias, rows, filters.T)
    result = product.view(patches.images, patches.down, patches.across, -1).permute(0, 3, 1, 2)
    return result.contiguous(memory_format=_format_of(x, weight))


@_decomposes(_OURS, aten.convolution_backward.default)
def _gradients_of_patches(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Any:
    if not (patches := _Patches.of(x, weight, *settings[:-1])):
        return NotImplemented
    if x.is_cuda and x.itemsize > 2 and are_equal(patches.taps, (1, 1)):
        return NotImplemented  # By default, PyTorch lets a convolution use tf32, and no product.
    rows, form = gradient.permute(0, 2, 3, 1).flatten(0, 2), _format_of(x, weight)
    makers = (
        lambda: patches.image(rows @ patches.filters(weight), x).contiguous(memory_format=form),
        lambda: _unpermuted(rows.T @ patches.rows(x), weight.shape, (0, *patches.inner)).contiguous(
            memory_format=form
        ),
        lambda: rows.sum(0),
    )
    return tuple(make() if is_wanted else None for make, is_wanted in zip(makers, settings[-1], strict=True))


def _drawn(distribution: Any, shape: Sequence[int], dtype: Any = None, device: Any = None, **_: Any) -> Any:
    dtype = dtype or torch.get_default_dtype()
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return NotImplemented
    return distribution(randomness.new_seed(device or torch.device("cpu")), shape, dtype)


def _drawn_like(distribution: Any, x: Tensor, **settings: Any) -> Any:
    like = torch.empty_like(x, **settings)
    order = memory_order(like)
    drawn = _drawn(distribution, [x.shape[axis] for axis in order], like.dtype, like.device)
    return drawn if drawn is NotImplemented else drawn.permute([order.index(at) for at in range(x.dim())])


for _name, _distribution in {"rand": randomness.uniform, "randn": randomness.normal}.items():
    _RANDOM[getattr(aten, _name).default] = functools.partial(_drawn, _distribution)
    _RANDOM[getattr(aten, f"{_name}_like").default] = functools.partial(_drawn_like, _distribution)


@_decomposes(_RANDOM, aten.bernoulli.p)
def _bernoulli(x: Tensor, p: float, *, generator: Any = None) -> Any:
    """The mask of stochastic depth, and of dropout by channel."""
    if generator is not None:
        return NotImplemented
    return (_drawn_like(randomness.uniform, x, dtype=torch.float32) < p).to(x.dtype)


@_decomposes(_RANDOM, aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or not 0 < p < 1:
        return NotImplemented
    kept = _drawn_like(randomness.uniform, x, dtype=torch.float32) >= p
    return x * kept * (1 / (1 - p)), kept
