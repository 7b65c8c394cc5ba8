"""The sum of two vectors, a tile at a time."""

from mlsysc import lang
from mlsysc.lang import array, f32


@lang.kernel
def vector_add(x: array(f32, "n"), y: array(f32, "n"), *, width=2048):
    out = lang.empty(x.shape, f32)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        out.store(i * width, x.load(i * width, width) + y.load(i * width, width))
    return out
