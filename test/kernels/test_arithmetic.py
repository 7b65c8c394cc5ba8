"""Each arith and math op on each type, at ordinary values and at the edges."""

import ml_dtypes
import numpy as np
import pytest
from kerneltest import DTYPES, TIMEOUT, build, check_exactly

import mlsysc
from mlsysc.compiler import reference

SIZE = 128
INTEGERS = ["i8", "i16", "i32", "i64"]
FLOATS = ["f8E4M3FN", "f8E5M2", "f16", "bf16", "f32", "f64"]
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -2.5, 3.0, np.inf, -np.inf, np.nan]


def elementwise(type, ops):
    """A program with a result for each (text, element). A text uses %x and %y, and the types T and R."""
    tile, memory = f"tensor<{SIZE}x{type}>", f"memref<{SIZE}x{type}>"
    results = [f"memref<{SIZE}x{element}>" for _, element in ops]
    lines = [f"%{name} = tile.load %{name}s[%i] : {memory} -> {tile}" for name in "xy"]
    for n, (text, element) in enumerate(ops):
        result = f"tensor<{SIZE}x{element}>"
        lines.append(f"%v{n} = {text.replace(': T', ': ' + tile).replace(' R', ' ' + result)}")
        lines.append(f"tile.store %v{n}, %r{n}[%i] : {result}, {results[n]}")
    return "\n".join(
        [
            f"func.func @f(%xs: {memory}, %ys: {memory}) -> ({', '.join(results)}) {{",
            *(f"%r{n} = memref.alloc() : {result}" for n, result in enumerate(results)),
            "%one = arith.constant 1 : index",
            "tile.grid (%i) in (%one) {",
            *lines,
            "}",
            f"return {', '.join(f'%r{n}' for n in range(len(ops)))} : {', '.join(results)}",
            "}",
        ]
    )


def whole_range(type, seed):
    limits = np.iinfo(DTYPES[type].numpy)
    values = np.random.default_rng(seed).integers(limits.min + 1, limits.max, SIZE, limits.dtype)
    values[:64] = np.random.default_rng(seed).integers(-9, 9, 64)
    return values


def pairs_of_edges(type):
    x, y = (np.resize(grid, SIZE) for grid in np.meshgrid(EDGES, EDGES))
    return [values.astype(DTYPES[type].numpy) for values in (x, y)]


def assert_close(source, inputs, ops, device, rtol, atol=0.0):
    results = build(source)(*inputs, device=device, timeout=TIMEOUT)
    for (text, element), wanted, got in zip(
        ops, reference.evaluate(source, inputs).results, results, strict=True
    ):
        values = wanted.values
        if element in FLOATS:
            largest = float(ml_dtypes.finfo(got.dtype).max) if element.startswith("f8") else np.inf
            with np.errstate(over="ignore"):
                values = np.clip(values, -largest, largest).astype(got.dtype)
        np.testing.assert_allclose(got.astype(float), values.astype(float), rtol, atol, err_msg=text)


@pytest.mark.parametrize("type", INTEGERS)
def test_integer_ops(type, device):
    names = "addi subi muli divsi divui remsi remui floordivsi ceildivsi ceildivui"
    names += " maxsi minsi maxui minui andi ori xori"
    tests = "eq ne slt sle sgt sge ult ule ugt uge"
    ops = [(f"arith.{name} %x, %y : T", type) for name in names.split()] + [("math.absi %x : T", type)]
    ops += [(f"arith.cmpi {test}, %x, %y : T", "i1") for test in tests.split()]
    x, y = whole_range(type, 0), whole_range(type, 1)
    check_exactly(elementwise(type, ops), [x, np.where(y == 0, 7, y).astype(y.dtype)], device)


@pytest.mark.parametrize("type", INTEGERS)
def test_shifts_and_integer_casts(type, device):
    bits = int(type[1:])
    ops = [(f"arith.{name} %x, %y : T", type) for name in ("shli", "shrsi", "shrui")]
    for other in ["i1", *INTEGERS]:
        names = ["extsi", "extui"] if int(other[1:]) > bits else ["trunci"] * (other != type)
        ops += [(f"arith.{name} %x : T to R", other) for name in names]
    ops += [(f"arith.{name} %x : T to R", "index") for name in ("index_cast", "index_castui") if bits < 32]
    x = whole_range(type, 0)
    check_exactly(elementwise(type, ops), [x, (np.arange(SIZE) % bits).astype(x.dtype)], device)


