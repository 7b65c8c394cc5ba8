"""The element types of a manifest, and what each library calls them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    size: int
    torch: str
    """Its attribute name in `torch`, which is also its name in NumPy or ml_dtypes."""
    dlpack_code: int
    tensor_map: str
    """The end of its `CU_TENSOR_MAP_DATA_TYPE_` name. TMA moves the types it lacks as unsigned words."""

    @property
    def is_integer(self) -> bool:
        return self.name.startswith(("i", "u"))

    @property
    def is_in_numpy(self) -> bool:
        return hasattr(np, self.torch)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.is_in_numpy:
            return np.dtype(self.torch)
        import ml_dtypes  # This takes half a second, which compiling and PyTorch's users need not pay.

        return np.dtype(getattr(ml_dtypes, self.torch))

    def __str__(self) -> str:
        return self.name


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f16", 2, "float16", 2, "FLOAT16"),
        DType("bf16", 2, "bfloat16", 4, "BFLOAT16"),
        DType("f32", 4, "float32", 2, "FLOAT32"),
        DType("f64", 8, "float64", 2, "FLOAT64"),
        DType("f8E4M3FN", 1, "float8_e4m3fn", 10, "UINT8"),
        DType("f8E5M2", 1, "float8_e5m2", 12, "UINT8"),
        DType("f8E8M0FNU", 1, "float8_e8m0fnu", 14, "UINT8"),
        DType("i1", 1, "bool", 6, "UINT8"),
        DType("i8", 1, "int8", 0, "UINT8"),
        DType("i16", 2, "int16", 0, "UINT16"),
        DType("i32", 4, "int32", 0, "INT32"),
        DType("i64", 8, "int64", 0, "INT64"),
        DType("u8", 1, "uint8", 1, "UINT8"),
        DType("u16", 2, "uint16", 1, "UINT16"),
        DType("u32", 4, "uint32", 1, "UINT32"),
        DType("u64", 8, "uint64", 1, "UINT64"),
    )
}
DTYPES["index"] = DTYPES["i32"]

_BY_NUMPY_NAME = {dtype.torch: dtype for dtype in DTYPES.values()}


def of_numpy(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NUMPY_NAME.get(dtype.name) if dtype.isnative else None
