// RUN: mlsysc-opt %s --lower-turns --split-input-file --verify-diagnostics | FileCheck %s

// Barrier 0 is the CTA's, and 1 and 2 are the roles'.
// CHECK-LABEL: pipe.role "first"
// CHECK: nvvm.barrier.arrive id = %{{.*}} number_of_threads = %c256
// CHECK-LABEL: pipe.role "second"
// CHECK: nvvm.barrier id = %c4{{.*}} number_of_threads = %c256
func.func @two_roles(%n: index) {
  pipe.kernel workers(%n) {
    pipe.role "first" warps 4 { pipe.pass_turn }
    pipe.role "second" warps 4 { pipe.take_turn }
  }
  return
}

// -----

func.func @alone(%n: index) {
  // expected-error @+1 {{turns need two or more whole warpgroups}}
  pipe.kernel workers(%n) {
    pipe.role "only" warps 4 { pipe.take_turn }
  }
  return
}
