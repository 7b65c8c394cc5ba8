"""Skipping a mask by the range of its arithmetic never changes a result."""

import numpy as np
import pytest

import mlsysc
from mlsysc import lang


def narrowed(module, x):
    return x.astype(np.int8) if module is np else x.to(lang.i8)


MASKS = {
    "band": lambda m, i, j: abs(i - j) < 40,
    "blocks": lambda m, i, j: i // 48 == j // 48,
    "negative factor": lambda m, i, j: j * -2 + 150 > i,
    "negation": lambda m, i, j: ~((j > i) & (j < 100)),
    "either": lambda m, i, j: (j < 20) ^ (j >= m.maximum(i, 70)),
    "choice": lambda m, i, j: j <= m.where(i < 8, 60, i * 3),
    "unknown": lambda m, i, j: (j % 3 != 0) | (j > 64),
    "sum that wraps": lambda m, i, j: j + (2**31 - 70) >= i,
    "product that wraps": lambda m, i, j: (j + 1) * 2**25 > i,
    "narrowing": lambda m, i, j: narrowed(m, j + 60) + narrowed(m, i) >= 0,
}


@lang.kernel
def count(*, mask):
    out = lang.empty((64, 16), lang.f32)
    for block in lang.grid(4):
        total = lang.zeros((16, 16))
        for at in range(0, 160, 16):
            visible = mask(lang, block * 16 + lang.arange(16)[:, None], at + lang.arange(16)[None, :])
            total = total + lang.where(visible, lang.full((16, 16), 1.0), 0.0)
        out.store((block * 16, 0), total)
    return out


@pytest.mark.parametrize("name", MASKS)
def test_masks(device, name):
    expected = MASKS[name](np, *(x.astype(np.int32) for x in np.ogrid[:64, :160])).astype(float)
    result = mlsysc.compile(count.specialize(mask=MASKS[name]), target="sm_90a")(device=device)
    np.testing.assert_array_equal(result, np.broadcast_to(expected, (64, 160)).reshape(64, 10, 16).sum(1))
