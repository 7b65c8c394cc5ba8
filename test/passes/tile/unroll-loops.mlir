// RUN: mlsysc-opt %s --unroll-loops | FileCheck %s

// A thread loads 32 bytes in an iteration. Two rows are loaded at once, and the second iteration may not exist.
// CHECK-LABEL: @thin
// CHECK: scf.for {{.*}} step %c2
// CHECK-NEXT: tile.load {{.*}} -> tensor<2x1024xf32>
// CHECK: arith.addf
// CHECK: scf.if
// CHECK-NEXT: arith.addf
func.func @thin(%x: memref<?x1024xf32>, %out: memref<?x1024xf32>, %stop: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.grid (%i) in (%c1) {
    %zero = arith.constant dense<0.0> : tensor<1024xf32>
    %total = scf.for %at = %c0 to %stop step %c1 iter_args(%sum = %zero) -> tensor<1024xf32> {
      %row = tile.load %x[%at, %c0] : memref<?x1024xf32> -> tensor<1024xf32>
      %more = arith.addf %sum, %row : tensor<1024xf32>
      scf.yield %more : tensor<1024xf32>
    }
    tile.store %total, %out[%i, %c0] : tensor<1024xf32>, memref<?x1024xf32>
  }
  return
}

// CHECK-LABEL: @short
// CHECK-NOT: scf.for
// CHECK-COUNT-3: tile.load
// CHECK-COUNT-3: tile.store
// A loop that reads what it writes stays.
// CHECK: scf.for
func.func @short(%x: memref<?x1024xf32>, %out: memref<?x1024xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  tile.grid (%i) in (%c1) {
    scf.for %at = %c0 to %c3 step %c1 {
      %row = tile.load %x[%at, %c0] : memref<?x1024xf32> -> tensor<1024xf32>
      tile.store %row, %out[%at, %c0] : tensor<1024xf32>, memref<?x1024xf32>
    }
    scf.for %at = %c0 to %c3 step %c1 {
      %sum = tile.load %out[%i, %c0] : memref<?x1024xf32> -> tensor<1024xf32>
      %row = tile.load %x[%at, %c0] : memref<?x1024xf32> -> tensor<1024xf32>
      %more = arith.addf %sum, %row : tensor<1024xf32>
      tile.store %more, %out[%i, %c0] : tensor<1024xf32>, memref<?x1024xf32>
    }
  }
  return
}
