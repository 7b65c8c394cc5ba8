"""The ops and dialects that other projects emit: packs, constants, scales, tm_tensor and TOSA."""

import ml_dtypes
import numpy as np
import pytest
from programs import arguments_for, grids, written_out

import mlsysc
from mlsysc.compiler import reference
from mlsysc.testing import check, run_passes


def evaluated(source, *arguments):
    return [each.values for each in reference.evaluate(written_out(source), arguments).results]


@pytest.mark.parametrize("rows", ["10", "?"])
def test_pack_and_unpack(rows):
    source = """func.func @f(%x: [Rx6xf32], %p: [2xTx3x4xf32]) -> ([2xTx3x4xf32], [Rx6xf32]) {
      %pad = arith.constant 7.0 : f32
      %a = linalg.pack %x padding_value(%pad : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
          inner_tiles = [3, 4] into %p : [Rx6xf32] -> [2xTx3x4xf32]
      %b = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 4] into %x
          : [2xTx3x4xf32] -> [Rx6xf32]
      return %a, %b : [2xTx3x4xf32], [Rx6xf32]
    }""".replace("R", rows).replace("T", "3" if rows == "10" else "?")
    x, p = arguments_for(written_out(source), [10, 3])
    packed, plain = evaluated(source, x, p)
    assert np.array_equal(
        packed, np.pad(x, [(0, 2), (0, 0)], constant_values=7).reshape(3, 4, 2, 3).transpose(2, 0, 3, 1)
    )
    assert np.array_equal(plain, p.transpose(1, 3, 0, 2).reshape(12, 6)[:10])
    assert grids(source, [10, 3])


WEIGHTS = (np.arange(16 * 32).reshape(16, 32) % 7 - 3).astype(ml_dtypes.bfloat16)
CONSTANTS = f"""func.func @f(%x: [8x16xbf16], %c: [8x32xf32]) -> ([8x32xf32], [3xf32], [20xi1]) {{
  %w = arith.constant dense_resource<weights> : [16x32xbf16]
  %y = linalg.matmul ins(%x, %w : [8x16xbf16], [16x32xbf16]) outs(%c : [8x32xf32]) -> [8x32xf32]
  %few = arith.constant dense<[1.5, -2.0, 0.25]> : [3xf32]
  %steps = arith.constant dense<[3, 1, 2]> : [3xi32]
  %wide = arith.sitofp %steps : [3xi32] to [3xf32]
  %z = arith.mulf %few, %wide : [3xf32]
  %flags = arith.constant dense<{[str(n % 3 == 0).lower() for n in range(20)]}> : [20xi1]
  return %y, %z, %flags : [8x32xf32], [3xf32], [20xi1]
}}
{{-# dialect_resources: {{ builtin: {{ weights: "0x02000000{WEIGHTS.tobytes().hex()}" }} }} #-}}
""".replace("'", "")


def test_constants_travel_with_the_program(tmp_path):
    x = np.eye(8, 16, dtype=ml_dtypes.bfloat16)
    program = check(written_out(CONSTANTS), target="sm_90a")
    y, z, flags = program(x, np.zeros((8, 32), np.float32), device="sim")
    assert np.array_equal(y, WEIGHTS[:8]) and list(z) == [4.5, -2, 0.5]
    assert np.array_equal(flags, np.arange(20) % 3 == 0)


def test_a_constant_global():
    assert grids("""memref.global "private" constant @table : {3xf32} = dense<[1.0, 2.0, 4.0]>
    func.func @f(%x: {3xf32}) {
      %t = memref.get_global @table : {3xf32}
      linalg.mul ins(%x, %t : {3xf32}, {3xf32}) outs(%x : {3xf32})
      return
    }""")


@pytest.mark.parametrize("stride", [3, 1])
def test_inserts(stride):
    source = """func.func @f(%x: [?x9xf32], %part: [2x3xf32], %at: index, %step: index) -> [?x9xf32] {
      %one = arith.constant 1.0 : f32
      %a = tensor.insert_slice %part into %x[%at, 1] [2, 3] [2, %step] : [2x3xf32] into [?x9xf32]
      %b = tensor.insert %one into %a[%at, %step] : [?x9xf32]
      return %b : [?x9xf32]
    }"""
    assert len(grids(source, arguments=[*arguments_for(written_out(source), [6]), 3, stride])) == 1


