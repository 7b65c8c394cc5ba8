"""Which tensors go through memory, which kernels share a launch, and what is written in place."""

import math
import re

import numpy as np
import pytest
from programs import Program, Size, grids, tiled, written_out

from mlsysc.testing import check, run_passes


def kernels(p, *results, **options):
    return tiled(p.text(*results), p.arguments, **options).split("tile.grid")[1:]


def planned(p, *results):
    """Like `kernels`, for sizes that would take the evaluator long."""
    return run_passes(p.text(*results), "tile-linalg").split("tile.grid")[1:]


def stored(kernel):
    return re.findall(r"tile\.store.*, memref<([\w?]+)", kernel)


def linear(p, x, outputs):
    weights = p.argument((outputs, x.shape[1]), x.element, x.shape[1] ** -0.5)
    return p.cast(p.contract("mk,nk->mn", x, weights), x.element)


def rms_norm(p, x):
    """Gives the result and each row's scale."""
    wide = p.cast(x, "f32")
    squares = p.reduce("arith.addf", p.map("arith.mulf", wide, wide), [1], 0, keep=True)
    scale = p.map("math.rsqrt", p.map("arith.addf", p.map("arith.divf", squares, x.shape[1]), 1e-5))
    return p.cast(p.map("arith.mulf", wide, scale), x.element), scale


@pytest.mark.parametrize("dynamic", [(), (9,), (9, 300)])
def test_a_residual_its_norm_and_the_scale_come_from_one_kernel(dynamic):
    p = Program(dynamic)
    x = p.map("arith.addf", p.argument((9, 300)), p.argument((9, 300)))
    (kernel,) = kernels(p, x, *rms_norm(p, x))
    assert len(stored(kernel)) == 3


def test_a_product_stores_what_comes_before_and_after_its_activation():
    p = Program()
    x = p.argument((5, 8, 24))
    before = p.expand(linear(p, p.collapse(x, 0), 40), 0, x.sizes[1], x.sizes[0])
    (kernel,) = kernels(p, before, p.map("math.tanh", before))
    assert len(stored(kernel)) == 2


def test_a_long_epilogue_gets_few_sums_in_each_thread():
    p = Program()
    results = [linear(p, p.argument((2400, 768)), 3072)]
    for _ in range(70):
        results.append(p.map("math.tanh", results[-1]))
    (kernel,) = planned(p, results[-1])
    rows, columns = map(int, re.search(r"tile=(\d+)x(\d+)", kernel).groups())
    assert rows * columns <= 128 * 128 and "ping_pong=1" not in kernel


def test_a_residual_is_added_by_the_product_and_not_by_the_norm_after_it():
    p = Program()
    x = p.map("arith.addf", linear(p, p.argument((40, 24)), 64), p.argument((40, 64)))
    first, second = kernels(p, x, rms_norm(p, x)[0])
    assert (len(stored(first)), second.count("tile.load")) == (1, 1)


def test_a_wide_tensor_is_computed_again_rather_than_stored():
    p = Program()
    logits, labels = p.argument((6, 300)), p.argument((6,), "i64", values=[3, 299, 0, -100, 7, 7])
    wide = p.cast(logits, "f32")
    shifted = p.map("arith.subf", wide, p.reduce("arith.maximumf", wide, [1], -math.inf, keep=True))
    total = p.map("math.log", p.reduce("arith.addf", p.map("math.exp", shifted), [1], 0, keep=True))
    scores = p.map("arith.subf", shifted, total)
    body = "%i = linalg.index 0 : index %j = arith.index_cast %a : i64 to index "
    loss = p.generic(
        "i->i", [labels], body + f"%r = tensor.extract {scores.name}[%i, %j] : {scores.type}", "f32"
    )
    assert all("300" not in shape for kernel in kernels(p, loss) for shape in stored(kernel))


