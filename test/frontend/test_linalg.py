"""`tile-linalg` keeps a function's values, and makes as few kernels as it promises."""

import itertools
import math
import re
import time

import numpy as np
import pytest
from programs import Program, Size, random_program, tiled, torch_mlir_program

import mlsysc
from mlsysc.compiler import reference
from mlsysc.testing import run_passes


def kernels(p, *results, **options):
    """The text of each grid that the program becomes."""
    return tiled(p.text(*results), p.arguments, **options).split("tile.grid")[1:]


def linear(p, x, outputs):
    weights = p.transpose(p.argument((outputs, x.shape[1]), x.element, x.shape[1] ** -0.5), (1, 0))
    return p.cast(p.contract("mk,kn->mn", p.cast(x, "f32"), p.cast(weights, "f32")), x.element)


def is_straight_dot(kernel, element="f16"):
    """Whether a kernel's loop only loads, transposes and multiplies."""
    loop = kernel[kernel.rindex("scf.for") : kernel.index("scf.yield")]
    ops = set(re.findall(r"= (\w+\.\w+) .*tensor<", loop))
    return (
        ops <= {"tile.load", "tile.transpose", "tile.dot"} and f"x{element}> -> " in loop.split("tile.dot")[1]
    )


# A decoder layer has two norms, Q, K with V, both rotations together, attention, and three more products.
COUNTS = {
    "mm": 1,
    "bmm": 1,
    "linear_gelu": 1,
    "sdpa": 1,
    "swiglu_mlp": 2,
    "sdpa_dynamic": 1,
    "decoder_layer": 9,
}


@pytest.mark.parametrize("name", COUNTS)
def test_torch_mlir_programs(name):
    result = tiled(*torch_mlir_program(name))
    assert result.count("tile.grid") == COUNTS[name]
    assert all("xf16> -> " in line for line in result.splitlines() if "tile.dot" in line)
    assert "tile.gather" not in result or name == "sdpa_dynamic"  # There a length of 1 may broadcast.


@pytest.mark.parametrize("shape", [(6, 4, 10), (2, 120), (24, 1, 5, 2), (240,), (6, 40, 1)])
@pytest.mark.parametrize("dynamic", [(), (6,)])
def test_a_reshape_by_a_list_of_sizes(shape, dynamic):
    p = Program(dynamic)
    x = p.map("math.tanh", p.transpose(p.argument((40, 6), "f32"), (1, 0)))
    sizes = ", ".join(p.constant(size, "i64") for size in shape)
    listed = f"tensor<{len(shape)}xi64>"
    sizes = p.emit(f"tensor.from_elements {sizes} : {listed}")
    y = p.tensor(
        f"tensor.reshape {x.name}({sizes}) : ({x.type}, {listed}) -> RESULT", list(map(Size, shape)), "f32"
    )
    assert "tile.gather" not in "".join(kernels(p, p.map("math.exp", y)))


def test_a_size_that_a_later_op_shows_to_be_one():
    p = Program(dynamic=(1,))
    a, b = p.argument((20, 1)), p.argument((1, 24))
    product, unit = p.contract("mk,kn->mn", a, b), [Size(20), Size(1)]
    column = p.tensor(f"tensor.cast {a.name} : {a.type} to RESULT", unit, "f16")
    assert "tile.dot" not in "".join(kernels(p, product, column))


def test_one_row_or_column_of_a_product():
    p = Program()
    product = p.contract("mk,kn->mn", p.argument((20, 16)), p.argument((16, 24)))
    for axis in (0, 1):
        assert len(kernels(p, p.map("math.tanh", p.slice(product, axis, 0, 1)))) == 2


@pytest.mark.parametrize("dynamic", [(), (129, 136, 72)])
@pytest.mark.parametrize(("a", "b", "c"), list(itertools.product(["mk", "km"], ["kn", "nk"], ["mn", "nm"])))
def test_every_layout_loads_in_memory_order(a, b, c, dynamic):
    p, sizes = Program(dynamic), {"m": 129, "n": 136, "k": 72}
    x, y = (p.argument([sizes[axis] for axis in layout]) for layout in (a, b))
    result = tiled(p.text(p.contract(f"{a},{b}->{c}", x, y)), p.arguments)
    assert result.count("tile.grid") == 1 and is_straight_dot(result) and "memref.transpose" not in result


