// RUN: mlsysc-opt %s --schedule=consumers=2 --map-work | FileCheck %s

// A tile that was made on the host moves into the role.
// CHECK-LABEL: @one_cta_for_each_item
// CHECK-SAME: %[[M:[^:]*]]: index, %[[N:[^:]*]]: index
// CHECK: %[[ITEMS:.*]] = arith.muli
// CHECK-NEXT: pipe.kernel workers(%[[ITEMS]])
// CHECK-NEXT: pipe.role "main" warps 8
// CHECK-NEXT: arith.constant dense
// CHECK-NEXT: pipe.work (%{{.*}}, %{{.*}}) in (%[[M]], %[[N]])
func.func @one_cta_for_each_item(%m: index, %n: index, %x: memref<?x?xf32>) {
  %ones = arith.constant dense<1.0> : tensor<1x1xf32>
  tile.grid (%i, %j) in (%m, %n) {
    tile.store %ones, %x[%i, %j] : tensor<1x1xf32>, memref<?x?xf32>
  }
  return
}
