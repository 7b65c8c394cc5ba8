"""The gathers of convolutions go by TMA's im2col mode, and those that only look like one do not."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16
from mlsysc.testing import check

DEVICES = ["sim", pytest.param("gpu", marks=pytest.mark.gpu)]


def patches(shape, place, taps):
    """A kernel that multiplies what `place(pixel, tap)` gathers from an array of this shape."""

    @lang.kernel
    def kernel(x: array(f16, *shape, 32), w: array(f16, taps, 32, 16)):
        out = lang.empty((256, 16), lang.f32)
        for i in lang.grid(4):
            pixel, total = i * 64 + lang.arange(64)[:, None], lang.zeros((64, 16))
            for tap in range(taps):
                total += x[(*place(pixel, tap), lang.arange(32)[None, :])] @ w.load((tap, 0, 0), (32, 16))
            out.store((i * 64, 0), total)
        return out

    return kernel


def uses_im2col(kernel, target="sm_90a"):
    return "'im2col':" in str(mlsysc.compile(kernel, target=target).manifest["variants"])


MATCHING = {
    "1-D": ((5, 40), lambda p, t: (p // 13, p % 13 * 3 + t * 2 - 4), 5),
    "remainder spelled out": ((5, 40), lambda p, t: (p // 13, (p - p // 13 * 13) * 3 + t), 2),
    "2-D": ((7, 9, 6), lambda p, t: (p // 30, p % 30 // 6 * 2 + t // 3 - 1, p % 6 + t % 3 * 2 - 2), 6),
    "3-D": ((3, 4, 5, 6), lambda p, t: (p // 60, p // 15 % 4 + t - 1, p // 3 % 5, p % 3 * 2 + t), 2),
    "one image": ((1, 21, 10), lambda p, t: (0, p // 9 * 2 + t - 1, p % 9 + t), 2),
    "one sequence": ((1, 301), lambda p, t: (0, p * 2 + t - 1), 3),
    "one row": ((9, 1, 30), lambda p, t: (p // 28, 0, p % 28 + t), 3),
}
OTHERS = {
    "columns first": ((7, 6, 6), lambda p, t: (p // 36, p % 6 + t, p // 6 % 6), 2),
    "images repeat": ((7, 6, 6), lambda p, t: (p // 36 % 2, p // 6 % 6 + t, p % 6), 2),
    "images overlap": ((9, 6, 6), lambda p, t: (p // 30, p // 6 % 6 + t, p % 6), 2),
    "long stride": ((5, 90), lambda p, t: (p // 10, p % 10 * 9 + t), 2),
    "far taps": ((7, 6, 6), lambda p, t: (p // 36, p // 6 % 6 + t * 256, p % 6), 2),
    "before the first": ((5, 40), lambda p, t: ((p - 7) // 40, (p - 7) % 40 + t), 2),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", MATCHING)
def test_convolutions_use_it(case, device):
    kernel = patches(*MATCHING[case])
    assert uses_im2col(kernel)
    check(kernel, device=device, target="sm_90a")


@pytest.mark.parametrize("case", OTHERS)
def test_other_gathers_do_not(case):
    assert not uses_im2col(patches(*OTHERS[case]))


def test_other_targets_gather():
    assert not uses_im2col(patches(*MATCHING["2-D"]), "sm_120")


@pytest.mark.parametrize("device", DEVICES)
def test_sizes_may_be_dynamic_and_a_cluster_shares_the_copy(device):
    program = mlsysc.compile(
        "examples/natural/kernels.py:convolution", target="sm_90a", schedule="cluster=1x2"
    )
    assert program.manifest["version"] == 2 and "im2col.mbarrier::complete_tx::bytes.multicast" in program.ptx
    x, w = (np.random.default_rng(0).integers(-1, 2, shape) for shape in ((3, 7, 9, 64), (256, 3, 3, 64)))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2)
    )
    result = program(x.astype(bfloat16), w.astype(bfloat16), device=device)
    np.testing.assert_array_equal(result, np.einsum("nhwcrs,frsc->nhwf", windows, w).astype(bfloat16))