@pytest.mark.parametrize(
    ("left", "right", "result", "multiplied"),
    [
        ("bf16", "bf16", "bf16", "bf16"),
        ("f8E4M3FN", "f8E5M2", "f32", "f8E5M2"),
        ("i8", "i8", "i32", "i8"),
        ("f32", "f32", "f32", "f32"),
        ("f16", "bf16", "f32", "f32"),
        ("f16", "i8", "f32", "f16"),
        ("f16", "f8E4M3FN", "f16", "f16"),
        ("f64", "f64", "f64", None),
        ("i32", "i32", "i32", None),
    ],
)
def test_types_of_products(left, right, result, multiplied):
    p = Program()
    (kernel,) = kernels(
        p, p.contract("mk,kn->mn", p.argument((20, 70), left), p.argument((70, 24), right), result)
    )
    assert re.findall(r"tile\.dot.*x(\w+)> -> tensor<.*x[fi]32>", kernel) == [multiplied] * bool(multiplied)


def test_a_narrow_result_is_summed_in_f32():
    p = Program()
    ones = [p.argument(shape, values=np.ones(shape)) for shape in ((16, 4096), (4096, 16))]
    result = tiled(p.text(p.contract("mk,kn->mn", *ones, "f16")), p.arguments)
    assert result.count("arith.truncf") == 1 and result.index("arith.truncf") > result.index("scf.yield")


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 8, 0), (1, 72, 40), (72, 1, 40), (8, 8, 1), (1, 1, 1)])
@pytest.mark.parametrize("dynamic", [(), (0, 8, 40, 72)])
def test_empty_and_unit_sizes_keep_the_outs(shape, dynamic):
    p, (m, n, k) = Program(dynamic), shape
    a, b, c = p.argument((m, k)), p.argument((k, n)), p.argument((m, n), "f32")
    (kernel,) = kernels(p, p.contract("mk,kn->mn", a, b, initial=c))
    assert ("tile.dot" in kernel) == (1 not in (n, k) and (k > 0 or bool(dynamic)))


def test_out_may_be_only_an_argument_that_is_read_in_place():
    def aliases(build):
        p = Program()
        result = tiled(p.text(*build(p, *(p.argument((32, 32), "f32") for _ in range(3)))), p.arguments)
        return re.findall(r"may_alias = array<i64: (.*?)>", result)

    assert aliases(lambda p, a, b, c: [p.contract("mk,kn->mn", a, b, initial=c)]) == ["2"]
    assert aliases(lambda p, a, b, c: [p.contract("mk,kn->mn", a, c, initial=c)]) == []
    assert aliases(lambda p, a, b, c: [p.map("arith.addf", a, p.transpose(b, (1, 0)))]) == ["0"]
    assert aliases(lambda p, a, b, c: [p.map("math.exp", a), p.map("math.sin", a)]) == ["0", "0"]
    assert aliases(lambda p, a, b, c: [p.map("math.exp", a), p.map("math.sin", p.transpose(a, (1, 0)))]) == []


@pytest.mark.parametrize(
    ("spec", "a", "b"),
    [
        ("bmk,bkn->bmn", (3, 40, 24), (3, 24, 56)),
        ("mbk,nbk->mbn", (40, 3, 24), (56, 3, 24)),
        ("blk,nk->bln", (5, 7, 24), (56, 24)),
        ("mjk,jkn->mn", (40, 3, 24), (3, 24, 56)),
        ("mjk,kjn->mn", (40, 3, 24), (24, 3, 56)),
    ],
)
def test_contractions_are_one_dot(spec, a, b):
    p = Program()
    body = "%x = arith.extf %a : f16 to f32 %y = arith.extf %b : f16 to f32 %r = math.fma %x, %y, %out : f32"
    x, y = p.argument(a), p.argument(b)
    for result in (p.contract(spec, x, y), p.generic(spec, [x, y], body, "f32", 0)):
        (kernel,) = kernels(p, result)
        assert is_straight_dot(kernel)