def test_outputs_may_have_different_loops():
    source = """func.func @f(%x: [6x40xf32], %rows: [6xf32], %columns: [40xf32], %square: [6x6xf32])
        -> ([6x40xf32], [6xf32], [40xf32], [6x6xf32]) {
      %r:4 = linalg.generic {iterator_types = ["parallel", "reduction"],
          indexing_maps = [<i,j|i,j>, <i,j|i,j>, <i,j|i>, <i,j|j>, <i,j|i,i>]} ins(%x : [6x40xf32])
          outs(%x, %rows, %columns, %square : [6x40xf32], [6xf32], [40xf32], [6x6xf32]) {
      ^bb0(%a: f32, %old: f32, %sum: f32, %top: f32, %diagonal: f32):
        %e = math.exp %a : f32
        %s = arith.addf %sum, %e : f32
        %t = arith.maximumf %top, %a : f32
        %d = arith.addf %diagonal, %a : f32
        linalg.yield %e, %s, %t, %d : f32, f32, f32, f32
      } -> ([6x40xf32], [6xf32], [40xf32], [6x6xf32])
      return %r#0, %r#1, %r#2, %r#3 : [6x40xf32], [6xf32], [40xf32], [6x6xf32]
    }"""
    x, rows, columns, square = arguments = arguments_for(written_out(source))
    wanted = np.exp(x), rows + np.exp(x).sum(1), np.maximum(columns, x.max(0)), square + np.diag(x.sum(1))
    for got, want in zip(evaluated(source, *arguments), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)
    assert grids(source)


def test_a_reduction_that_cannot_be_reordered_runs_in_order():
    source = """func.func @f(%x: [?x5x3xf32], %mean: [?xf32]) -> ([?xf32], [?xf32]) {
      %one = arith.constant 1.0 : f32
      %zero = arith.subf %mean, %mean : [?xf32]
      %r:2 = linalg.reduce ins(%x, %x : [?x5x3xf32], [?x5x3xf32]) outs(%mean, %zero : [?xf32], [?xf32])
          dimensions = [1, 2] (%a: f32, %b: f32, %m: f32, %n: f32) {
        %count = arith.addf %n, %one : f32
        %gap = arith.subf %a, %m : f32
        %move = arith.divf %gap, %count : f32
        %new = arith.addf %m, %move : f32
        linalg.yield %new, %count : f32, f32
      }
      return %r#0, %r#1 : [?xf32], [?xf32]
    }"""
    assert grids(source, [7])


def test_scales_that_are_powers_of_two():
    source = """func.func @f(%s: [256xf8E8M0FNU], %x: [256xf32]) -> ([256xf32], [256xf8E8M0FNU], [256xf32]) {
      %wide = arith.extf %s : [256xf8E8M0FNU] to [256xf32]
      %narrow = arith.truncf %x : [256xf32] to [256xf8E8M0FNU]
      %half = arith.constant dense<0.5> : [256xf16]
      %scaled = arith.scaling_extf %half, %s : [256xf16], [256xf8E8M0FNU] to [256xf32]
      return %wide, %narrow, %scaled : [256xf32], [256xf8E8M0FNU], [256xf32]
    }"""
    scales = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu)
    x = np.float32([*np.geomspace(1e-37, 1e38, 250), 1.5, 3, 0, -1, np.nan, 2.0**-127])
    wide, narrow, _ = check(written_out(source), inputs=[scales, x], target="sm_80")(scales, x, device="sim")
    np.testing.assert_array_equal(wide, scales.astype(np.float32))
    np.testing.assert_array_equal(narrow.view(np.uint8), x.astype(scales.dtype).view(np.uint8))


