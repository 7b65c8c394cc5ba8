"""The evaluator agrees with formulas written in NumPy, and its tolerances catch real faults."""

import math
import time

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import INPUTS, Program

import mlsysc
from mlsysc.compiler.reference import evaluate

erf = np.vectorize(math.erf)


def half(x):
    return x.astype(np.float16).astype(np.float64)


def gelu(x):
    return x * (1 + erf(x / math.sqrt(2))) / 2


def swiglu(x, g, u, d):
    gate = half(x @ g.T)
    return half(gate / (1 + np.exp(-gate))) * half(x @ u.T) @ d.T


def sdpa(q, k, v):
    weights = np.tril(np.exp(q @ k.mT / 8))
    return weights / weights.sum(-1, keepdims=True) @ v


FORMULAS = {
    "mm": (np.matmul, [(256, 192), (192, 320)]),
    "bmm": (np.matmul, [(3, 128, 64), (3, 64, 136)]),
    "linear_gelu": (lambda x, w, b: gelu(half(x @ w.T + b)), [(256, 192), (320, 192), (320,)]),
    "swiglu_mlp": (swiglu, [(128, 128), (384, 128), (384, 128), (128, 384)]),
    "sdpa": (sdpa, [(1, 2, 128, 64)] * 3),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_torch_mlir_programs_compute_their_formulas(name):
    formula, shapes = FORMULAS[name]
    random = np.random.default_rng(0)
    arguments = [random.standard_normal(shape).astype(np.float16) for shape in shapes]
    (expected,) = evaluate((INPUTS / f"{name}.mlir").read_text(), arguments).results
    assert_allclose(expected.values, formula(*map(half, arguments)), rtol=2**-11 + 1e-6, atol=1e-4)


def test_integer_ops_wrap_and_keep_their_signedness():
    a, b = [-128, -7, 100, 127], [3, 2, -3, 127]
    cases = {
        "addi": [-125, -5, 97, -2],
        "muli": [-128, -14, -44, 1],
        "divsi": [-42, -3, -33, 1],
        "remsi": [-2, -1, 1, 0],
        "floordivsi": [-43, -4, -34, 1],
        "ceildivsi": [-42, -3, -33, 1],
        "divui": [42, 124, 0, 1],
        "maxui": [-128, -7, -3, 127],
    }
    p = Program()
    x, y = p.argument((4,), "i8", values=a), p.argument((4,), "i8", values=b)
    results = evaluate(p.text(*(p.map(f"arith.{op}", x, y) for op in cases)), p.arguments).results
    assert [list(result.values) for result in results] == list(cases.values())


def test_float_comparisons_know_about_nan():
    p = Program()
    x = p.argument((4,), "f32", values=[0, 1, 2, math.nan])
    cases = {
        "olt": "1000",
        "ult": "1001",
        "oeq": "0100",
        "une": "1011",
        "one": "1010",
        "uge": "0111",
        "uno": "0001",
    }
    source = p.text(*(p.map(f"arith.cmpf {name},", x, 1, element="i1") for name in cases))
    results = evaluate(source, p.arguments).results
    assert ["".join(str(int(bit)) for bit in result.values) for result in results] == list(cases.values())


def test_erf_and_conversions():
    p = Program()
    x = p.argument((2001,), "f64", values=np.linspace(-7, 7, 2001))
    large = p.argument((3,), "f32", values=[1e6, 1.07, -1e6])
    exact, f8, f16 = evaluate(
        p.text(p.map("math.erf", x), p.cast(large, "f8E4M3FN"), p.cast(large, "f16")), p.arguments
    ).results
    assert_allclose(exact.values, erf(p.arguments[0]), atol=1e-11, rtol=0)
    assert_array_equal(f8.values, [448, 1.125, -448])
    assert_array_equal(f16.values, [np.inf, np.float16(1.07), -np.inf])


def test_a_convolution_follows_its_indexing_maps():
    source = """func.func @f(%x: tensor<9xf32>, %w: tensor<3xf32>, %y: tensor<7xf32>) -> tensor<7xf32> {
      %z = linalg.conv_1d ins(%x, %w : tensor<9xf32>, tensor<3xf32>) outs(%y : tensor<7xf32>) -> tensor<7xf32>
      return %z : tensor<7xf32>
    }"""
    x, w = np.arange(9.0) ** 2, np.array([1.0, -3, 5])
    assert_array_equal(evaluate(source, [x, w, np.ones(7)]).results[0].values, np.correlate(x, w) + 1)


def test_the_tolerance_passes_f32_sums_and_catches_faults(examples):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 64, 4096)).astype(ml_dtypes.bfloat16)
    (expected,) = evaluate((examples / "matmul.mlir").read_text(), [a, b]).results
    a, b = a.astype(np.float32), b.astype(np.float32)
    right = (a @ b.T).astype(ml_dtypes.bfloat16)
    assert expected.compare(right).ok
    assert not expected.compare((a[:, 1:] @ b[:, 1:].T).astype(right.dtype)).ok  # One term of 4096 is lost.
    steps = (a.reshape(64, 64, 64).swapaxes(0, 1) @ b.reshape(64, 64, 64).transpose(1, 2, 0)).astype(
        right.dtype
    )
    assert not expected.compare(steps.sum(0)).ok  # The sum is kept in bf16.
    right[3, 5] = np.nan
    comparison = expected.compare(right)
    assert (comparison.wrong, comparison.worst) == (1, (3, 5)) and "at [3, 5] it is nan" in str(comparison)
    assert not expected.compare(right[1:]).ok


