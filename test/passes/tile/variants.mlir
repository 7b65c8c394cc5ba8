// RUN: mlsysc-opt %s --split-input-file --variants --variants | FileCheck %s

// CHECK-LABEL: @dynamic_rows({{.*}}mlsysc.variant = "aligned"
// CHECK: @dynamic_rows_general({{.*}}mlsysc.variant = "general"
// CHECK-NOT: @dynamic_rows
func.func @dynamic_rows(%x: memref<8x?xf16>) {
  %c0 = arith.constant 0 : index
  %ones = arith.constant dense<1.0> : tensor<64xf16>
  tile.grid () in () {
    tile.store %ones, %x[%c0, %c0] : tensor<64xf16>, memref<8x?xf16>
  }
  return
}

// -----

// The number of rows decides nothing, and without rows there is no launch.
// CHECK-LABEL: @static_rows(
// CHECK-NOT: general
func.func @static_rows(%x: memref<?x64xf16>) {
  %c0 = arith.constant 0 : index
  %ones = arith.constant dense<1.0> : tensor<64xf16>
  %rows = memref.dim %x, %c0 : memref<?x64xf16>
  tile.grid (%i) in (%rows) {
    tile.store %ones, %x[%i, %c0] : tensor<64xf16>, memref<?x64xf16>
  }
  return
}
