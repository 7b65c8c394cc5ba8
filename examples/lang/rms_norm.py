"""RMSNorm of each row. The row stays in registers, so memory is read once and written once."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32


@lang.kernel
def rms_norm(x: array(bf16, "rows", "columns"), gain: array(bf16, "columns"), epsilon: f32, *, width=8192):
    rows, columns = x.shape
    lang.require(columns <= width, f"a row may have at most {width} columns; specialize width for more")
    y = lang.empty(x.shape, x.dtype)
    for row in lang.grid(rows):
        values = x.load((row, 0), width).to(f32)
        scale = lang.rsqrt((values * values).sum() / columns + epsilon)
        y.store((row, 0), values * scale * gain.load(0, width))
    return y
