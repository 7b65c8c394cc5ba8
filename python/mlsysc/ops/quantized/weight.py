"""A weight in few bits, packed for `quantized_matmul`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mlsysc.ops.checks import WIDE_FLOATS, mistake, result_type, shaped, view_of
from mlsysc.ops.quantized import checkpoints
from mlsysc.ops.quantized.arrays import as_tensor, checked, converted, module_of
from mlsysc.ops.quantized.checkpoints import BITS, MX_BIAS, MX_GROUP, MX_VALUES, Codes
from mlsysc.ops.quantized.packing import BLOCK, LANES, RAISE, pack, unpack

VERSION = 1
"""Of the arrays that `state_dict` gives."""
ARRAYS = ("words", "scales", "zeros", "order")
_FORMATS = ("int4", "int8", "mxfp4")
_LEAST_GRAIN = 16
_ROW_STEP = 16
"""Outputs are padded to a multiple of this, which aligns every row of scales for TMA."""
_NAN_EXPONENT = 255
_MX_TYPES = ("i8", "u8")
"""Of exponents as they are, and with `RAISE` added."""


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """A matrix [N, K], or one for each expert, in 4 or 8 bits. Make it with one of the class methods.

    `shape` and `format` are public. The arrays are in an order of our own, which `state_dict` versions.
    """

    shape: tuple[int, ...]
    format: str
    """One of "int4", "int8" and "mxfp4"."""
    words: Any = field(repr=False)
    """As packing.py describes."""
    scales: Any = field(repr=False)
    """[experts, K / grain, N], where the grain divides both a block and a group."""
    zeros: Any = field(default=None, repr=False)
    """Likewise, or None if all are the middle code."""
    order: Any = field(default=None, repr=False)
    """The input that each column of the codes multiplies, or -1. None if they are in order."""

    @classmethod
    def quantize(cls, w: Any, bits: int | str = 4, group: int | None = 128, symmetric: bool = True) -> Self:
        """Round floats [N, K] or [experts, N, K] to 4 or 8 bits, or to "mxfp4", whose groups have 32."""
        return cls._packed(checkpoints.rounded(w, bits, group, symmetric))

    @classmethod
    def from_gptq(
        cls,
        qweight: Any,
        qzeros: Any,
        scales: Any,
        g_idx: Any = None,
        version: int = 1,
        group: int | None = None,
    ) -> Self:
        """Read GPTQ's tensors. Version 1 stores each zero point less one, and version 2 as it is."""
        return cls._packed(checkpoints.gptq(qweight, qzeros, scales, g_idx, version, group))

    @classmethod
    def from_awq(cls, qweight: Any, qzeros: Any, scales: Any) -> Self:
        """Read AWQ's tensors, in the layout that it calls "gemm"."""
        return cls._packed(checkpoints.awq(qweight, qzeros, scales))

    @classmethod
    def from_compressed_tensors(
        cls,
        packed: Any,
        scale: Any,
        shape: Any,
        zero_point: Any = None,
        g_idx: Any = None,
        group: int | None = None,
    ) -> Self:
        """Read `weight_packed`, `weight_scale`, `weight_shape`, `weight_zero_point` and `weight_g_idx`."""
        return cls._packed(checkpoints.compressed_tensors(packed, scale, shape, zero_point, g_idx, group))

    @classmethod
    def from_mxfp4(cls, blocks: Any, scales: Any) -> Self:
        """Read bytes [experts, N, K / 32, 16] and [experts, N, K / 32]. The first axis may be left out."""
        return cls._packed(checkpoints.mxfp4(blocks, scales))

    @classmethod
    def _packed(cls, given: Codes) -> Self:
        shape, bits = tuple(given.codes.shape), BITS[given.format]
        columns, groups = _arranged(given.groups)
        in_order = np.array_equal(columns[: shape[-1]], np.arange(shape[-1]))
        experts, n = math.prod(shape[:-2]), -(-shape[-2] // _ROW_STEP) * _ROW_STEP

        def stacked(array: Any) -> Any:
            return array.reshape(experts, shape[-2], -1)

        def by_grain(array: Any, dtype: str) -> Any:
            return converted(stacked(array)[..., groups].swapaxes(1, 2), dtype, (experts, len(groups), n))

        codes = stacked(given.codes) if in_order else stacked(given.codes)[..., columns]
        has_zeros = given.zeros is not None and bool((given.zeros != 2 ** (bits - 1)).any())
        if given.format != "mxfp4":
            scales = by_grain(given.scales, view_of("scales", given.scales, WIDE_FLOATS).dtype.name)
        else:
            exponents = by_grain(given.scales, "i16") & 255
            has_room = int(exponents.max()) + RAISE < _NAN_EXPONENT
            scales = converted(exponents + RAISE, "u8") if has_room else converted(exponents, "i8")
        return cls(
            shape,
            given.format,
            pack(converted(codes, "i16", (experts, n, len(columns))), bits),
            scales,
            by_grain(given.zeros, "f16") if has_zeros else None,
            None if in_order else converted(columns, "i32", like=codes),
        )

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(array.nbytes for array in self._arrays().values())

    def dequantize(self, dtype: Any = "f32") -> Any:
        """The weight as floats. In f32, they are exact for MXFP4 and for scales of 16 bits."""
        codes, xp = unpack(self.words, BITS[self.format]), module_of(self.words)
        codes = codes.reshape(*codes.shape[:2], self.scales.shape[1], -1)
        if self.format == "mxfp4":
            signed = converted(np.array([*MX_VALUES, *(-each for each in MX_VALUES)]), "f32", like=codes)
            powers = converted(
                np.append(2.0 ** (np.arange(_NAN_EXPONENT) - MX_BIAS), np.nan), "f32", like=codes
            )
            is_raised = view_of("scales", self.scales, _MX_TYPES).dtype.name == "u8"
            exponents = converted(self.scales, "i32") - RAISE * is_raised & 255
            values, scales = signed[converted(codes, "i32")], powers[exponents]
        else:
            middle = 2 ** (BITS[self.format] - 1)
            zeros = middle if self.zeros is None else self.zeros.swapaxes(1, 2)[..., None]
            values, scales = converted(codes, "f32") - zeros, converted(self.scales, "f32")
        values = (values * scales.swapaxes(1, 2)[..., None]).reshape(*codes.shape[:2], -1)
        *_, n, k = self.shape
        columns = slice(k) if self.order is None else xp.argsort(self.order)[-k:]
        return converted(
            values[:, :n][..., columns].reshape(self.shape), result_type(dtype, None, "f32", False)
        )

    def to(self, device: Any) -> Self:
        """As PyTorch tensors on a device. Only the place changes, never a type."""
        import torch

        return self.map(lambda array: as_tensor(array).to(torch.device(device)))

    def map(self, function: Callable[[Any], Any]) -> Self:
        """With `function` applied to each of its arrays, to move them, as `cupy.asarray` does."""
        return replace(self, **{name: function(array) for name, array in self._arrays().items()})

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}

    def state_dict(self) -> dict[str, Any]:
        """Arrays to save, as with `numpy.savez` or safetensors. `header` starts with their version."""
        header = np.array([VERSION, _FORMATS.index(self.format), *self.shape])
        return {"header": converted(header, "i32", like=self.words), **self._arrays()}

    @classmethod
    def from_state_dict(cls, arrays: Mapping[str, Any]) -> Self:
        """Read what `state_dict` gave."""
        for name in ("header", "words", "scales"):
            if name not in arrays:
                raise mistake(f"these are not the arrays of a QuantizedWeight: {name} is missing")
        version, *rest = checked("header", arrays["header"], ("int32",), 1).tolist()
        if version != VERSION:
            raise mistake(f"header has version {version}", f"this release of mlsysc reads version {VERSION}")
        if len(rest) not in (3, 4) or rest[0] not in range(len(_FORMATS)) or min(rest[1:]) < 1:
            raise mistake(f"header is damaged: {[version, *rest]}")
        weight = cls(tuple(rest[1:]), _FORMATS[rest[0]], *(arrays.get(name) for name in ARRAYS))
        weight._check()
        return weight

    def _check(self) -> None:
        (*experts, n, k), bits = self.shape, BITS[self.format]
        depth = k if self.order is None else len(checked("order", self.order, ("int32",), 1))
        count, blocks, rows = math.prod(experts), -(-depth // BLOCK), -(-n // _ROW_STEP) * _ROW_STEP
        shaped("words", self.words, ("i32",), (count, blocks, rows, LANES * bits))
        is_mx = self.format == "mxfp4"
        found = view_of("scales", self.scales, _MX_TYPES if is_mx else WIDE_FLOATS)
        grains = [MX_GROUP] if is_mx else [BLOCK, 64, 32, _LEAST_GRAIN]
        shapes = [(count, blocks * BLOCK // grain, rows) for grain in grains]
        shaped(
            "scales", self.scales, (found.dtype.name,), found.shape if found.shape in shapes else shapes[0]
        )
        if self.zeros is not None:
            shaped("zeros", self.zeros, ("f16",), found.shape)
        each_once = [-1] * (blocks * BLOCK - k) + [*range(k)]
        if self.order is not None and sorted(self.order.tolist()) != each_once:
            raise mistake(f"order is damaged: it does not name each of the {k} inputs once")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.state_dict(),)


def _unpickled(arrays: Mapping[str, Any]) -> QuantizedWeight:
    return QuantizedWeight.from_state_dict(arrays)


def _arranged(groups: Any) -> tuple[Any, Any]:
    """The inputs sorted by group, with -1 to pad each group to whole grains; and the group of each grain."""
    present, sizes = np.unique(groups, return_counts=True)
    grain = max(math.gcd(BLOCK, *sizes[:-1].tolist()), _LEAST_GRAIN)
    grains = -(-sizes // grain)
    grains[-1] += -grains.sum() % (BLOCK // grain)
    gaps = np.cumsum(grains * grain - sizes) - (grains * grain - sizes)
    columns = np.full(grains.sum() * grain, -1)
    columns[np.arange(len(groups)) + np.repeat(gaps, sizes)] = np.argsort(groups, kind="stable")
    return columns, np.repeat(present, grains)
