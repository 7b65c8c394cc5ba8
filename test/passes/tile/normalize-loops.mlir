// RUN: mlsysc-opt %s --normalize-loops | FileCheck %s

// CHECK-LABEL: @a_while_carries_its_test
// CHECK-NOT: scf.while
// CHECK: scf.for {{.*}} iter_args(%[[ON:.*]] = %{{.*}}, %[[N:.*]] = %{{.*}}) -> (i1, i32)
// CHECK-NEXT: scf.if %[[ON]]
// CHECK: else
// CHECK-NEXT: scf.yield %[[ON]], %[[N]]
func.func @a_while_carries_its_test(%out: memref<i32>, %start: i32, %stop: i32) {
  %one = arith.constant 1 : index
  tile.grid (%i) in (%one) {
    %last = scf.while (%n = %start) : (i32) -> i32 {
      %small = arith.cmpi slt, %n, %stop : i32
      scf.condition(%small) %n : i32
    } do {
    ^bb0(%n: i32):
      %twice = arith.addi %n, %n : i32
      scf.yield %twice : i32
    }
    tile.store %last, %out[] : i32, memref<i32>
  }
  return
}

// CHECK-LABEL: @a_run_time_step_is_counted
// CHECK: scf.for %[[COUNT:.*]] = %c0
// CHECK-NEXT: arith.muli %[[COUNT]], %arg2
func.func @a_run_time_step_is_counted(%out: memref<?xindex>, %stop: index, %step: index) {
  tile.grid (%i) in (%step) {
    scf.for %at = %i to %stop step %step {
      tile.store %i, %out[%at] : index, memref<?xindex>
    }
  }
  return
}
