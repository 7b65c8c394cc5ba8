"""Transform scripts, and programs that come with their own loops."""

import re

import numpy as np
import pytest
from programs import arguments_for, grids, random_program, tiled, written_out

import mlsysc
from mlsysc.compiler import reference
from mlsysc.testing import check, run_passes

unusable_tiles = pytest.mark.filterwarnings("ignore:.*ask for tiles of")

LAYER = """func.func @layer(%a: [MxKxf16], %b: [KxNxf16], %c: [MxNxf32]) -> [MxNxf32] {
  %sum = linalg.matmul ins(%a, %b : [MxKxf16], [KxNxf16]) outs(%c : [MxNxf32]) -> [MxNxf32]
  %y = linalg.tanh ins(%sum : [MxNxf32]) outs(%c : [MxNxf32]) -> [MxNxf32]
  return %y : [MxNxf32]
}"""


def layer(m=96, n=128, k=64):
    return LAYER.replace("M", str(m)).replace("N", str(n)).replace("K", str(k))


def scripted(payload, *lines):
    """`H` is the type of a handle, and `match(name)` finds ops."""
    script = "\n".join(lines).replace("S.", "transform.structured.")
    script = re.sub(r"match\((.*?)\)", r'transform.structured.match ops{["\1"]} in %root : (H) -> H', script)
    script = f"transform.named_sequence @__transform_main(%root: H) {{\n{script}\ntransform.yield\n}}"
    script = re.sub(r"\bH\b", "!transform.any_op", script)
    return f"module attributes {{transform.with_named_sequence}} {{\n{payload}\n{script}\n}}"


BLOCKS_AND_STEPS = (
    "%dot = match(linalg.matmul)  %last = match(linalg.tanh)",
    "%tile, %grid = S.tile_using_forall %last tile_sizes [64, 32] : (H) -> (H, H)",
    "%inner, %same = S.fuse_into_containing_op %dot into %grid : (H, H) -> (H, H)",
    "%step, %loop = S.tile_using_for %inner tile_sizes [0, 0, 16] : (H) -> (H, H)",
)


def tile_of(kernel):
    return re.search(r"tile=([\dx]+)", kernel)[1]


@pytest.mark.parametrize("sizes", [(128, 64, 48), (100, 72, 40), ("?", "?", "?")])
def test_a_tiled_and_fused_product_is_one_kernel_with_those_tiles(sizes):
    (kernel,) = grids(scripted(layer(*sizes), *BLOCKS_AND_STEPS), (100, 40, 40, 72, 100, 72))
    assert tile_of(kernel) == "64x32x16" and "tile.gather" not in kernel and "arith.select" not in kernel


@pytest.mark.parametrize("sizes", [(128, 64, 64), (100, 72, 40), ("?", "?", "?")])
@pytest.mark.parametrize("order", ["0, 1, 2", "2, 1, 0"])
def test_loops_in_any_order_and_at_two_levels(sizes, order):
    source = scripted(
        layer(*sizes),
        "%dot = match(linalg.matmul)",
        f"%one, %l:3 = S.tile_using_for %dot tile_sizes [64, 32, 32] interchange = [{order}]",
        ": (H) -> (H, H, H, H)",
        "%two, %m:3 = S.tile_using_for %one tile_sizes [8, 4, 2] : (H) -> (H, H, H, H)",
    )
    (kernel,) = grids(source, (100, 40, 40, 72, 100, 72))
    assert tile_of(kernel).startswith("64x32") and "tile.gather" not in kernel


