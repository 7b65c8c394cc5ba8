// Upstream passes work on our ops, because they declare their memory effects.
// RUN: mlsysc-opt %s --cse | FileCheck %s

!buffer = memref<8x8xf16, #pipe.shared<16>>
!ring = !pipe.ring<2, !buffer>

// CHECK-LABEL: @a_load_is_reused_until_a_store
// CHECK: %[[FIRST:.*]] = tile.load
// CHECK-NEXT: tile.store %[[FIRST]]
// CHECK-NEXT: %[[AGAIN:.*]] = tile.load
// CHECK-NEXT: return %[[FIRST]], %[[AGAIN]]
func.func @a_load_is_reused_until_a_store(%c: memref<?xf32>, %i: index, %j: index) -> (f32, f32) {
  %0 = tile.load %c[%i] : memref<?xf32> -> f32
  %1 = tile.load %c[%i] : memref<?xf32> -> f32
  tile.store %1, %c[%j] : f32, memref<?xf32>
  %2 = tile.load %c[%i] : memref<?xf32> -> f32
  return %0, %2 : f32, f32
}

// CHECK-LABEL: @only_what_has_an_effect_stays
// CHECK-NEXT: tile.atomic
// CHECK-NEXT: pipe.wait
// CHECK-NEXT: pipe.wait
// CHECK-NEXT: return
func.func @only_what_has_an_effect_stays(%c: memref<?xf32>, %i: index, %x: f32, %ring: !ring) {
  %0 = tile.iota axis 0 : tensor<8xi32>
  %1 = tile.atomic add %x, %c[%i] : f32, memref<?xf32>[index]
  %2 = pipe.wait %ring : !ring
  %3 = pipe.wait %ring : !ring
  %4 = pipe.read %3 : !buffer -> tensor<8x8xf16>
  return
}