def test_an_epilogue_with_broadcasts_fuses_across_reshapes():
    p = Program(dynamic=(5, 7))
    x = p.argument((5, 7, 24))
    y = p.expand(linear(p, p.collapse(x, 0), 40), 0, x.sizes[1], x.sizes[0])
    y = p.map(
        "arith.mulf", p.map("math.tanh", p.map("arith.addf", y, p.argument((40,)))), p.argument((5, 7, 1))
    )
    (kernel,) = kernels(p, p.map("arith.addf", y, p.argument((5, 7, 40))))
    assert is_straight_dot(kernel) and kernel.split(" in ")[0].count("%") == 2
    assert kernel[kernel.index("scf.yield") :].count("tile.load") == 3


def test_only_products_that_share_an_operand_share_a_kernel():
    p = Program()
    x, y = p.argument((40, 24)), p.argument((40, 24))
    (both,) = kernels(p, p.map("arith.mulf", linear(p, x, 56), linear(p, x, 56)))
    assert (both.count("scf.for"), both.count("tile.load"), both.count("tile.dot")) == (1, 3, 2)
    assert len(kernels(p, p.map("arith.mulf", linear(p, x, 56), linear(p, y, 56)))) == 2


def rms_norm(p, x):
    wide = p.cast(x, "f32")
    squares = p.reduce("arith.addf", p.map("arith.mulf", wide, wide), [1], 0, keep=True)
    scale = p.map("math.rsqrt", p.map("arith.addf", p.map("arith.divf", squares, x.shape[1]), 1e-5))
    return p.map("arith.mulf", p.cast(p.map("arith.mulf", wide, scale), x.element), p.argument(x.shape[1:]))


@pytest.mark.parametrize("build", [rms_norm, Program.softmax])
def test_a_normalisation_reads_a_row_once_if_it_fits(build):
    p = Program()
    (kernel,) = kernels(p, build(p, p.argument((9, 1000))))
    assert kernel.count("tile.load %arg0") == 1 and "scf.for" not in kernel
    p = Program(dynamic=(5000,))
    (kernel,) = kernels(p, build(p, p.argument((9, 5000))))
    assert "scf.for" in kernel


@pytest.mark.parametrize(
    ("shape", "axes", "count"),
    [((70_001,), [0], 2), ((300, 300), [0, 1], 2), ((1100, 70), [0], 2), ((300, 300), [1], 1)],
)
def test_a_long_reduction_with_few_results_is_split(shape, axes, count):
    p = Program()
    x = p.map("math.absf", p.argument(shape, "f32"))
    for op, initial in (("arith.addf", 3), ("arith.minimumf", 9)):
        found = kernels(p, p.reduce(op, x, axes, initial))
        assert len(found) == count and "tile.gather" not in "".join(found)


def test_argmax_is_the_first_of_equals():
    source = """func.func @argmax(%x: tensor<?x?xf32>, %low: tensor<?xf32>, %zero: tensor<?xi64>)
        -> tensor<?xi64> {
      %best:2 = linalg.reduce ins(%x, %x : tensor<?x?xf32>, tensor<?x?xf32>)
          outs(%low, %zero : tensor<?xf32>, tensor<?xi64>) dimensions = [1]
          (%a: f32, %b: f32, %top: f32, %at: i64) {
        %j = linalg.index 1 : index
        %wide = arith.index_cast %j : index to i64
        %higher = arith.maximumf %a, %top : f32
        %wins = arith.cmpf ogt, %a, %top : f32
        %place = arith.select %wins, %wide, %at : i64
        linalg.yield %higher, %place : f32, i64
      }
      return %best#1 : tensor<?xi64>
    }"""
    x = np.random.default_rng(0).integers(0, 9, (6, 40)).astype(np.float32)
    arguments = [x, np.float32([-np.inf] * 5 + [8]), np.full(6, -1)]
    (places,) = reference.evaluate(tiled(source, arguments), arguments).results
    assert list(places.values) == [*x.argmax(1)[:5], -1]