SCRIPTS = {
    "threads": ["%t, %g = S.tile_using_forall %dot num_threads [3, 5] : (H) -> (H, H)"],
    "rows of one": ["%t, %l = S.tile_using_for %dot tile_sizes [1] : (H) -> (H, H)"],
    "generalised": [
        "%g = S.generalize %dot : (H) -> H",
        "%i = S.interchange %g iterator_interchange = [2, 0, 1] : (H) -> H",
    ],
    "packed": ["%p = S.pack %dot packed_sizes = [16, 16, 8] : (H) -> H"],
    "split": ["%a, %b, %c, %d = S.split_reduction %dot {split_factor = 4} : (H) -> (H, H, H, H)"],
    "partial sums": [
        "%f, %s, %c, %l = S.tile_reduction_using_for %dot by tile_sizes = [0, 0, 16] : (H) -> (H, H, H, H)"
    ],
    "parallel sums": [
        "%f, %s, %c, %l = S.tile_reduction_using_forall %dot by num_threads = [0, 0, 4] : (H) -> (H, H, H, H)"
    ],
    "padded": [
        "%t, %l:3 = S.tile_using_for %dot tile_sizes [32, 32, 32] : (H) -> (H, H, H, H)",
        "%p, %q, %r = S.pad %t pad_to_multiple_of [32, 32, 32] {padding_dimensions = [0, 1, 2], "
        "padding_values = [0.0 : f16, 0.0 : f16, 0.0 : f32]} : (H) -> (H, H, H)",
    ],
    "fused": [
        "%last = match(linalg.tanh)",
        "%t, %l:2 = S.fuse %last tile_sizes [16, 32] : (H) -> (H, H, H)",
        "%f = match(func.func)",
        "transform.apply_patterns to %f { transform.apply_patterns.canonicalization } : H",
    ],
    "unrolled": [
        "%t, %l = S.tile_using_for %dot tile_sizes [0, 0, 8] : (H) -> (H, H)",
        "transform.loop.unroll %l {factor = 2} : H",
    ],
}


@unusable_tiles
@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts_keep_the_values(name):
    assert grids(scripted(layer(50, 72, 40), "%dot = match(linalg.matmul)", *SCRIPTS[name]), atol=1e-4)


def randomly_tiled(seed):
    """A random program, with a script that tiles some of its ops, and their arguments."""
    (p, results), random, script = random_program(seed), np.random.default_rng(seed), []
    for at, line in reversed(list(enumerate(p.lines))):
        kinds = re.findall(r'"(parallel|reduction)"', line)
        if kinds and ", 0" not in line and "(0" not in line and random.random() < 0.5:
            steps = [int(random.choice([0, 1, 2, 5, 16])) for _ in kinds[1:]] + [3]
            p.lines[at] = line.replace("generic {", f"generic {{tag{at}, ")
            loops, how = np.count_nonzero(steps), random.choice(["tile_using_for", "tile_using_forall"])
            how, loops = (
                (how, 1) if how.endswith("all") and "reduction" not in kinds else ("tile_using_for", loops)
            )
            script += [
                f"%op{at} = S.match attributes {{tag{at}}} in %root : (H) -> H",
                f"%t{at}:{loops + 1} = S.{how} %op{at} tile_sizes {steps} : (H) -> (H{', H' * loops})",
            ]
    return scripted(p.text(*results), *script), p.arguments


@unusable_tiles
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_random_tiles(seed):
    assert "tile.store" in tiled(*randomly_tiled(seed), atol=1e-5)


def test_tiles_of_a_convolution_and_of_a_sum():
    payload = """func.func @f(%x: [2x20x20x16xf16], %w: [3x3x16x32xf16], %y: [2x18x18x32xf32],
        %r: [40x300xf32], %s: [40xf32]) -> ([2x18x18x32xf32], [40xf32]) {
      %c = linalg.conv_2d_nhwc_hwcf ins(%x, %w : [2x20x20x16xf16], [3x3x16x32xf16])
          outs(%y : [2x18x18x32xf32]) -> [2x18x18x32xf32]
      %t = linalg.reduce { arith.addf } ins(%r : [40x300xf32]) outs(%s : [40xf32]) dimensions = [1]
      return %c, %t : [2x18x18x32xf32], [40xf32]
    }"""
    convolution, total = grids(
        scripted(
            payload,
            "%c = match(linalg.conv_2d_nhwc_hwcf)  %r = match(linalg.reduce)",
            "%t, %g = S.tile_using_forall %c tile_sizes [1, 1, 16, 16] : (H) -> (H, H)",
            "%u, %l:2 = S.tile_using_for %r tile_sizes [4, 128] : (H) -> (H, H, H)",
        )
    )
    assert tile_of(convolution).startswith("16x16x") and "-> tensor<4x128xf32>" in total


def test_a_tile_that_cannot_be_had_is_reported():
    source = scripted(layer(), "%dot = match(linalg.matmul)", SCRIPTS["threads"][0])
    with pytest.warns(UserWarning, match=r":\d+:\d+: .* transform script ask for tiles of 32x26"):
        grids(source)


