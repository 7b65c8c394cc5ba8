"""The element types of a manifest, and what each library calls them."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    numpy: np.dtype[Any]
    dlpack_code: int
    tensor_map: str
    """The end of its `CU_TENSOR_MAP_DATA_TYPE_` name. TMA moves the types it lacks as unsigned words."""

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def torch(self) -> str:
        """The type's attribute name in `torch`."""
        return self.numpy.name

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "ib"

    def __str__(self) -> str:
        return self.name


DTYPES = {
    name: DType(name, np.dtype(numpy), dlpack_code, tensor_map)
    for name, numpy, dlpack_code, tensor_map in (
        ("f16", np.float16, 2, "FLOAT16"),
        ("bf16", ml_dtypes.bfloat16, 4, "BFLOAT16"),
        ("f32", np.float32, 2, "FLOAT32"),
        ("f64", np.float64, 2, "FLOAT64"),
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn, 10, "UINT8"),
        ("f8E5M2", ml_dtypes.float8_e5m2, 12, "UINT8"),
        ("i1", np.bool_, 6, "UINT8"),
        ("i8", np.int8, 0, "UINT8"),
        ("i16", np.int16, 0, "UINT16"),
        ("i32", np.int32, 0, "INT32"),
        ("i64", np.int64, 0, "INT64"),
    )
}
DTYPES["index"] = DTYPES["i32"]

_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}


def of_numpy(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NUMPY.get(dtype)
