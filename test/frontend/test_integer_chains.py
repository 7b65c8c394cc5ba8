"""Integer arithmetic that ptxas has got wrong. Only a card can show that, so the PTX is looked at too."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.compiler.ptxas_faults import avoid_faults

CHANGES = [lambda x: -x, abs, lambda x: ~x, lambda x: x * 3 - x * 4, lambda x: 7 - x, lambda x: x + 1]
CHAINS = [
    lambda m, x: x.min(0),
    lambda m, x: x.max(0),
    lambda m, x: m.maximum(m.maximum(x[0], x[1]), x[2]),
    lambda m, x: m.minimum(m.maximum(x[0], x[1]), x[2]),
    lambda m, x: m.maximum(m.maximum(x[0], -x[0]), x[1]),
    lambda m, x: m.minimum(x[0] + x[1], x[2]),
    lambda m, x: x[0] + x[1] + x[2],
]
PAIRS = list(itertools.product(CHANGES, CHAINS))


def chains(dtype):
    @lang.kernel
    def kernel(x: lang.array(dtype, len(PAIRS), 4, 1024)):
        out = lang.empty((len(PAIRS), 1024), dtype)
        for _ in lang.grid(1):
            for n, (change, chain) in enumerate(PAIRS):
                out.store((n, 0), chain(lang, change(x.load((n, 0, 0), (4, 1024)))))
        return out

    return kernel


@pytest.mark.parametrize("name", ["i1", "i2", "u2", "i4", "u4", "i8"])
def test_minima_and_maxima_of_changed_integers(name, device):
    dtype = np.dtype(name)
    x = np.random.default_rng(0).integers(-100, 100, (len(PAIRS), 4, 1024)).astype(dtype)
    program = mlsysc.compile(chains(getattr(lang, f"{dtype.kind}{8 * dtype.itemsize}")), target="sm_90a")
    expected = [chain(np, change(rows)) for (change, chain), rows in zip(PAIRS, x, strict=True)]
    np.testing.assert_array_equal(program(x, device=device), expected)
    assert not re.search(r"neg\.s(16|32)", program.ptx)


@lang.kernel
def every_other(x: lang.array(lang.i16, 2048)):
    out = lang.empty((2048,), lang.i32)
    for _ in lang.grid(1):
        places = lang.arange(2048)
        out.scatter((places,), ((x.load((0,), (2048,)) * 9 + 1) >> 1).to(lang.i32), places % 2 == 0)
    return out


def test_a_sum_of_which_every_other_half_word_is_used(device):
    x = np.arange(2048, dtype=np.int16)
    result = mlsysc.compile(every_other, target="sm_90a")(x, device=device)
    np.testing.assert_array_equal(result[::2], (x[::2] * 9 + 1) >> 1)


def test_pairs_are_added_by_halves_for_an_older_ptxas():
    paired = "\tadd.s16x2 \t%r3, %r1, %r2;"
    assert avoid_faults(paired, SimpleNamespace(release=(13, 0))).count("add.s16 ") == 2
    assert avoid_faults(paired, SimpleNamespace(release=(13, 2))) == paired