def test_boolean_ops(device):
    ops = [(f"arith.{name} %x, %y : T", "i1") for name in ("andi", "ori", "xori", "addi", "maxsi", "maxui")]
    ops += [(f"arith.{name} %x : T to R", "i32") for name in ("extsi", "extui")]
    ops += [(f"arith.{name} %x : T to R", "index") for name in ("index_cast", "index_castui")]
    ops += [(f"arith.{name} %x : T to R", type) for name in ("sitofp", "uitofp") for type in FLOATS]
    check_exactly(elementwise("i1", ops), [np.arange(SIZE) % 2 == 0, np.arange(SIZE) % 3 == 0], device)


@pytest.mark.parametrize("type", FLOATS)
def test_exact_float_ops_at_the_edges(type, device):
    binary = "arith.addf arith.subf arith.mulf arith.maximumf arith.minimumf arith.maxnumf arith.minnumf"
    unary = "arith.negf math.absf math.floor math.ceil math.trunc math.round math.roundeven"
    tests = "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno"
    ops = [(f"{name} %x, %y : T", type) for name in (*binary.split(), "math.copysign")]
    ops += [(f"{name} %x : T", type) for name in unary.split()] + [("math.fma %x, %y, %x : T", type)]
    ops += [(f"arith.cmpf {test}, %x, %y : T", "i1") for test in tests.split()]
    ops += [(f"math.{name} %x : T", "i1") for name in ("isnan", "isinf", "isfinite")]
    x, y = pairs_of_edges(type)
    y[np.isnan(y.astype(float)) & ~np.isnan(x.astype(float)) & type.startswith("f8")] = (
        1  # The sign of a NaN.
    )
    assert_close(elementwise(type, ops), [x, y], ops, device, rtol=0)


@pytest.mark.parametrize("type", FLOATS)
def test_float_casts(type, device):
    size = DTYPES[type].size
    others = [other for other in FLOATS if DTYPES[other].size != size]
    ops = [(f"arith.{'extf' if DTYPES[t].size > size else 'truncf'} %x : T to R", t) for t in others]
    ops += [("arith.fptosi %y : T to R", other) for other in INTEGERS]
    ops += [("arith.bitcast %y : T to R", f"i{8 * size}")]
    random = np.random.default_rng(0)
    x, y = random.standard_normal(SIZE) * 10.0 ** random.integers(-3, 4, SIZE), random.uniform(-99, 99, SIZE)
    x[: len(EDGES)] = EDGES
    assert_close(elementwise(type, ops), [v.astype(DTYPES[type].numpy) for v in (x, y)], ops, device, rtol=0)


FUNCTIONS = [
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "rsqrt",
    "tanh",
    "erf",
    "sin",
    "cos",
]


@pytest.mark.parametrize(("type", "rtol"), [("f32", 4e-6), ("f16", 2**-10), ("bf16", 2**-7)])
@pytest.mark.parametrize("values", ["edges", "ordinary", "tiny"])
def test_functions(type, rtol, values, device):
    ops = [(f"math.{name} %x : T", type) for name in FUNCTIONS]
    ops += [("arith.divf %x, %y : T", type), ("math.powf %x, %y : T", type)]
    x, y = np.random.default_rng(0).standard_normal((2, SIZE)) * [[4 if values == "ordinary" else 0.02], [1]]
    inputs = pairs_of_edges(type) if values == "edges" else [v.astype(DTYPES[type].numpy) for v in (x, y)]
    assert_close(elementwise(type, ops), inputs, ops, device, rtol, atol=1e-6)


def test_approximate_functions(device):
    ops = [("math.tanh %x fastmath<afn> : T", "f32"), ("arith.divf %x, %y fastmath<afn> : T", "f32")]
    source = elementwise("f32", ops)
    assert "tanh.approx" in build(source).ptx
    assert_close(source, list(np.random.default_rng(0).standard_normal((2, SIZE), "f")), ops, device, 2**-10)


def test_f64_keeps_its_range_and_precision(device):
    ops = [("arith.divf %x, %y : T", "f64"), ("math.sqrt %x : T", "f64"), ("math.rsqrt %x : T", "f64")]
    ops += [("math.isinf %x : T", "i1"), ("math.isfinite %x : T", "i1")]
    x, y = np.random.default_rng(0).uniform(1, 2, (2, SIZE))
    assert_close(elementwise("f64", ops), [x * 1e200, y], ops, device, rtol=1e-15)


@pytest.mark.parametrize(
    ("type", "text", "result", "message"),
    [
        ("f64", "math.exp %x : T", "f64", "math.exp of f64 is not supported"),
        ("f32", "math.atan %x : T", "f32", "math.atan is not supported"),
        ("f32", "arith.truncf %x toward_zero : T to R", "f16", "rounds only to the nearest"),
    ],
)
def test_what_would_be_inexact_is_refused(type, text, result, message):
    with pytest.raises(mlsysc.CompileError, match=rf"<source>:7:\d+: error: .*{message}"):
        build(elementwise(type, [(text, result)]))
