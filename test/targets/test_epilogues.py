"""Epilogues that each target cuts into parts in its own way."""

import pytest

import mlsysc
from mlsysc import lang


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_a_very_long_epilogue_is_cut_without_deep_recursion(target, whole):
    @lang.kernel
    def negated(a: lang.array(lang.f16, 128, 64)):
        c = lang.empty((128, 128), lang.f16)
        for _ in lang.grid(1):
            x = a.load((0, 0), (128, 64))
            product = x @ x.T
            for _ in lang.unrolled(301):
                product = -product
            c.store((0, 0), product)
        return c

    a = whole(128, 64)
    assert (mlsysc.compile(negated, target=target)(a, device="sim") == -(a.astype(float) @ a.T)).all()
