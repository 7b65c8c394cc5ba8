// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --map-work --assign-layouts | FileCheck %s
// RUN: mlsysc-opt %examples/dot_reduce_dot.mlir --async-copy --async-mma --assign-layouts \
// RUN:   | FileCheck %s --check-prefix=CHAIN

// The first dot's fragments serve the reduction and the second dot.
// CHAIN: tile.reduce {{.*}}, #layout
// CHAIN-NOT: tile.convert_layout

// A thread has 16 neighbouring bytes on both sides of the transpose.
// CHECK: #[[ROWS:layout[0-9]*]] = #tile.layout<{{.*}} reg(4, 1)]>
// CHECK-LABEL: @a_transpose_needs_one_conversion
// CHECK: tile.load {{.*}} #[[ROWS]]>
// CHECK: tile.convert_layout
// CHECK-NOT: tile.convert_layout
// CHECK: tile.store {{.*}} #[[ROWS]]>
func.func @a_transpose_needs_one_conversion(%x: memref<64x64xf32>) {
  %i = arith.constant 0 : index
  tile.grid () in () {
    %0 = tile.load %x[%i, %i] : memref<64x64xf32> -> tensor<64x64xf32>
    %1 = tile.transpose %0 : tensor<64x64xf32> -> tensor<64x64xf32>
    tile.store %1, %x[%i, %i] : tensor<64x64xf32>, memref<64x64xf32>
  }
  return
}

// -----

// CHECK-LABEL: @a_cheap_tile_is_made_again
// CHECK-COUNT-2: tile.iota
// CHECK-NOT: tile.convert_layout
func.func @a_cheap_tile_is_made_again(%x: memref<64x64xi32>, %i: index) {
  tile.grid () in () {
    %0 = tile.iota axis 0 : tensor<64xi32>
    %rows = tile.broadcast %0 axes [1] : tensor<64xi32> -> tensor<64x64xi32>
    %columns = tile.broadcast %0 axes [0] : tensor<64xi32> -> tensor<64x64xi32>
    %1 = arith.addi %rows, %columns : tensor<64x64xi32>
    tile.store %1, %x[%i, %i] : tensor<64x64xi32>, memref<64x64xi32>
  }
  return
}

// -----

!one_warp = tensor<32xi32, #tile.layout<[lane(32, 1)]>>
func.func @a_written_layout_must_cover_the_role(%x: memref<32xi32>, %i: index) {
  tile.grid () in () {
    // expected-error @+1 {{does not use each of the role's 4 warps}}
    %0 = tile.iota axis 0 : !one_warp
    tile.store %0, %x[%i] : !one_warp, memref<32xi32>
  }
  return
}
