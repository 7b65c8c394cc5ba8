"""Warm calls of a kernel of `mlsysc.lang`."""

import ctypes

import numpy as np

from mlsysc import Program, lang


def test_a_warm_kernel_repeats_only_what_is_still_the_same_call(mock, cupy, monkeypatch):
    ctypes.c_void_p.in_dll(mock.library, "mock_on_launch").value = None
    general, execute, value = [], Program.execute, 1
    monkeypatch.setattr(Program, "execute", lambda *args: general.append(args[0]) or execute(*args))

    @lang.kernel
    def fill(x, extra=None, *, factor=1):
        for i in lang.grid(x.shape[0]):
            x[i] = value * factor + (0 if extra is None else extra)

    floats, integers = (cupy.ndarray(np.zeros(4, dtype)) for dtype in ("f4", "i4"))
    for _ in range(3):
        fill(floats, 1.0), fill(integers, 1), fill(floats), fill(floats, extra=2.0, factor=2)
    assert len(set(general)) == len(general) == 4
    value = 5
    fill(floats, 1.0)
    assert len(set(general)) == 5
