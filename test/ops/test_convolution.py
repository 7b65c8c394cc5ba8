"""`ops.conv2d` on small integers, whose sums are exact."""

import numpy as np
import pytest

import mlsysc
from mlsysc import ops


def reference(x, w, stride=1, padding=0, dilation=1, groups=1):
    (sy, sx), (py, px), (dy, dx) = (np.broadcast_to(each, 2) for each in (stride, padding, dilation))
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (py, py), (px, px)])
    spans = (w.shape[2] - 1) * dy + 1, (w.shape[3] - 1) * dx + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))[:, :, ::sy, ::sx, ::dy, ::dx]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    sums = np.einsum("ngcpqrs,gkcrs->ngkpq", windows, w.astype(float).reshape(groups, -1, *w.shape[1:]))
    return sums.reshape(len(x), -1, *sums.shape[3:])


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("x", "w", "order", "settings"),
    [
        ((3, 32, 8, 12), (24, 32, 3, 3), channels_last, {"stride": 2, "padding": 1}),
        ((2, 3, 9, 11), (16, 3, 3, 5), np.asarray, {"stride": (1, 2), "padding": (1, 2)}),
        ((1, 24, 7, 7), (16, 12, 2, 3), np.asarray, {"stride": 2, "dilation": (2, 1), "groups": 2}),
        ((2, 72, 6, 6), (72, 1, 3, 3), channels_last, {"padding": 1, "groups": 72}),
        ((1, 8, 9, 20), (16, 1, 4, 3), np.asarray, {"stride": (2, 2), "dilation": (1, 3), "groups": 8}),
    ],
    ids=["strided", "three channels", "gathered groups", "depthwise", "two filters for each channel"],
)
def test_results_with_an_epilogue(small, device, x, w, order, settings):
    x, w, bias = order(small(*x)), order(small(*w)), small(w[0])
    sums = reference(x, w, **settings)
    residual = order(small(*sums.shape))
    expected = np.maximum(sums + bias[:, None, None], 0) + residual
    out = residual if "groups" in settings else None
    result = ops.conv2d(x, w, bias, **settings, activation="relu", residual=residual, out=out, device=device)
    np.testing.assert_array_equal(result, expected)
    assert result.strides == residual.strides


@pytest.mark.parametrize(
    ("w", "settings", "message"),
    [
        ((4, 3, 1, 1), {}, "x has 4 channels, so w needs 4"),
        ((4, 4, 1), {}, "w has the shape"),
        ((4, 4, 6, 1), {}, "the filter spans 6 pixels, and the padded image 5"),
        ((4, 4, 1, 1), {"stride": 0}, "stride is 0"),
        ((4, 4, 1, 1), {"groups": 3}, "groups is 3"),
        ((4, 4, 1, 1), {"padding": "same", "stride": 2}, "give the padding as numbers"),
    ],
)
def test_mistakes_are_named(small, w, settings, message):
    with pytest.raises(mlsysc.LaunchError, match=message):
        ops.conv2d(small(1, 4, 5, 5), small(*w), **settings)