def test_sums_over_one_tensor_share_its_loads():
    p = Program(dynamic=(3, 500))
    x, y = p.argument((3, 500, 40)), p.argument((3, 500, 40))
    terms = [p.cast(x, "f32"), p.map("arith.mulf", p.cast(x, "f32"), p.cast(y, "f32"))]
    parts, totals = kernels(p, *(p.reduce("arith.addf", p.collapse(term, 0), [0], 0) for term in terms))
    assert (parts.count("tile.load"), len(stored(parts)), len(stored(totals))) == (2, 2, 2)


def one_token(p, width=64):
    x = p.argument((1, width))
    normed = rms_norm(p, x)[0]
    q, k, v = (linear(p, normed, size) for size in (width, 16, 16))
    x = p.map("arith.addf", x, linear(p, q, width))
    normed = rms_norm(p, x)[0]
    gated = p.map("arith.mulf", p.map("math.tanh", linear(p, normed, 96)), linear(p, normed, 96))
    return p.map("arith.addf", x, linear(p, gated, width)), k, v


def test_one_token_takes_a_launch_for_each_layer_of_products():
    p = Program()
    results = one_token(p)
    found = kernels(p, *results)
    assert [len(stored(kernel)) for kernel in found] == [3, 1, 1, 1] and "tile.dot" not in "".join(found)
    assert "".join(kernels(p, *results, schedule="tile=16x64x64")).count("tile.dot") == 7
    check(p.text(*results), inputs=p.arguments, target="sm_90a")


@pytest.mark.parametrize(("rows", "count"), [(16, 1), (2048, 2)])
def test_weights_are_dequantised_by_the_product_if_it_loads_them_once(rows, count):
    p = Program()
    weights = p.map("arith.mulf", p.cast(p.argument((1024, 1024), "i8"), "f16"), p.argument((1024, 1)))
    assert len(planned(p, p.contract("mk,nk->mn", p.argument((rows, 1024)), weights))) == count


@pytest.mark.parametrize(("rows", "count"), [(128, 1), (16384, 3)])
def test_products_of_one_input_are_joined_where_the_model_says_so(rows, count):
    p = Program()
    x = p.argument((rows, 512))
    assert len(planned(p, *(linear(p, x, 512) for _ in range(3)))) == count


def test_a_sum_reads_through_a_reshape():
    p = Program()
    x = p.map("arith.mulf", p.argument((3, 5, 40), "f32"), p.argument((5, 40), "f32"))
    assert len(kernels(p, p.reduce("arith.addf", p.collapse(x, 0), [1], 0))) == 1


def test_a_norm_and_a_cast_of_its_joined_rows_are_one_kernel():
    p = Program()
    x = p.argument((3, 5, 40), "f32")
    y = p.map("arith.subf", x, p.reduce("arith.addf", x, [2], 0, keep=True))
    assert len(kernels(p, y, p.cast(p.collapse(y, 0), "f16"))) == 1


def test_a_temporary_has_aligned_rows():
    p = Program()
    x = p.collapse(p.map("math.tanh", p.map("arith.addf", p.argument((2, 8, 51)), p.argument((51,)))), 0)
    source = p.text(p.contract("mk,kn->mn", x, p.argument((51, 64))))
    assert "memref<16x51xf16, strided<[56, 1]>>" in tiled(source, p.arguments)
    check(source, inputs=p.arguments, target="sm_90a")


def test_a_norm_of_no_columns_still_stores_its_rows():
    p = Program(dynamic=(0,))
    x = p.argument((3, 0), "f32")
    total = p.reduce("arith.addf", x, [1], 2, keep=True)
    assert len(kernels(p, total, p.map("arith.mulf", x, total), p.full([Size(2)], 1, "f32"))) == 2


