"""Whole linalg functions, compiled and run, agree with the evaluator."""

import pytest
from programs import random_program, torch_mlir_program

from mlsysc.testing import check

DEVICES = ["sim", pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["mm", "bmm", "linear_gelu", "swiglu_mlp", "sdpa", "decoder_layer"])
def test_torch_mlir_programs(name, device):
    source, arguments = torch_mlir_program(name)
    check(source, inputs=arguments, device=device, target="sm_90a")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed, device):
    p, results = random_program(seed)
    check(p.text(*results), inputs=p.arguments, device=device, target="sm_90a", schedule="tile=64x32x32")
