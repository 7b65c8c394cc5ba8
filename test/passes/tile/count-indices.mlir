// RUN: mlsysc-opt %s --count-indices | FileCheck %s

// The index is a formula of the counter. The sum, which is no address, is still carried.
// CHECK-LABEL: @an_offset_that_advances
// CHECK: scf.for %[[AT:.*]] = %c0 to {{.*}} -> (i32) {
// CHECK-NEXT: %[[STEPS:.*]] = arith.divui %[[AT]], %c4
// CHECK-NEXT: %[[WAY:.*]] = arith.muli %[[STEPS]], %arg3
// CHECK-NEXT: %[[OFFSET:.*]] = arith.addi %arg4, %[[WAY]]
// CHECK-NEXT: tile.load %arg0[%[[OFFSET]]]
func.func @an_offset_that_advances(%x: memref<?xi32>, %out: memref<i32>, %stop: index, %stride: index) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0 : i32
  tile.grid (%i) in (%c4) {
    %last:2 = scf.for %at = %c0 to %stop step %c4 iter_args(%offset = %i, %sum = %zero) -> (index, i32) {
      %value = tile.load %x[%offset] : memref<?xi32> -> i32
      %next = arith.addi %offset, %stride : index
      %more = arith.addi %sum, %value : i32
      scf.yield %next, %more : index, i32
    }
    tile.store %last#1, %out[] : i32, memref<i32>
  }
  return
}