CACHE = """func.func @f(%cache: {2x50x24xf16}, %new: [2x3x24xf16], %place: [i64]) -> [2x50x24xf16] {
  %old = bufferization.to_tensor %cache restrict : {2x50x24xf16} to [2x50x24xf16]
  %number = tensor.extract %place[] : [i64]
  %at = arith.index_cast %number : i64 to index
  %here = tensor.extract_slice %old[0, %at, 0] [2, 3, 24] [1, 1, 1] : [2x50x24xf16] to [2x3x24xf16]
  %there = tensor.extract_slice %old[0, 8, 0] [2, 3, 24] [1, 1, 1] : [2x50x24xf16] to [2x3x24xf16]
  %rows = arith.addf %new, OTHER : [2x3x24xf16]
  %next = tensor.insert_slice %rows into %old[0, %at, 0] [2, 3, 24] [1, 1, 1]
      : [2x3x24xf16] into [2x50x24xf16]
  bufferization.materialize_in_destination %next in writable %cache : ([2x50x24xf16], {2x50x24xf16}) -> ()
  %r = math.tanh LAST : [2x50x24xf16]
  return %r : [2x50x24xf16]
}"""


@pytest.mark.parametrize(
    ("other", "last", "is_in_place"),
    [("%new", "%next", True), ("%here", "%next", True), ("%there", "%next", False), ("%new", "%old", False)],
)
def test_a_slice_of_an_argument_is_written_in_place(other, last, is_in_place):
    source, random = CACHE.replace("OTHER", other).replace("LAST", last), np.random.default_rng(0)
    arguments = [*(random.standard_normal((2, n, 24)).astype(np.float16) for n in (50, 3)), np.array(7)]
    assert ("".join(grids(source, arguments=arguments)).count("tile.store") == 2) == is_in_place
    if other == "%here":
        check(written_out(source), inputs=arguments, target="sm_90a")


def random_writes(seed):
    """Slices of two arguments are read and written in a random order, also through transposes."""
    random, p = np.random.default_rng(seed), Program()
    olds = [p.argument((6, 6), "f32") for _ in range(2)]
    p.parameters = [f"%m{at}: memref<6x6xf32>" for at in range(2)]
    p.lines += [
        f"{x.name} = bufferization.to_tensor %m{at} : memref<6x6xf32> to {x.type}"
        for at, x in enumerate(olds)
    ]
    values, latest = list(olds), list(olds)
    for _ in range(random.integers(1, 6)):
        (axis, which, flips), (start, other) = (
            random.integers(2, size=3).tolist(),
            random.integers(5, size=2).tolist(),
        )
        whole = p.transpose(latest[which], (1, 0)) if flips else latest[which]
        source = whole if random.random() < 0.5 else values[random.integers(len(values))]
        part = p.map("math.sin", p.slice(source, axis, int(random.choice([start, other])), 2))
        whole = p.insert(part, whole, axis, start)
        latest[which] = p.transpose(whole, (1, 0)) if flips else whole
        values += [latest[which], p.map("math.tanh", values[random.integers(len(values))])]
    for at, x in enumerate(latest[:: random.choice([1, 1, 1, -1])]):
        p.lines.append(f"bufferization.materialize_in_destination {x.name} in writable %m{at}")
        p.lines.append(f": ({x.type}, memref<6x6xf32>) -> ()")
    return p.text(*(values[at] for at in random.integers(len(values), size=2))), p.arguments


@pytest.mark.parametrize("seed", range(20))
def test_random_writes_keep_the_values(seed):
    assert "tile.store" in tiled(*random_writes(seed), atol=1e-5)


def test_two_results_of_one_product_are_both_its_epilogue():
    p = Program()
    shared, x, y = linear(p, p.argument((40, 24)), 64), p.argument((40, 64)), p.argument((40, 64))
    first = p.map("arith.mulf", shared, x)
    (kernel,) = kernels(p, first, p.map("arith.mulf", shared, p.map("math.tanh", y)))
    assert len(stored(kernel)) == 2
    # The second needs a later product, so it cannot move.
    assert len(kernels(p, first, p.map("arith.mulf", shared, p.map("math.tanh", linear(p, first, 64))))) == 2


def test_long_rows_of_an_odd_length_are_stored_as_one():
    p = Program()
    x = p.map("arith.addf", p.argument((3, 301)), p.argument((301,)))
    (kernel,) = kernels(p, x)
    assert stored(kernel)[0].startswith("903x")
