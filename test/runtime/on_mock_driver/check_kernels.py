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


def test_a_warm_call_allocates_no_workspace_for_a_sum_that_is_not_split(mock, cupy):
    ctypes.c_void_p.in_dll(mock.library, "mock_on_launch").value = None

    @lang.kernel
    def column_sums(x):
        sums = lang.empty(x.shape[1], x.dtype)
        for j in lang.grid(lang.cdiv(x.shape[1], 128)):
            total = lang.zeros((8, 128))
            for at in range(0, x.shape[0], 8):
                total += x.load((at, j * 128), (8, 128))
            sums.store(j * 128, total.sum(0))
        return sums

    def allocations(rows):
        x = cupy.ndarray(np.zeros((rows, 128), "f4"))
        column_sums(x)
        latest = column_sums.program(x).warm._latest[True]
        return sum(allocate()[0] is not None for allocate in latest.allocators)

    assert (allocations(8), allocations(512)) == (1, 2)
