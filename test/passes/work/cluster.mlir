// RUN: mlsysc-opt %s --map-work --cluster=shape=2x1 | FileCheck %s

// CHECK-LABEL: @a_cta_past_the_edge_writes_nothing
// CHECK: pipe.kernel workers(%{{.*}}) cluster [2, 1]
// CHECK: pipe.cluster_id 0
// CHECK: %[[REAL:.*]] = arith.cmpi slt
// CHECK: scf.if %[[REAL]]
// CHECK: tile.store
func.func @a_cta_past_the_edge_writes_nothing(%m: index, %one: f32, %x: memref<?x?xf32>) {
  tile.grid (%i, %j) in (%m, %m) {
    tile.store %one, %x[%i, %j] : f32, memref<?x?xf32>
  }
  return
}

// CHECK-LABEL: @whole_clusters_need_no_guard
// CHECK: pipe.cluster_id 0
// CHECK-NOT: scf.if
func.func @whole_clusters_need_no_guard(%one: f32, %x: memref<?x?xf32>) {
  %c6 = arith.constant 6 : index
  tile.grid (%i, %j) in (%c6, %c6) {
    tile.store %one, %x[%i, %j] : f32, memref<?x?xf32>
  }
  return
}