def test_a_script_that_fails_or_cannot_start_is_an_error():
    wrong = "%t, %l:4 = S.tile_using_for %f tile_sizes [2, 2, 2, 2] : (H) -> (H, H, H, H, H)"
    with pytest.raises(mlsysc.CompileError, match=r"transform script failed\nnote: .*too many tiles"):
        grids(scripted(layer(), "%f = match(linalg.matmul)", wrong))
    library = "transform.named_sequence @other() { transform.yield }\ntransform.named_sequence @one"
    with pytest.raises(mlsysc.CompileError, match="name one sequence @__transform_main"):
        grids(scripted(layer()).replace("transform.named_sequence @__transform_main", library))


def test_a_script_in_a_module_of_its_own_compiles_and_runs():
    script = scripted("", *BLOCKS_AND_STEPS)
    program = check(written_out(f"{layer(100, 40, 40)}\n{script}"), target="sm_90a")
    assert "tile=64x32x16" in program.manifest["variants"][0]["launches"][0]["schedule"]


CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 16, 24, 32, 40))


def function(signature, *lines):
    return f"func.func @f{signature} {{\n{CONSTANTS}\n" + "\n".join(lines) + "\n}"


def test_a_loop_over_a_batch_is_one_product():
    (kernel,) = grids(
        function(
            "(%a: [?x32x16xf16], %b: [16x24xf16], %c: [?x32x24xf32]) -> [?x32x24xf32]",
            """%n = tensor.dim %a, %c0 : [?x32x16xf16]
            %r = scf.forall (%i) in (%n) shared_outs(%o = %c) -> [?x32x24xf32] {
              %x = tensor.extract_slice %a[%i, 0, 0] [1, 32, 16] [1, 1, 1] : [?x32x16xf16] to [32x16xf16]
              %y = tensor.extract_slice %o[%i, 0, 0] [1, 32, 24] [1, 1, 1] : [?x32x24xf32] to [32x24xf32]
              %z = linalg.matmul ins(%x, %b : [32x16xf16], [16x24xf16]) outs(%y : [32x24xf32]) -> [32x24xf32]
              scf.forall.in_parallel {
                tensor.parallel_insert_slice %z into %o[%i, 0, 0] [1, 32, 24] [1, 1, 1]
                    : [32x24xf32] into [?x32x24xf32]
              }
            } {mapping = [#gpu.block<x>]}
            return %r : [?x32x24xf32]""",
        ),
        [3],
    )
    assert "tile.dot" in kernel


NAIVE = """LOOPS {
  %x = LOAD %a[%i, %k] : {8x16xf32}
  %y = LOAD %b[%k, %j] : {16x6xf32}
  %z = LOAD %c[%i, %j] : {8x6xf32}
  %p = arith.mulf %x, %y : f32
  %s = arith.addf %z, %p : f32
  STORE %s, %c[%i, %j] : {8x6xf32}
}}
return"""


@pytest.mark.parametrize(
    ("dialect", "loops"),
    [
        ("affine", "affine.for %k = 0 to 16 { affine.parallel (%i, %j) = (0, 0) to (8, 6)"),
        ("memref", "scf.forall (%i, %j) in (8, 6) { scf.for %k = %c0 to %c16 step %c1"),
    ],
)
def test_scalar_loops_over_memrefs_become_a_dot(dialect, loops):
    body = (
        NAIVE.replace("LOOPS", loops).replace("LOAD", f"{dialect}.load").replace("STORE", f"{dialect}.store")
    )
    (kernel,) = grids(function("(%a: {8x16xf32}, %b: {16x6xf32}, %c: {8x6xf32})", body))
    assert "tile.dot" in kernel


ROWS = """%n = tensor.dim %x, %c0 : [?x40xf32]
%r = scf.for %i = FIRST to %n step STEP iter_args(%o = %x) -> [?x40xf32] {
  %before = arith.subi %i, BACK : index
  %in = tensor.extract_slice %o[%before, 0] [2, 40] [1, 1] : [?x40xf32] to [2x40xf32]
  %out = linalg.softmax dimension(1) ins(%in : [2x40xf32]) outs(%in : [2x40xf32]) -> [2x40xf32]
  %new = tensor.insert_slice %out into %o[%i, 0] [2, 40] [1, 1] : [2x40xf32] into [?x40xf32]
  scf.yield %new : [?x40xf32]
}
return %r : [?x40xf32]"""


def rows(first=0, step=2, back=0, size="?"):
    body = ROWS.replace("FIRST", f"%c{first}").replace("STEP", f"%c{step}").replace("BACK", f"%c{back}")
    return function("(%x: [?x40xf32]) -> [?x40xf32]", body).replace("?", str(size))


