"""The check passes whatever the program's own roundings explain, and nothing else."""

import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.compiler import check
from mlsysc.lang import array, bf16, f16, f32


@lang.kernel
def applied(x: array(f32, 32, 64), *, function):
    out = lang.empty(x.shape, f32)
    for _ in lang.grid(1):
        out.store((0, 0), function(x.load((0, 0), x.shape)))
    return out


@lang.function
def long_sum(x):
    total = lang.zeros(x.shape, bf16)
    for _ in range(400):
        total = total + abs(x).to(bf16)
    return total


# With a change to one element that rounding cannot explain.
CASES = {
    "cancellation": (lambda x: (x + 100) * (x + 100) - 200 * x - 10000, 0.1),
    "a long sum in bf16": (long_sum, -1e4),
    "overflow": (lambda x: (x.to(f16) * 200) * (x.to(f16) * 200), np.nan),
    "a step": (lambda x: lang.floor(x.to(f16) * 7.3), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_right_result_passes_and_one_wrong_element_fails(name):
    function, change = CASES[name]
    program = mlsysc.compile(applied.specialize(function=function), target="sm_90a")
    arguments = check.random_arguments(program)
    expected = check.evaluate(check.reference_of(program), arguments)
    outputs = check.execute(program, arguments, "sim")
    assert not expected.results[0].compare(outputs.results[0]).ok, "the types alone explain this case"
    assert check.failures(check.compare(expected, outputs)) == []
    outputs.results[0][3, 5] += change
    (failure,) = check.failures(check.compare(expected, outputs))
    assert failure.startswith("result0: 1 of 2048 elements differ")
