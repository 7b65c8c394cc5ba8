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

// CHECK-LABEL: @stores_side_by_side_need_no_order
func.func @stores_side_by_side_need_no_order(%out: memref<256xf32>, %i: index) {
  %c64 = arith.constant 64 : index
  tile.grid () in () {
    %ones = arith.constant dense<1.0> : tensor<64xf32>
    %j = arith.addi %i, %c64 : index
    tile.store %ones, %out[%i] : tensor<64xf32>, memref<256xf32>
    tile.store %ones, %out[%j] : tensor<64xf32>, memref<256xf32>
  }
  return
}

// CHECK-LABEL: @stores_that_overlap_do
// CHECK-COUNT-2: pipe.sync
func.func @stores_that_overlap_do(%out: memref<256xf32>, %i: index) {
  %c63 = arith.constant 63 : index
  tile.grid () in () {
    %ones = arith.constant dense<1.0> : tensor<64xf32>
    %j = arith.addi %i, %c63 : index
    tile.store %ones, %out[%i] : tensor<64xf32>, memref<256xf32>
    tile.store %ones, %out[%j] : tensor<64xf32>, memref<256xf32>
  }
  return
}

// CHECK-LABEL: @a_store_that_walks_on_needs_no_order
func.func @a_store_that_walks_on_needs_no_order(%out: memref<?xf32>, %start: index, %stop: index) {
  %c64 = arith.constant 64 : index
  tile.grid () in () {
    %ones = arith.constant dense<1.0> : tensor<64xf32>
    scf.for %at = %start to %stop step %c64 {
      tile.store %ones, %out[%at] : tensor<64xf32>, memref<?xf32>
    }
  }
  return
}

// CHECK-LABEL: @only_atomics_that_accumulate_commute
// CHECK: tile.atomic add
// CHECK-NEXT: pipe.sync
// CHECK-NEXT: tile.atomic exchange
func.func @only_atomics_that_accumulate_commute(%sums: memref<64xi32>, %last: memref<64xi32>, %n: index) {
  tile.grid () in () {
    %places = tile.iota axis 0 : tensor<64xi32>
    scf.for %at = %n to %n step %n {
      %0 = tile.atomic add %places, %sums[%places] : tensor<64xi32>, memref<64xi32>[tensor<64xi32>]
      %1 = tile.atomic exchange %places, %last[%places] : tensor<64xi32>, memref<64xi32>[tensor<64xi32>]
    }
  }
  return
}
