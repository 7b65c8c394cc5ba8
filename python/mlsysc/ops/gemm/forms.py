"""Checks the arguments of a product, and reduces them to its form: all that its kernels are compiled for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mlsysc.ops.checks import FLOAT_TYPES, FP8, check_activation, mistake, result_type, shaped, view_of
from mlsysc.runtime.arrays.view import View

BLOCK = 128
"""The elements along an axis that share a block scale."""
FACTOR_TYPES = ("f16", "bf16", "f32", *FP8, "i8")

Shape = tuple[int, ...]
Size = int | str | None
"""As in `lang.array`: a number, a name that sizes agree under, or None for any."""


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: tuple[Size, ...] | None
    """As the caller sees it. None is a Python number."""
    flipped: bool = False
    """Whether its columns are contiguous, so that the kernel takes it with its last two axes swapped."""


@dataclass(frozen=True)
class ProductForm:
    """M x K by K x N. One of M and K is None: the batch size, which kernels take at run time."""

    operands: tuple[tuple[str, Operand], ...]
    m: int | None
    n: int
    k: int | None
    result: str
    activation: str | None = None
    groups: int | None = None
    is_batched: bool = False
    """Whether A's leading axes are a batch of matrices. Otherwise they are more rows."""
    in_place: bool = False
    """Whether the result overwrites the residual. If not, a kernel may read that at any time."""

    def get(self, name: str) -> Operand | None:
        return dict(self.operands).get(name)

    def __getitem__(self, name: str) -> Operand:
        return dict(self.operands)[name]

    def scale_grain(self, name: str) -> tuple[int | None, int | None]:
        """How many elements share a scale across its factor, and along K. None is all of them."""
        scale = self.get(name)
        if scale is None or scale.shape is None or len(scale.shape) < 2:
            return None, None
        across, along = scale.shape[-2:] if name == "a_scale" else scale.shape[-2:][::-1]
        return None if across == 1 else 1 if across in ("M", self.n) else BLOCK, None if along == 1 else BLOCK

    @property
    def has_block_scales(self) -> bool:
        return any(self.scale_grain(name)[1] for name in ("a_scale", "b_scale"))


def _is_flipped(view: View) -> bool:
    """Whether the columns are contiguous and the rows are not. An array that has no views is left alone."""
    if len(view.shape) < 2 or view.is_empty or not hasattr(view.array, "swapaxes"):
        return False
    down, across = view.byte_strides[-2:]
    return down == view.dtype.size and across != down


def read(
    arrays: Mapping[str, Any], activation: str | None, dtype: Any, out: Any, open_k: bool = False
) -> tuple[ProductForm, int, int]:
    """The form of the operands that were given, the batch size, and the device that holds them.

    With `open_k`, K is the batch size, as in the gradient of a weight.
    """
    a, b = (view_of(name, arrays.get(name), FACTOR_TYPES) for name in "ab")
    if a.dtype is not b.dtype and not (a.dtype.name in FP8 and b.dtype.name in FP8):
        raise mistake(f"a has elements of type {a.dtype}, but b has {b.dtype}", "convert one of them")
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise mistake(
            f"cannot multiply a, of shape {a.shape}, by b, of shape {b.shape}",
            "the shapes must be [..., M, K] and [..., K, N]; pass a weight of shape [N, K] as weight.T",
        )
    check_activation(activation)
    (m, k), n = a.shape[-2:], b.shape[-1]
    groups = _count_groups(a, b, arrays["offsets"]) if "offsets" in arrays else None
    is_batched = groups is None and (len(b.shape) > 2 or (len(a.shape) > 2 and _is_flipped(a)))
    shape = (*(_batch_shape(a, b) if groups is None else ()), m, n)
    rows, depth = (m, "K") if open_k else ("M", k)
    b_batch: tuple[Size, ...] = (None,) * (len(b.shape) - 2) if groups is None else (groups,)
    operands = {
        "a": Operand(a.dtype.name, (*(None,) * (len(a.shape) - 2), rows, depth), _is_flipped(a)),
        "b": Operand(b.dtype.name, (*b_batch, depth, n), _is_flipped(b)),
    }
    for name, array in arrays.items():
        if name == "gate":
            view = shaped(name, array, (b.dtype.name,), b.shape)
            operands[name] = Operand(view.dtype.name, operands["b"].shape, _is_flipped(view))
        elif name == "offsets":
            operands[name] = Operand("i32", b_batch)
        elif name == "bias":
            view = shaped(name, array, FLOAT_TYPES, (n,) if groups is None else (groups, n))
            operands[name] = Operand(view.dtype.name, view.shape)
        elif name == "residual":
            view = shaped(name, array, FLOAT_TYPES, shape)
            operands[name] = Operand(view.dtype.name, (*(None,) * (len(shape) - 2), rows, n))
        elif name in ("a_scale", "b_scale"):
            operands[name] = _scale(name, array, a.shape, b.shape, groups)
    is_exact = a.dtype.is_integer and activation is None and operands.keys() <= {"a", "b", "offsets"}
    result = result_type(dtype, out, a.dtype.name, is_exact)
    in_place = out is not None and out is arrays.get("residual")
    fixed_m, fixed_k = (m, None) if open_k else (None, k)
    form = ProductForm(
        tuple(operands.items()), fixed_m, n, fixed_k, result, activation, groups, is_batched, in_place
    )
    batch_size = k if open_k else m if is_batched else math.prod(a.shape[:-1])
    return form, batch_size, a.device


def _batch_shape(a: View, b: View) -> Shape:
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise mistake(
            f"the batch axes of a, {a.shape[:-2]}, and of b, {b.shape[:-2]}, do not broadcast"
        ) from None


def _count_groups(a: View, b: View, offsets: Any) -> int:
    if len(a.shape) != 2 or len(b.shape) != 3 or not b.shape[0]:
        raise mistake(
            f"a grouped product takes a[M, K] and b[groups, K, N], with at least one group, "
            f"not {a.shape} and {b.shape}"
        )
    return shaped("offsets", offsets, ("i32",), b.shape[:1]).shape[0]


def _scale(name: str, scale: Any, a: Shape, b: Shape, groups: int | None) -> Operand:
    if isinstance(scale, Real):
        return Operand("f32", None)
    view = view_of(name, scale, ("f32",))
    if view.shape in ((), (1,)):
        return Operand("f32", view.shape)
    if len(a) > 2 or (len(b) > 2 and groups is None):
        raise mistake(f"{name} has shape {view.shape}, but a batched product takes one scale for each factor")
    (m, k), n = a, b[-1]
    deep, wide = -(-k // BLOCK), -(-n // BLOCK)
    # Each shape, with the type that it is compiled as. Where two coincide, the later one holds.
    if name == "a_scale":
        shapes: dict[Shape, tuple[Size, ...]] = {(1, 1): (1, 1), (m, 1): ("M", 1), (m, deep): ("M", deep)}
    else:
        choices = [(*b[:-2], *last) for last in ((1, 1), (1, n), (deep, n), (deep, wide))]
        shapes = dict(zip(choices, choices, strict=True))
    if view.shape not in shapes:
        raise mistake(
            f"{name} has shape {view.shape}, which is not a scale by tensor, by row or by block of {BLOCK}",
            f"it may be a number, or have one of the shapes (), {', '.join(map(str, shapes))}",
        )
    # Scales that are kept column by column must not look different at a batch size of 1.
    flipped = view.shape[-1] > 1 and view.byte_strides[-2] == view.dtype.size
    return Operand("f32", shapes[view.shape], flipped and hasattr(scale, "swapaxes"))
