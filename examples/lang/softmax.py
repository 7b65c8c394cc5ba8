"""A softmax of each row. The row stays in registers, so memory is read once and written once."""

import math

from mlsysc import lang
from mlsysc.lang import array, bf16


@lang.kernel
def softmax(x: array(bf16, "rows", "columns"), *, width=8192):
    rows, columns = x.shape
    lang.require(columns <= width, f"a row may have at most {width} columns; specialize width for more")
    y = lang.empty(x.shape, x.dtype)
    for row in lang.grid(rows):
        scores = x.load((row, 0), width, fill=-math.inf).to(lang.f32)
        weights = lang.exp(scores - scores.max(skip_nan=True))
        y.store((row, 0), weights * (1 / weights.sum()))
    return y
