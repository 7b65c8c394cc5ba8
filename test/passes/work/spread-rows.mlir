// RUN: mlsysc-opt %s --target=sm_90a --map-work --spread-rows | FileCheck %s

// CHECK-LABEL: @each_cta_holds_a_quarter
// CHECK: cluster [4, 1]
// CHECK: pipe.cluster_id 0
// CHECK: tile.load {{.*}} tensor<16384xf32>
// CHECK: tile.reduce {{.*}} {pipe.over_cluster}
// CHECK: scf.if
// CHECK-NEXT: tile.store
func.func @each_cta_holds_a_quarter(%x: memref<?x65536xf32>, %sums: memref<?xf32>, %rows: index) {
  %c0 = arith.constant 0 : index
  tile.grid (%row) in (%rows) {
    %all = tile.load %x[%row, %c0] : memref<?x65536xf32> -> tensor<65536xf32>
    %sum = tile.reduce %all axis 0 : tensor<65536xf32> -> f32 {
    ^bb0(%left: f32, %right: f32):
      %both = arith.addf %left, %right : f32
      tile.yield %both : f32
    }
    tile.store %sum, %sums[%row] : f32, memref<?xf32>
  }
  return
}
