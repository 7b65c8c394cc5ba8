"""Random tile programs agree exactly with the evaluator. MLSYSC_TEST_CASES=500 draws more of them."""

import os

import pytest
from kerneltest import check_exactly
from kerneltest.drawn import Drawn

CASES = int(os.environ.get("MLSYSC_TEST_CASES", "50"))
OPTIONS = [
    {},
    {"schedule": "consumers=2"},
    {"target": "sm_89"},
    {"schedule": "consumers=3,ctas=1"},
    {"schedule": "epilogue=tma,mma=sync"},
]


@pytest.mark.parametrize("number", range(CASES))
def test_a_drawn_program_equals_the_evaluator(number, device):
    drawn = Drawn(number)
    check_exactly(drawn.text, drawn.inputs, device, seed=number, **OPTIONS[number % len(OPTIONS)])
