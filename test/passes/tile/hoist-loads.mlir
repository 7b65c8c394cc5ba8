// RUN: mlsysc-opt %s --hoist-loads | FileCheck %s

// A load moves unless its array is written.
// CHECK: tile.load %arg0
// CHECK: tile.load %arg1
// CHECK: tile.reduce
// CHECK: tile.load %arg2
func.func @f(%x: memref<?x4096xf32>, %gains: memref<?xf32>, %sums: memref<?xf32>, %rows: index) {
  %c0 = arith.constant 0 : index
  tile.grid (%row) in (%rows) {
    %all = tile.load %x[%row, %c0] : memref<?x4096xf32> -> tensor<4096xf32>
    %sum = tile.reduce %all axis 0 : tensor<4096xf32> -> f32 {
    ^bb0(%left: f32, %right: f32):
      %both = arith.addf %left, %right : f32
      tile.yield %both : f32
    }
    %gain = tile.load %gains[%row] : memref<?xf32> -> f32
    %old = tile.load %sums[%row] : memref<?xf32> -> f32
    %new = math.fma %sum, %gain, %old : f32
    tile.store %new, %sums[%row] : f32, memref<?xf32>
  }
  return
}
