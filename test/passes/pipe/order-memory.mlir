// RUN: mlsysc-opt %s --map-work --order-memory --order-memory | FileCheck %s --implicit-check-not=pipe.sync

// CHECK-LABEL: @reads_its_own_write
// CHECK: pipe.sync
// CHECK-NEXT: tile.store
// CHECK-NEXT: pipe.sync
// CHECK-NEXT: tile.load
func.func @reads_its_own_write(%x: memref<64xf32>, %scratch: memref<64xf32>, %out: memref<64xf32>, %i: index) {
  tile.grid () in () {
    %0 = tile.load %x[%i] : memref<64xf32> -> tensor<64xf32>
    tile.store %0, %scratch[%i] : tensor<64xf32>, memref<64xf32>
    %1 = tile.load %scratch[%i] : memref<64xf32> -> tensor<8xf32>
    tile.store %1, %out[%i] : tensor<8xf32>, memref<64xf32>
  }
  return
}

// CHECK-LABEL: @a_scalar_atomic_orders_the_whole_role
// CHECK: pipe.sync
// CHECK-NEXT: tile.atomic add {{.*}} {pipe.ordered} : tensor<1xi32>
// CHECK-NEXT: pipe.sync
func.func @a_scalar_atomic_orders_the_whole_role(%counter: memref<1xi32>, %one: i32, %i: index) {
  tile.grid () in () {
    %0 = tile.atomic add %one, %counter[%i] : i32, memref<1xi32>[index]
  }
  return
}
