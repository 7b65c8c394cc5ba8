// RUN: mlsysc-opt %examples/barriers_pipe.mlir --assign-layouts --allocate-shared --lower-rings \
// RUN:   | FileCheck %s --implicit-check-not="pipe.ring "
// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --allocate-shared --lower-rings

// A slot is full after one arrival and its bytes, and empty after one arrival of each consumer warp.
// CHECK: nvgpu.mbarrier.init %[[FULL:[0-9]+]][%{{.*}}], %c1{{[_0-9]*}} :
// CHECK: nvgpu.mbarrier.init %[[EMPTY:[0-9]+]][%{{.*}}], %c4{{[_0-9]*}} :
// CHECK: pipe.role "consumer"
// CHECK: nvgpu.mbarrier.try_wait.parity %[[FULL]]
// CHECK: pipe.read
// CHECK: nvgpu.mbarrier.get %[[EMPTY]]
// CHECK: @$0 mbarrier.arrive
// CHECK: pipe.role "producer"
// CHECK: nvvm.elect.sync
// CHECK: nvgpu.mbarrier.try_wait.parity %[[EMPTY]]
// CHECK: nvgpu.mbarrier.arrive.expect_tx %[[FULL]][%{{.*}}], %c16384
// CHECK: pipe.copy_async tma {{.*}} barrier

!ring = !pipe.ring<2, memref<8x8xf16, #pipe.shared<16>>>
func.func @no_commit(%n: index) {
  pipe.kernel workers(%n) {
    %ring = pipe.ring "r" : !ring
    pipe.role "main" warps 4 {
      // expected-error @+1 {{this slot is never committed}}
      %0 = pipe.acquire %ring : !ring
    }
  }
  return
}

// -----

!ring = !pipe.ring<2, memref<8x8xf16, #pipe.shared<16>>>
func.func @no_producer(%n: index) {
  pipe.kernel workers(%n) {
    // expected-error @+1 {{needs one role that acquires it}}
    %ring = pipe.ring "r" : !ring
    pipe.role "main" warps 4 {
      %0 = pipe.wait %ring : !ring
    }
  }
  return
}