@pytest.mark.parametrize(("mask", "depth"), [("", "32"), ("i1", "32"), ("f16", "32"), ("i1", "?")])
def test_attention(mask, depth):
    types = f"[2x20x{depth}xf16], [2x?x{depth}xf16], [2x?x24xf16]" + f", [2x20x?x{mask}]" * bool(mask)
    names = ["%q", "%k", "%v", "%m"][: 3 + bool(mask)]
    signature = ", ".join(map(": ".join, zip(names, types.split(", "), strict=True)))
    source = f"""func.func @f({signature}) -> [2x20x24xf16] {{
      %e = tensor.empty() : [2x20x24xf16]
      %r = tm_tensor.attention ins({", ".join(names)} : {types}) outs(%e : [2x20x24xf16]) -> [2x20x24xf16]
      return %r : [2x20x24xf16]
    }}"""
    arguments = arguments_for(written_out(source), [32])
    if mask:
        arguments[3][0, 0] = 0 if mask == "i1" else -np.inf
    assert (len(grids(source, arguments=arguments)) == 1) == (depth != "?")
    assert not mask or not evaluated(source, *arguments)[0][0, 0].any()


def scan(shape, rest, dimension, inclusive, op):
    element = rest.rpartition("x")[2]
    return f"""func.func @f(%x: [{shape}], %first: [{rest}]) -> ([{shape}], [{rest}]) {{
      %r:2 = tm_tensor.scan dimension({dimension}) inclusive({inclusive}) ins(%x : [{shape}])
          outs(%x, %first : [{shape}], [{rest}]) {{
      ^bb0(%a: {element}, %b: {element}):
        %c = {op} %a, %b : {element}
        tm_tensor.yield %c : {element}
      }} -> [{shape}], [{rest}]
      return %r#0, %r#1 : [{shape}], [{rest}]
    }}"""


SCANS = [
    ("3x50xf16", "3xf16", 1, "true", "arith.addf"),
    ("?xi64", "i64", 0, "false", "arith.addi"),
    ("70x9xf32", "9xf32", 0, "true", "arith.maximumf"),
    ("4x1xf32", "4xf32", 1, "false", "arith.mulf"),
]


@pytest.mark.parametrize("case", SCANS, ids=lambda case: case[0])
def test_scans(case):
    assert grids(scan(*case), [2100])


def test_elementwise_work_after_a_scan_shares_its_kernel():
    source = scan("3x?xf32", "3xf32", 1, "true", "arith.addf").replace(
        "-> ([3x?xf32], [3xf32])", "-> [3x?xf16]"
    )
    ending = """%less = arith.subf %r#0, %x : [3x?xf32]
      %y = arith.truncf %less : [3x?xf32] to [3x?xf16]
      return %y : [3x?xf16] }"""
    assert len(grids(source.partition("return")[0] + ending, [2100])) == 1


def test_an_exclusive_scan_starts_from_its_accumulator():
    got, _ = check(written_out(scan(*SCANS[1])), 2100, target="sm_90a")(
        np.arange(1, 5), np.array(10), device="sim"
    )
    assert list(got) == [10, 11, 13, 16]


def scatter(op, element, unique="false", update="7x5", dimensions="0"):
    depth = dimensions.count(",") + 1
    body = f"%c = {op} %new, %old : {element} tm_tensor.yield %c" if op else "tm_tensor.yield %new"
    return f"""func.func @f(%u: [{update}x{element}], %i: [7x{depth}xi64], %x: [9x6x{element}])
        -> [9x6x{element}] {{
      %r = tm_tensor.scatter {{dimension_map = array<i64: {dimensions}>}} unique_indices({unique})
          ins(%u, %i : [{update}x{element}], [7x{depth}xi64]) outs(%x : [9x6x{element}]) {{
      ^bb0(%new: {element}, %old: {element}):
        {body} : {element}
      }} -> [9x6x{element}]
      return %r : [9x6x{element}]
    }}"""


