"""Long programs compile: nothing recurses along a chain of ops, or expands what they share."""

import numpy as np
import pytest
from kerneltest import build

import mlsysc

LENGTH = 1200


def program(host="", kernel="", items="%one"):
    return f"""func.func @f(%x: memref<?xi32>) -> memref<16x16xi32> {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %size = memref.dim %x, %zero : memref<?xi32>
      %out = memref.alloc() : memref<16x16xi32>
      {host}
      tile.grid (%i) in ({items}) {{
        {kernel}
        tile.store %result, %out[%zero, %zero] : tensor<16x16xi32>, memref<16x16xi32>
      }}
      return %out : memref<16x16xi32>
    }}"""


def chain(first, type, operation="arith.addi {0}, {1}", length=LENGTH):
    """Ops that end in %last, each made of the one before, {0}, and the first, {1}."""
    names = [first, *(f"%v{n}" for n in range(length - 1)), "%last"]
    return "\n".join(f"{names[n + 1]} = {operation.format(names[n], first)} : {type}" for n in range(length))


SPLAT = "%word = arith.index_cast %last : index to i32\n%result = tensor.splat %word : tensor<16x16xi32>"
SQUARE = """
  %rows = tile.broadcast %last axes [1] : tensor<16xi32> -> tensor<16x16xi32>
  %columns = tile.broadcast %last axes [0] : tensor<16xi32> -> tensor<16x16xi32>
  %result = arith.subi %rows, %columns : tensor<16x16xi32>"""
IOTA = "%iota = tile.iota axis 0 : tensor<16xi32>\n"
DIFFERENCES = np.subtract.outer(range(16), range(16))
CASES = {
    "sizes": (chain("%size", "index"), SPLAT, 3 * (LENGTH + 1)),
    "shared sizes": (chain("%size", "index", "arith.maxsi {0}, {0}", 200), SPLAT, 3),
    "cheap tiles": ("", IOTA + chain("%iota", "tensor<16xi32>") + SQUARE, DIFFERENCES * (LENGTH + 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_long_chain(case):
    host, kernel, expected = CASES[case]
    assert (build(program(host, kernel))(np.zeros(3, np.int32), device="sim") == expected).all()


def test_a_grid_whose_formula_is_too_long_is_refused():
    with pytest.raises(
        mlsysc.CompileError, match=r"<source>:\d+:\d+: error: .*must be known before the launch"
    ):
        build(program(chain("%size", "index", "arith.addi {0}, {0}", 200), SPLAT, items="%last"))
