"""Corners of tile IR that mlsysc.lang does not write."""

import pytest
from kerneltest import check_exactly, small

X, TILE = "memref<24x48xi32>", "tensor<8x16xi32>"
LOAD = f"tile.load %x[%c0, %c0] : {X} -> {TILE}"
CASES = {
    "a subview with steps": (
        f"""%v = memref.subview %x[1, 2] [7, 15] [3, 2]
            : {X} to memref<7x15xi32, strided<[144, 2], offset: 50>>""",
        f"%r = tile.load %v[%c0, %c0] : memref<7x15xi32, strided<[144, 2], offset: 50>> -> {TILE}",
    ),
    "a subview that drops an axis": (
        f"%v = memref.subview %x[0, %n] [24, 1] [1, 1] : {X} to memref<24xi32, strided<[48], offset: ?>>",
        f"""%column = tile.load %v[%c1] : memref<24xi32, strided<[48], offset: ?>> -> tensor<8xi32>
        %r = tile.broadcast %column axes [1] : tensor<8xi32> -> {TILE}""",
    ),
    "overlapping windows": (
        f"""%v = memref.reinterpret_cast %x to offset: [3], sizes: [8, 16], strides: [1, 1]
            : {X} to memref<8x16xi32, strided<[1, 1], offset: 3>>""",
        f"%r = tile.load %v[%c0, %c0] : memref<8x16xi32, strided<[1, 1], offset: 3>> -> {TILE}",
    ),
    "a memref of rank 0": (
        "%cell = memref.alloc() : memref<i32>",
        f"""%read = tile.load %x[%n, %n] : {X} -> i32
        tile.store %read, %cell[] : i32, memref<i32>
        %again = tile.load %cell[] : memref<i32> -> i32
        %r = tensor.splat %again : {TILE}""",
    ),
    "a scalar past its bounds": (
        "%seven = arith.constant 7 : i32",
        f"""%read = tile.load %x[%n, %n] bounds[%n, %n] fill(%seven : i32) : {X} -> i32
        %r = tensor.splat %read : {TILE}""",
    ),
    "negative bounds": (
        "%below = arith.subi %c0, %n : index",
        f"%r = tile.load %x[%c0, %c0] bounds[%n, %below] : {X} -> {TILE}",
    ),
    "a counter of 64 bits that starts below zero": (
        """%from = arith.constant -5 : i64
        %to = arith.index_cast %n : index to i64
        %by = arith.constant 3 : i64""",
        f"""%t = {LOAD}
        %r = scf.for %k = %from to %to step %by iter_args(%acc = %t) -> {TILE} : i64 {{
          %word = arith.trunci %k : i64 to i32
          %wide = tensor.splat %word : {TILE}
          %next = arith.addi %acc, %wide : {TILE}
          scf.yield %next : {TILE}
        }}""",
    ),
    "carried tiles that change places": (
        "",
        f"""%t = {LOAD}
        %u = tile.load %x[%n, %n] : {X} -> tensor<16x8xi32>
        %flipped = tile.transpose %u : tensor<16x8xi32> -> {TILE}
        %r, %other = scf.for %k = %c0 to %n step %c1 iter_args(%p = %t, %q = %flipped) -> ({TILE}, {TILE}) {{
          scf.yield %q, %p : {TILE}, {TILE}
        }}""",
    ),
    "one condition for a whole tile made on the host": (
        f"""%odd = arith.index_cast %n : index to i1
        %positions = tile.iota axis 1 : {TILE}""",
        f"""%t = {LOAD}
        %r = arith.select %odd, %positions, %t : {TILE}""",
    ),
    "a reduction that uses an outside value": (
        "%modulus = arith.constant 5 : i32",
        f"""%t = {LOAD}
        %squares = arith.muli %t, %t : {TILE}
        %sums = tile.reduce %squares axis 0 : {TILE} -> tensor<16xi32> {{
        ^bb0(%left: i32, %right: i32):
          %sum = arith.addi %left, %right : i32
          %rest = arith.remui %sum, %modulus : i32
          tile.yield %rest : i32
        }}
        %r = tile.broadcast %sums axes [0] : tensor<16xi32> -> {TILE}""",
    ),
    "a gather whose indices are all scalars": (
        "",
        f"%r = tile.gather %x[%n, %c1] : {X}[index, index] -> {TILE}",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_case(case, device):
    host, kernel = CASES[case]
    source = f"""func.func @f(%x: {X}, %n: index) -> memref<8x16xi32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %out = memref.alloc() : memref<8x16xi32>
      {host}
      tile.grid () in () {{
        {kernel}
        tile.store %r, %out[%c0, %c0] : {TILE}, memref<8x16xi32>
      }}
      return %out : memref<8x16xi32>
    }}"""
    check_exactly(source, [small((24, 48), "i32", low=-99, high=99), 3], device)
