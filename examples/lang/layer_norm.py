"""Layer normalisation of each row, and its gradient."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32

ROWS, VECTOR = array(bf16, "rows", "columns"), array(bf16, "columns")


def normalized(x, row, width):
    """A row with mean 0 and variance 1, and the factor that made it so."""
    columns, values = x.shape[1], x.load((row, 0), width).to(f32)
    centred = lang.where(lang.arange(width) < columns, values - values.sum() / columns, 0)
    scale = lang.rsqrt((centred * centred).sum() / columns + 1e-5)
    return centred * scale, scale


@lang.kernel
def layer_norm(x: ROWS, gain: VECTOR, bias: VECTOR, *, width=4096):
    lang.require(x.shape[1] <= width, f"a row may have at most {width} columns")
    y = lang.empty(x.shape, bf16)
    for row in lang.grid(x.shape[0]):
        y.store((row, 0), normalized(x, row, width)[0] * gain.load(0, width) + bias.load(0, width))
    return y


@lang.kernel
def layer_norm_backward(dy: ROWS, x: ROWS, gain: VECTOR, bias: VECTOR, *, width=4096, band=16):
    rows, columns = x.shape
    lang.require(columns <= width, f"a row may have at most {width} columns")
    dx = lang.empty(x.shape, bf16)
    d_gain, d_bias = lang.empty(columns, f32, clear=True), lang.empty(columns, f32, clear=True)
    for i in lang.grid(lang.cdiv(rows, band)):
        gain_sum, bias_sum, gains = lang.zeros(width), lang.zeros(width), gain.load(0, width)
        for row in range(i * band, lang.minimum((i + 1) * band, rows)):
            (unit, scale), d_out = normalized(x, row, width), dy.load((row, 0), width).to(f32)
            d_unit = d_out * gains
            dx.store((row, 0), scale * (d_unit - (d_unit.sum() + unit * (d_unit * unit).sum()) / columns))
            gain_sum, bias_sum = gain_sum + d_out * unit, bias_sum + d_out
        d_gain.store(0, gain_sum, combine="add")
        d_bias.store(0, bias_sum, combine="add")
    return dx, d_gain, d_bias
