// RUN: mlsysc-opt %s --load=%S/../patch_order.py --lower-through=warp-specialize --patch-order=side=4 | FileCheck %s

// CHECK-LABEL: @the_store_goes_to_the_new_item(
// CHECK: pipe.work
// CHECK-COUNT-2: arith.minsi
// CHECK: %[[ACROSS:.*]] = arith.remui
// CHECK: %[[COLUMN:.*]] = arith.addi %{{.*}}, %[[ACROSS]]
// CHECK: tile.store {{.*}}, %[[COLUMN]]]
func.func @the_store_goes_to_the_new_item(%out: memref<9x9xf32>) {
  %nine = arith.constant 9 : index
  tile.grid (%i, %j) in (%nine, %nine) {
    %one = arith.constant 1.0 : f32
    tile.store %one, %out[%i, %j] : f32, memref<9x9xf32>
  }
  return
}
