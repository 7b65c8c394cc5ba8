// RUN: mlsysc-opt %s --map-work --lower-conversions | FileCheck %s

!spread = tensor<128xi32, #tile.layout<[warp(4, 1), lane(32, 1)]>>
!dealt = tensor<128xi32, #tile.layout<[lane(32, 1), warp(4, 1)]>>

// CHECK-LABEL: @a_conversion
// CHECK: pipe.ring "scratch" {pipe.scratch}
// CHECK: %[[TILE:.*]] = tile.iota
// CHECK: pipe.write %[[TILE]]
// CHECK: %[[READ:.*]] = pipe.read
// CHECK-NEXT: pipe.release
// CHECK-NEXT: tile.store %[[READ]]
func.func @a_conversion(%x: memref<128xi32>, %i: index) {
  tile.grid () in () {
    %0 = tile.iota axis 0 : !spread
    %1 = tile.convert_layout %0 : !spread -> !dealt
    tile.store %1, %x[%i] : !dealt, memref<128xi32>
  }
  return
}

// Only one partial result of each warp goes through shared memory.
// CHECK-LABEL: @a_reduction_across_warps
// CHECK: %[[PARTS:.*]] = tile.reduce {{.*}} -> tensor<4xi32,
// CHECK: pipe.write %[[PARTS]]
// CHECK: %[[ALL:.*]] = pipe.read
// CHECK: tile.reduce %[[ALL]] {{.*}} -> i32
func.func @a_reduction_across_warps(%x: memref<128xi32>, %i: index) {
  tile.grid () in () {
    %0 = tile.iota axis 0 : !spread
    %1 = tile.reduce %0 axis 0 : !spread -> i32 {
    ^bb0(%left: i32, %right: i32):
      %sum = arith.addi %left, %right : i32
      tile.yield %sum : i32
    }
    tile.store %1, %x[%i] : i32, memref<128xi32>
  }
  return
}
