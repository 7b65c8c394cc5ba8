"""A small Python language that builds `tile` IR. docs/lang.md describes it.

The names below are public. The modules that they come from are internal.
"""

from builtins import abs as abs

from mlsysc.lang.values import Value  # First: it and the modules behind its methods import each other.

# isort: split
from mlsysc.lang.arrays import Array, empty
from mlsysc.lang.custom import apply
from mlsysc.lang.debugging import print as print
from mlsysc.lang.debugging import require
from mlsysc.lang.functions import (
    arange,
    bitwise_count,
    cdiv,
    ceil,
    clip,
    copysign,
    cos,
    divide,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    fma,
    full,
    isfinite,
    isinf,
    isnan,
    leading_zeros,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    ones,
    popcount,
    power,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
    trailing_zeros,
    trunc,
    zeros,
)
from mlsysc.lang.functions import pow as pow
from mlsysc.lang.functions import round as round
from mlsysc.lang.kernels import Kernel, kernel
from mlsysc.lang.loops import grid, unrolled
from mlsysc.lang.operators import where
from mlsysc.lang.packing import f4e2m1, i4, pack, u4, unpack
from mlsysc.lang.products import dequantize, dot
from mlsysc.lang.random import rand, randint, randn
from mlsysc.lang.reductions import reduce, scan
from mlsysc.lang.rewriting import function
from mlsysc.lang.shaping import concatenate, flip, stack, take_along_axis
from mlsysc.lang.sorting import argsort, sort, topk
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
    u8,
    u16,
    u32,
    u64,
)

sum, max, min, mean = Value.sum, Value.max, Value.min, Value.mean
argmax, argmin, cumsum = Value.argmax, Value.argmin, Value.cumsum

# Without the names of Python's own functions, which `import *` would hide.
__all__ = [
    "Array",
    "ArrayType",
    "DType",
    "Kernel",
    "Value",
    "apply",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "array",
    "bf16",
    "bitwise_count",
    "cdiv",
    "ceil",
    "clip",
    "concatenate",
    "copysign",
    "cos",
    "cumsum",
    "dequantize",
    "divide",
    "dot",
    "dtype",
    "empty",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "f4e2m1",
    "f8e4m3",
    "f8e5m2",
    "f16",
    "f32",
    "f64",
    "flip",
    "floor",
    "fma",
    "full",
    "function",
    "grid",
    "i1",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "index",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "leading_zeros",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "mean",
    "minimum",
    "ones",
    "pack",
    "popcount",
    "power",
    "rand",
    "randint",
    "randn",
    "reduce",
    "require",
    "rsqrt",
    "scan",
    "sigmoid",
    "sin",
    "sort",
    "sqrt",
    "stack",
    "take_along_axis",
    "tanh",
    "topk",
    "trailing_zeros",
    "trunc",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
    "unpack",
    "unrolled",
    "where",
    "zeros",
]