@pytest.mark.parametrize(
    ("update", "dimensions"), [("7x5", "0"), ("7x1x6", "0"), ("7", "1, 0"), ("7x2x3", "0, 1")]
)
@pytest.mark.parametrize(
    ("op", "element"),
    [
        ("", "f32"),
        ("arith.addf", "f16"),
        ("arith.maxsi", "i8"),
        ("arith.maximumf", "f16"),
        ("arith.mulf", "f32"),
        ("arith.subf", "f32"),
    ],
)
def test_scatters(op, element, update, dimensions):
    is_unique = op == "arith.subf"
    if is_unique and update == "7x2x3":
        update = "7x1x1"
    source = scatter(op, element, str(is_unique).lower(), update, dimensions)
    u, i, x = arguments_for(written_out(source))
    i[:, -1] = [4, 0, 8, 3, 1, 7, 2] if is_unique else [4, 0, 4, 3, 0, 4, 40]
    i[:, :-1] = np.arange(7)[:, None] % (7 if is_unique else 2)
    assert grids(source, arguments=[u, i, x])


@pytest.mark.parametrize("op", ["", "arith.addf"])
def test_slices_with_one_place_are_applied_in_order(op):
    u, i, x = (
        np.ones((7, 5), np.float32).cumsum(0),
        np.int64([[4, 0, 4, 3, 0, 4, 2]]).T,
        np.zeros((9, 6), np.float32),
    )
    got = mlsysc.compile(written_out(scatter(op, "f32")), target="sm_90a")(u, i.copy(), x, device="sim")
    assert list(got[4]) == [10 if op else 6] * 5 + [0]


TOSA = """func.func @f(%x: [1x8x8x16xf32], %w: [8x3x3x16xf32], %b: [8xf32], %m: [1x8x5xf32])
    -> ([1x16x5xf32], [1x16xi32]) {
  %zero = "tosa.const"() <{values = dense<0.0> : [1xf32]}> : () -> [1xf32]
  %c = tosa.conv2d %x, %w, %b, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>,
      pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
      : ([1x8x8x16xf32], [8x3x3x16xf32], [8xf32], [1xf32], [1xf32]) -> [1x8x8x8xf32]
  %r = tosa.clamp %c {min_val = 0.0 : f32, max_val = 6.0 : f32} : ([1x8x8x8xf32]) -> [1x8x8x8xf32]
  %p = tosa.avg_pool2d %r, %zero, %zero {acc_type = f32, kernel = array<i64: 2, 2>,
      pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}
      : ([1x8x8x8xf32], [1xf32], [1xf32]) -> [1x4x4x8xf32]
  %shape = tosa.const_shape {values = dense<[1, 16, 8]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %q = tosa.reshape %p, %shape : ([1x4x4x8xf32], !tosa.shape<3>) -> [1x16x8xf32]
  %y = tosa.matmul %q, %m, %zero, %zero : ([1x16x8xf32], [1x8x5xf32], [1xf32], [1xf32]) -> [1x16x5xf32]
  %s = tosa.sigmoid %y : ([1x16x5xf32]) -> [1x16x5xf32]
  %a = tosa.argmax %y {axis = 2 : i32} : ([1x16x5xf32]) -> [1x16xi32]
  return %s, %a : [1x16x5xf32], [1x16xi32]
}"""


def test_tosa_is_converted():
    assert sum("tile.dot" in kernel for kernel in grids(TOSA)) == 2


@pytest.mark.parametrize(
    ("source", "command"),
    [
        ("%r = stablehlo.add %x, %x : [4xf32]", "stablehlo-opt --stablehlo-legalize-to-linalg"),
        ('%r = "mhlo.add"(%x, %x) : ([4xf32], [4xf32]) -> [4xf32]', "mlir-hlo-opt"),
        ("%r = torch.aten.relu %x : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>", "torch-mlir-opt"),
    ],
)
def test_other_dialects_are_refused_with_the_command_that_converts_them(source, command):
    type = "!torch.vtensor<[4],f32>" if "torch" in source else "[4xf32]"
    with pytest.raises(mlsysc.CompileError, match=command):
        run_passes(written_out(f"func.func @f(%x: {type}) {{\n{source}\nreturn\n}}"), "normalize-linalg")