def test_an_exponential_after_a_product_does_not_loosen_the_tolerance():
    p = Program()
    product = p.contract("mk,kn->mn", p.argument((8, 8)), p.argument((8, 8), scale=0.1))
    (expected,) = evaluate(p.text(p.cast(p.map("math.exp", product), "f16")), p.arguments).results
    assert expected.atol < 1e-5 * expected.values.max()


def test_products_may_be_as_coarse_as_tf32_only_on_request():
    p = Program()
    source = p.text(p.contract("mk,kn->mn", p.argument((32, 64), "f32"), p.argument((64, 32), "f32")))
    a, b = ((x.view(np.int32) & -(1 << 13)).view(np.float32) for x in p.arguments)
    assert not evaluate(source, p.arguments).results[0].compare(a @ b).ok
    asked = f'module attributes {{mlsysc.schedule = "tf32=1"}} {{ {source} }}'
    assert evaluate(asked, p.arguments).results[0].compare(a @ b).ok


def test_a_large_product_costs_little_more_than_numpys(examples):
    a = np.ones((1024, 1024), ml_dtypes.bfloat16)
    start = time.process_time()
    assert (evaluate((examples / "matmul.mlir").read_text(), [a, a]).results[0].values == 1024).all()
    assert time.process_time() - start < 5


def test_memory_that_a_tile_program_skips_is_nan_and_arguments_are_not_changed():
    source = """func.func @f(%x: memref<4xf32>) -> memref<4xf32> {
      %c2 = arith.constant 2 : index
      %y = memref.alloc() : memref<4xf32>
      tile.grid (%i) in (%c2) {
        %one = arith.constant 1.0 : f32
        %old = tile.atomic add %one, %x[%c2] : f32, memref<4xf32>[index]
        tile.store %old, %y[%i] : f32, memref<4xf32>
      }
      return %y : memref<4xf32>
    }"""
    x = np.zeros(4, np.float32)
    evaluation = evaluate(source, [x])
    assert_array_equal(evaluation.results[0].values, [0, 1, np.nan, np.nan])
    assert_array_equal(evaluation.written[0].values, [0, 0, 2, 0])
    assert not x.any()


def test_what_cannot_be_evaluated_is_refused():
    p = Program()
    source = p.text(p.map("math.atan", p.argument((4,), "f32")))
    with pytest.raises(mlsysc.CompileError, match=r":\d+:\d+: error: cannot evaluate 'math.atan'"):
        evaluate(source, p.arguments)
    with pytest.raises(mlsysc.LaunchError, match="argument 0 must be a tensor<4xf32>"):
        evaluate(source, [np.ones(5)])
