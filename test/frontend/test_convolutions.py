"""Convolutions are products that gather, and neither they nor poolings store their padding."""

import math
import re

import pytest
from programs import Program, Size, operands, tiled

from mlsysc.testing import check

# The layouts of the image, the filter and the result. `r` and `s` move over `h` and `w`.
LAYOUTS = {
    "conv_1d_nwc_wcf": "nhc rcf nhf",
    "conv_1d_ncw_fcw": "nch fcr nfh",
    "conv_2d_nhwc_hwcf": "nhwc rscf nhwf",
    "conv_2d_nhwc_fhwc": "nhwc frsc nhwf",
    "conv_2d_nchw_fchw": "nchw fcrs nfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc gfrsc nhwgf",
    "conv_2d_ngchw_gfchw": "ngchw gfcrs ngfhw",
    "depthwise_conv_2d_nhwc_hwc": "nhwc rsc nhwc",
    "depthwise_conv_2d_nchw_chw": "nchw crs nchw",
    "pooling_nhwc_max": "nhwc rs nhwc",
}


def convolution(op, channels=32, window=3, stride=1, dilation=1, padding=1, dynamic=(), element="f16"):
    """A program that pads, convolves, adds a bias and clamps."""
    p, (image, weights, result) = Program(dynamic), LAYOUTS[op].split()
    sizes = {"n": 5, "h": 9, "w": 6, "c": channels, "f": 40, "g": 2, "r": window, "s": window}
    x, w = (p.argument([sizes[at] for at in layout], element, 0.3) for layout in (image, weights))
    batch, is_pooling = x.sizes[0], op.startswith("pooling")
    for axis in (at for at, name in enumerate(image) if name in "hw" and padding):
        x = p.pad(x, axis, padding, padding, -math.inf if is_pooling else 0)
    for name in "hw":
        sizes[name] = (sizes[name] + 2 * padding - dilation * (window - 1) - 1) // stride + 1
    y = p.full([batch, *(Size(sizes[at]) for at in result[1:])], -math.inf if is_pooling else 0, "f32")
    count = len(set(image) & set("hw"))
    steps = f"strides = dense<{stride}> : T, dilations = dense<{dilation}> : T"
    steps = steps.replace("T", f"tensor<{count}xi64>")
    y = p.tensor(f"linalg.{op} {{{steps}}} ins({operands([x, w])}) outs({y}) -> RESULT", y.sizes, "f32")
    y = p.map("arith.maximumf", p.map("arith.addf", y, p.argument(y.shape[-1:], "f32")), 0)
    return p.text(p.cast(y, element)), p.arguments


def only_kernel(op, **options):
    (kernel,) = tiled(*convolution(op, **options)).split("tile.grid")[1:]
    return kernel


@pytest.mark.parametrize("options", [{}, {"stride": 2, "dilation": 2, "padding": 2, "dynamic": (5,)}])
@pytest.mark.parametrize("op", LAYOUTS)
def test_one_kernel_does_it_all(op, options):
    kernel = only_kernel(op, **options)
    assert ("tile.dot" in kernel) == op.startswith("conv")
    assert "tile.reduce" not in kernel and (
        "arith.select" not in kernel or "tile.dot" not in kernel or "ch" in LAYOUTS[op]
    )


@pytest.mark.parametrize(
    "options", [{"channels": 64}, {"channels": 96}, {"channels": 64, "window": 1, "stride": 2, "padding": 0}]
)
def test_with_channels_last_one_loop_gathers_contiguous_rows(options):
    kernel = only_kernel("conv_2d_nhwc_fhwc", **options)
    loop = kernel[kernel.index("scf.for") :]
    assert kernel.count("scf.for") == kernel.count("tile.gather") == 1
    assert not re.search(r"arith\.(divui|remui).*tensor<", loop)


@pytest.mark.parametrize(("channels", "loops"), [(3, 1), (24, 3)])
def test_channels_that_fill_no_tile(channels, loops):
    assert only_kernel("conv_2d_nhwc_hwcf", channels=channels).count("scf.for") == loops


def test_weights_that_end_in_dimensions_of_one_have_contiguous_rows():
    text = tiled(*convolution("conv_2d_nchw_fchw", window=1, padding=0))
    assert re.search(r"reinterpret_cast %arg1 .* strides: \[32, 1\]", text)


def test_a_pointwise_convolution_is_a_plain_product():
    kernel = only_kernel("conv_2d_nhwc_fhwc", window=1, padding=0)
    assert "tile.gather" not in kernel and "memref<40x32xf16>" in kernel


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("op", "channels"),
    [("conv_2d_nhwc_fhwc", 64), ("conv_2d_nchw_fchw", 3), ("depthwise_conv_2d_nhwc_hwc", 8)],
)
def test_compiled(op, channels, device):
    source, arguments = convolution(op, channels, stride=2)
    check(source, inputs=arguments, device=device, target="sm_90a")