def test_an_embedding_is_a_gather():
    p = Program()
    table, ids = p.argument((50, 40)), p.argument((33,), "i64", values=np.arange(33) * 7 % 50)
    (kernel,) = kernels(p, rms_norm(p, p.rows(table, ids)))
    assert kernel.count("tile.gather") == 1


def attention(p, q, k, v, mask=None, bias=None):
    """As torch-mlir writes it: in f32, with batch and heads joined."""
    q, k, v = (p.cast(x, "f32") for x in (q, k, v))
    heads, (q, k) = (
        q.sizes[:2],
        (p.map("arith.mulf", x, q.shape[-1] ** -0.25) for x in (q, p.transpose(k, (0, 1, 3, 2)))),
    )
    scores = p.expand(p.contract("bmk,bkn->bmn", p.collapse(q, 0), p.collapse(k, 0)), 0, *heads[::-1])
    if bias is not None:
        scores = p.map("arith.addf", scores, bias)
    for predicate, offset in mask or ():
        body = "%d = arith.subi %b, %a : i64 "
        body += f"%c = arith.cmpi {predicate}, %d, {p.constant(offset, 'i64')} : i64 "
        body += f"%r = arith.select %c, {p.constant(0, 'f32')}, {p.constant(-math.inf, 'f32')} : f32"
        scores = p.map(
            "arith.addf", scores, p.generic("i,j->ij", list(map(p.iota, scores.sizes[2:])), body, "f32")
        )
    weighted = p.contract("bmk,bkn->bmn", p.collapse(p.softmax(scores), 0), p.collapse(v, 0))
    return p.cast(p.expand(weighted, 0, *heads[::-1]), "f16")


@pytest.mark.parametrize("dynamic", [(), (2, 3, 300, 290)])
@pytest.mark.parametrize("mask", [[], [("sle", 0)], [("slt", 7), ("sgt", -40)]])
def test_dot_softmax_dot_is_one_loop_that_skips_masked_tiles(mask, dynamic):
    p = Program(dynamic)
    result = attention(
        p, p.argument((2, 3, 300, 40)), p.argument((2, 3, 290, 40)), p.argument((2, 3, 290, 24)), mask
    )
    (kernel,) = kernels(p, result)
    before, inside = kernel.split("scf.for")
    assert (before.count("tile.load"), inside.count("tile.load"), inside.count("math.exp2")) == (1, 2, 2)
    assert ("arith.minsi" in before, "arith.maxsi" in before) == (len(mask) > 0, len(mask) > 1)
    assert "i64" not in kernel


def test_online_softmax_takes_a_bias_and_has_a_switch():
    p = Program()
    hidden = np.where(np.arange(200) < 150, np.finfo(np.float32).min, 0)
    inputs = [p.argument((1, 2, 200, 32)) for _ in range(3)]
    result = attention(p, *inputs, bias=p.argument((200,), "f32", values=hidden))
    (kernel,) = kernels(p, result)
    assert "math.exp2" in kernel
    assert "math.exp2" not in "".join(kernels(p, result, schedule="online_softmax=0"))


def test_weights_that_are_not_a_softmax_are_left_alone():
    p = Program()
    q, k, v = (p.argument((40, 32), "f32", 0.3) for _ in range(3))
    scores = p.contract("mk,nk->mn", q, k)
    other = p.reduce("arith.addf", p.map("math.exp", p.map("arith.negf", scores)), [1], 0, keep=True)
    for weights in (p.softmax(scores, 0), p.map("arith.divf", p.map("math.exp", scores), other)):
        assert "math.exp2" not in "".join(kernels(p, p.contract("mk,kn->mn", weights, v)))


