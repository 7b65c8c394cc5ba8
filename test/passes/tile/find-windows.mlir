// RUN: mlsysc-opt %s --find-windows | FileCheck %s

// CHECK-LABEL: @a_rectangle
// CHECK: %[[X:.*]] = tile.load %arg0[%[[I:.*]], %c0{{.*}}] : memref<?x?xf32> -> tensor<16x32xf32>
// CHECK: tile.accumulate add %[[X]], %arg1[%[[I]], %c0{{.*}}] bounds[%arg2, %{{.*}}]
// The old values are needed here.
// CHECK: tile.atomic add
func.func @a_rectangle(%x: memref<?x?xf32>, %out: memref<?x?xf32>, %end: index) {
  %c4 = arith.constant 4 : index
  tile.grid (%i) in (%c4) {
    %down = tile.iota axis 0 : tensor<16x32xindex>
    %across = tile.iota axis 1 : tensor<16x32xindex>
    %first = tensor.splat %i : tensor<16x32xindex>
    %rows = arith.addi %first, %down : tensor<16x32xindex>
    %v = tile.gather %x[%rows, %across]
        : memref<?x?xf32>[tensor<16x32xindex>, tensor<16x32xindex>] -> tensor<16x32xf32>
    %ends = tensor.splat %end : tensor<16x32xindex>
    %inside = arith.cmpi slt, %rows, %ends : tensor<16x32xindex>
    %none = arith.constant dense<-1> : tensor<16x32xindex>
    %masked = arith.select %inside, %rows, %none : tensor<16x32xi1>, tensor<16x32xindex>
    %unused = tile.atomic add %v, %out[%masked, %across]
        : tensor<16x32xf32>, memref<?x?xf32>[tensor<16x32xindex>, tensor<16x32xindex>]
    %old = tile.atomic add %v, %out[%rows, %across]
        : tensor<16x32xf32>, memref<?x?xf32>[tensor<16x32xindex>, tensor<16x32xindex>]
    tile.store %old, %x[%i, %i] : tensor<16x32xf32>, memref<?x?xf32>
  }
  return
}

// CHECK-LABEL: @a_diagonal
// CHECK: tile.gather
func.func @a_diagonal(%x: memref<?x?xf32>, %out: memref<?xf32>) {
  %c4 = arith.constant 4 : index
  tile.grid (%i) in (%c4) {
    %along = tile.iota axis 0 : tensor<32xindex>
    %v = tile.gather %x[%along, %along] : memref<?x?xf32>[tensor<32xindex>, tensor<32xindex>] -> tensor<32xf32>
    tile.store %v, %out[%i] : tensor<32xf32>, memref<?xf32>
  }
  return
}
