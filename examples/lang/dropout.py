"""Dropout that stores no mask: the same seed draws it again for the gradient."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32, i64


@lang.kernel
def dropout(x: array(bf16, "n"), p: f32, seed: i64, *, width=2048):
    out = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        keep = lang.rand(seed, i * width + lang.arange(width)) >= p
        out.store(i * width, lang.where(keep, x.load(i * width, width) * (1 / (1 - p)), 0))
    return out
