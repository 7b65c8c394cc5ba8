"""Checks the arguments of a product, and reduces them to its form: all that its kernels are compiled for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mlsysc.errors import LaunchError
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.libraries import UnknownDType
from mlsysc.runtime.arrays.view import Unusable, View
from mlsysc.runtime.dtypes import DTYPES

BLOCK = 128
"""The elements along an axis that share a block scale."""
FP8 = ("f8E4M3FN", "f8E5M2")
FACTOR_TYPES = ("f16", "bf16", "f32", *FP8, "i8")
FLOAT_TYPES = ("f16", "bf16", "f32", *FP8)
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")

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
class Form:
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


def mistake(message: str, note: str = "") -> LaunchError:
    return LaunchError(message + (f".\nnote: {note}" if note else ""))


def view_of(name: str, array: Any, types: tuple[str, ...]) -> View:
    """Describe an array whose elements must have one of some types."""
    try:
        view = library_of(array).view(array)
        found = view.dtype.name
    except UnknownDType as error:
        found = str(error)
    except Unusable as error:
        raise mistake(f"{name} {error}") from None
    if found not in types:
        raise mistake(f"{name} has elements of type {found}, which is not supported", _offer(types))
    return view


def _offer(types: tuple[str, ...]) -> str:
    return f"it may be {', '.join(DTYPES[name].torch for name in types)}"


def _is_flipped(view: View) -> bool:
    """Whether the columns are contiguous and the rows are not. An array that has no views is left alone."""
    if len(view.shape) < 2 or view.is_empty or not hasattr(view.array, "swapaxes"):
        return False
    down, across = view.byte_strides[-2:]
    return down == view.dtype.size and across != down


def _result_type(dtype: Any, out: Any, factor: str, is_exact: bool) -> str:
    allowed = (*FLOAT_TYPES, "i32") if is_exact else FLOAT_TYPES
    if dtype is None and out is not None:
        return view_of("out", out, allowed).dtype.name
    if dtype is None:
        return "i32" if is_exact else "bf16" if DTYPES[factor].size == 1 else factor
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    found = next((each for each in allowed if name in (each, DTYPES[each].torch)), None)
    if found is None:
        raise mistake(f"this product cannot have a result of type {name}", _offer(allowed))
    return found


def read(
    arrays: Mapping[str, Any], activation: str | None, dtype: Any, out: Any, open_k: bool = False
) -> tuple[Form, int, int]:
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
    if activation is not None and activation not in ACTIVATIONS:
        raise mistake(f"there is no activation {activation!r}", f"they are {', '.join(ACTIVATIONS)}")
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
            view = _shaped(name, array, (b.dtype.name,), b.shape)
            operands[name] = Operand(view.dtype.name, operands["b"].shape, _is_flipped(view))
        elif name == "offsets":
            operands[name] = Operand("i32", b_batch)
        elif name == "bias":
            view = _shaped(name, array, FLOAT_TYPES, (n,) if groups is None else (groups, n))
            operands[name] = Operand(view.dtype.name, view.shape)
        elif name == "residual":
            view = _shaped(name, array, FLOAT_TYPES, shape)
            operands[name] = Operand(view.dtype.name, (*(None,) * (len(shape) - 2), rows, n))
        elif name in ("a_scale", "b_scale"):
            operands[name] = _scale(name, array, a.shape, b.shape, groups)
    is_exact = a.dtype.is_integer and activation is None and operands.keys() <= {"a", "b", "offsets"}
    result = _result_type(dtype, out, a.dtype.name, is_exact)
    in_place = out is not None and out is arrays.get("residual")
    fixed_m, fixed_k = (m, None) if open_k else (None, k)
    form = Form(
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
    return _shaped("offsets", offsets, ("i32",), b.shape[:1]).shape[0]


def _shaped(name: str, array: Any, types: tuple[str, ...], shape: Shape) -> View:
    view = view_of(name, array, types)
    if view.shape != shape:
        raise mistake(f"{name} has shape {view.shape}, but it should have {shape}")
    return view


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
