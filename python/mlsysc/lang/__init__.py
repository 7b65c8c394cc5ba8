"""A small Python language that builds `tile` IR. docs/lang.md describes it.

The names below are public. The modules that they come from are internal.
"""

from mlsysc.lang.arrays import Array, empty, require
from mlsysc.lang.control import grid, unrolled
from mlsysc.lang.functions import (
    arange,
    cdiv,
    ceil,
    cos,
    erf,
    exp,
    exp2,
    floor,
    fma,
    full,
    log,
    log2,
    maximum,
    minimum,
    rsqrt,
    sin,
    sqrt,
    tanh,
    where,
    zeros,
)
from mlsysc.lang.kernels import Kernel, kernel
from mlsysc.lang.rewriting import function
from mlsysc.lang.types import (
    ArrayType,
    DType,
    array,
    bf16,
    dtype,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
    index,
)
from mlsysc.lang.values import Value, dot, reduce

__all__ = [
    "Array", "ArrayType", "DType", "Kernel", "Value", "arange", "array", "bf16", "cdiv", "ceil", "cos", "dot",
    "dtype", "empty", "erf", "exp", "exp2", "f8e4m3", "f8e5m2", "f16", "f32", "f64", "floor", "fma", "full",
    "function", "grid", "i1", "i8", "i16", "i32", "i64", "index", "kernel", "log", "log2", "maximum",
    "minimum", "reduce", "require", "rsqrt", "sin", "sqrt", "tanh", "unrolled", "where", "zeros",
]  # fmt: skip