def chain(length):
    p = Program()
    x = p.argument((32, 32))
    while len(re.findall("linalg", "".join(p.lines))) < length:
        x = p.map("math.tanh", linear(p, x, 96 - x.shape[1]))
    return p, x


def test_workspace_is_shared_by_lifetime():
    p, result = chain(150)
    text = tiled(p.text(result), p.arguments, atol=0.01)
    assert text.count("tile.grid") > 8 and text.count("memref.alloc") == 3


def elementwise_chain(length):
    p = Program()
    x = p.argument((32, 32), "f32")
    for _ in range(length // 2):
        x = p.map("arith.maximumf", x, p.transpose(x, (1, 0)))
    return p, x


@pytest.mark.parametrize("build", [chain, elementwise_chain])
def test_compile_time_is_linear(build):
    def seconds(length):
        p, result = build(length)
        source, start = p.text(result), time.process_time()
        run_passes(source, "normalize-linalg,tile-linalg")
        return time.process_time() - start

    assert min(seconds(500) for _ in range(2)) < 20 * min(seconds(50) for _ in range(2))


@pytest.mark.parametrize("seed", [*range(100), 213, 279, 931])
def test_random_programs(seed):
    p, results = random_program(seed)
    assert "tile.store" in tiled(p.text(*results), p.arguments, atol=1e-5)


def test_sizes_that_disagree_are_refused_at_launch():
    p = Program(dynamic=(8, 16))
    source = p.text(p.contract("mk,kn->mn", p.argument((4, 8)), p.argument((16, 4))))
    with pytest.raises(
        mlsysc.LaunchError, match="dimension 1 of argument 0 to equal dimension 0 of argument 1"
    ):
        reference.evaluate(run_passes(source, "tile-linalg"), p.arguments)


def test_more_joined_rows_than_an_index_counts_are_refused_at_launch():
    p = Program(dynamic=(2, 3, 0))
    result = run_passes(p.text(p.map("math.exp", p.argument((2, 3, 0)))), "tile-linalg")
    with pytest.raises(mlsysc.LaunchError, match="at most 2147483647"):
        reference.evaluate(result, [np.empty((65536, 65536, 0), np.float16)])


MEMREFS = {
    "in place": "linalg.matmul ins(%a, %b : M, M) outs(%c : M)",
    "operand overwritten": """linalg.transpose ins(%a : M) outs(%b : M) permutation = [1, 0]
        memref.copy %b, %a : M to M""",
    "swap": """%t = memref.alloc() : M memref.copy %a, %t : M to M memref.copy %b, %a : M to M
        memref.copy %t, %b : M to M memref.dealloc %t : M""",
    "views": """%top = memref.subview %a[0, 0] [4, 8] [1, 1] : M to memref<4x8xf32, strided<[8, 1]>>
        %low = memref.subview %c[4, 0] [4, 8] [1, 1] : M to memref<4x8xf32, strided<[8, 1], offset: 32>>
        linalg.matmul ins(%top, %c : memref<4x8xf32, strided<[8, 1]>>, M)
            outs(%low : memref<4x8xf32, strided<[8, 1], offset: 32>>)""",
    "calls": "call @square(%a, %c) : (M, M) -> () call @square(%c, %b) : (M, M) -> ()",
}


@pytest.mark.parametrize("name", MEMREFS)
def test_memrefs_are_written_in_place(name):
    source = f"""func.func @main(%a: M, %b: M, %c: M) -> (M, M) {{
        {MEMREFS[name]}
        %new = memref.alloc() : M
        linalg.add ins(%a, %c : M, M) outs(%new : M)
        return %new, %c : M, M
    }}
    func.func private @square(%x: M, %y: M) {{
        linalg.matmul ins(%x, %x : M, M) outs(%y : M)
        return
    }}""".replace("M", "memref<8x8xf32>")
    arguments = list(np.random.default_rng(0).standard_normal((3, 8, 8), np.float32))
    assert reference.evaluate(tiled(source, arguments), arguments).written