@pytest.mark.parametrize(("first", "step", "size"), [(0, 2, 8), (2, 2, 8), (1, 3, 9), (4, 2, 2), (0, 2, 0)])
@unusable_tiles
def test_slices_may_start_late_and_leave_gaps(first, step, size):
    assert grids(rows(first, step), [size])


def test_slices_of_a_loop_are_checked_at_launch():
    source = written_out(rows())
    with pytest.raises(mlsysc.LaunchError, match=r"needs 2 elements from .* to lie within dimension 0"):
        reference.evaluate(run_passes(source, "tile-linalg"), arguments_for(source, [7]))


def test_sizes_that_a_loop_joins_are_checked_even_if_it_never_runs():
    source = function(
        "(%x: [?xf32], %y: [?xf32], %n: index) -> [?xf32]",
        """%r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> [?xf32] {
          %s = arith.addf %y, %a : [?xf32]
          scf.yield %s : [?xf32]
        }
        return %r : [?xf32]""",
    )
    with pytest.raises(mlsysc.LaunchError, match="to equal"):
        reference.evaluate(run_passes(written_out(source), "tile-linalg"), [np.ones(3), np.ones(5), 0])


def test_a_recurrence_is_unrolled_if_its_bounds_are_known():
    assert len(grids(rows(2, 2, 1, size=8))) > 1
    with pytest.raises(mlsysc.CompileError, match=r"'scf.for' since an iteration reads what another wrote"):
        grids(rows(2, 2, 1), [8])


@pytest.mark.parametrize("trips", [0, 9])
def test_an_elementwise_recurrence_is_a_loop_in_one_kernel(trips):
    source = function(
        "(%x: [40xf32], %n: index) -> [40xf32]",
        """%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x) -> ([40xf32], [40xf32]) {
          %s = arith.addf %a, %b : [40xf32]
          %t = math.sin %s : [40xf32]
          scf.yield %b, %t : [40xf32], [40xf32]
        }
        return %r#1 : [40xf32]""",
    )
    (kernel,) = grids(source, arguments=[np.linspace(0, 1, 40, dtype=np.float32), trips])
    assert kernel.count("scf.for") == 1


def test_a_body_may_have_a_loop_and_a_branch():
    source = function(
        "(%x: [6x40xf32], %y: [6xf32]) -> [6xf32]",
        """%r = linalg.generic {indexing_maps = [<i|i>], iterator_types = ["parallel"]} outs(%y : [6xf32]) {
        ^bb0(%old: f32):
          %i = linalg.index 0 : index
          %sum = scf.for %j = %c0 to %c40 step %c1 iter_args(%a = %old) -> f32 {
            %v = tensor.extract %x[%i, %j] : [6x40xf32]
            %t = arith.addf %a, %v : f32
            scf.yield %t : f32
          }
          %grew = arith.cmpf ogt, %sum, %old : f32
          %u = scf.if %grew -> f32 { scf.yield %sum : f32 } else { scf.yield %old : f32 }
          linalg.yield %u : f32
        } -> [6xf32]
        return %r : [6xf32]""",
    )
    assert len(grids(source)) == 1


def test_a_script_may_bufferize_but_not_vectorize():
    tiling = (
        "%dot = match(linalg.matmul)  %t, %g = S.tile_using_forall %dot tile_sizes [32, 32] : (H) -> (H, H)"
    )
    bufferize = "%f = match(func.func)  %b = transform.bufferization.one_shot_bufferize %f : (H) -> H"
    (kernel,) = grids(scripted(layer(), tiling, bufferize))
    assert tile_of(kernel).startswith("32x32")
    with pytest.raises(mlsysc.CompileError, match="end the script, after tiling"):
        grids(scripted(layer(), tiling, "S.vectorize %t : H"))


@pytest.mark.parametrize("flag", [0, 1])
def test_a_branch_checks_only_the_side_that_is_taken(flag):
    source = function(
        "(%x: [?xf32], %flag: i1) -> [4xf32]",
        """%r = scf.if %flag -> [4xf32] {
          %s = tensor.extract_slice %x[4] [4] [1] : [?xf32] to [4xf32]
          scf.yield %s : [4xf32]
        } else {
          %s = tensor.cast %x : [?xf32] to [4xf32]
          scf.yield %s : [4xf32]
        }
        return %r : [4xf32]""",
    )
    assert grids(source, arguments=[np.arange(4 + 5 * flag, dtype=np.float32), flag])
