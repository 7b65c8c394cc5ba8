// RUN: mlsysc-opt %s --lower-work | FileCheck %s --implicit-check-not=pipe.work

// CHECK-LABEL: @fewer_workers_than_items
// CHECK: sreg.ctaid.x
// CHECK: sreg.nctaid.x
// CHECK: scf.for %[[ITEM:[^ ]*]] =
// CHECK: tile.store %{{.*}}[%[[ITEM]]]
func.func @fewer_workers_than_items(%workers: index, %n: index, %one: f32, %x: memref<?xf32>) {
  pipe.kernel workers(%workers) {
    pipe.role "main" warps 4 {
      pipe.work (%i) in (%n) {
        tile.store %one, %x[%i] : f32, memref<?xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: @one_item_each
// CHECK-NOT: scf.for
func.func @one_item_each(%one: f32, %x: memref<?xf32>) {
  %n = arith.constant 7 : index
  pipe.kernel workers(%n) {
    pipe.role "main" warps 4 {
      pipe.work (%i) in (%n) {
        tile.store %one, %x[%i] : f32, memref<?xf32>
      }
    }
  }
  return
}
