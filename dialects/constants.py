"""The elements of dense and dense_resource constants."""

import math
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.dialects.library import elements_data

DATA = "mlsysc.data"
"""On a `memref.alloc` of a static shape: the elements that it holds. No kernel may write it."""
_STORED_AS: dict[str, str] = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E8M0FNU": "float8_e8m0fnu",
    "i1": "bool",
    "index": "int64",
}


def _numpy_type(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # This takes half a second, which most compilations need not pay.

    return np.dtype(getattr(ml_dtypes, name))


def elements_of(attribute: Any) -> Any:
    """A constant as a NumPy array. None if its elements were left out of the file, or are too few."""
    data = elements_data(attribute)
    if data is None or str(attribute.type.element_type) not in _STORED_AS:
        return None
    shape, dtype = attribute.type.shape, _numpy_type(_STORED_AS[str(attribute.type.element_type)])
    is_dense, count = isinstance(attribute, ir.DenseElementsAttr), math.prod(shape)
    if is_dense and dtype == np.bool_:  # These alone are stored as bits.
        data = np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little").tobytes()
    if is_dense and attribute.is_splat:
        data = data[: dtype.itemsize] * count
    return np.frombuffer(data, dtype).reshape(shape) if len(data) == count * dtype.itemsize else None


def bytes_of(attribute: Any) -> bytes:
    """A constant as a kernel reads it, where an index has 32 bits."""
    elements = elements_of(attribute)
    return bytes(
        (elements.astype(np.int32) if str(attribute.type.element_type) == "index" else elements).tobytes()
    )
