// RUN: mlsysc-opt %s --target=sm_80 --map-work --assign-layouts --coalesce-stores | FileCheck %s

// A fragment's pairs of f16 are too narrow to store well, so each band of rows changes its layout first.
// CHECK: pipe.slice
// CHECK: %[[ROWS:.*]] = tile.convert_layout
// CHECK: tile.store %[[ROWS]]
func.func @square(%a: memref<128x128xf16>, %out: memref<128x128xf16>) {
  %c0 = arith.constant 0 : index
  tile.grid () in () {
    %zero = arith.constant dense<0.0> : tensor<128x128xf32>
    %left = tile.load %a[%c0, %c0] : memref<128x128xf16> -> tensor<128x16xf16>
    %right = tile.load %a[%c0, %c0] : memref<128x128xf16> -> tensor<16x128xf16>
    %sum = tile.dot %left, %right, %zero : tensor<128x16xf16>, tensor<16x128xf16> -> tensor<128x128xf32>
    %half = arith.truncf %sum : tensor<128x128xf32> to tensor<128x128xf16>
    tile.store %half, %out[%c0, %c0] : tensor<128x128xf16>, memref<128x128xf16>
  }
  return
}
