// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --async-mma --pipeline --derive-waits | FileCheck %s

// In the loop the newest MMA keeps running. After it none does.
// CHECK: scf.for {{.*}} iter_args(%[[PREVIOUS:[^ ]*]] =
// CHECK: pipe.mma %
// CHECK-NEXT: pipe.mma_wait %[[PREVIOUS]] {pending = 1 : i64}
// CHECK-NEXT: pipe.release %{{[0-9]+}} :
// CHECK: pipe.mma_wait %{{.*}} {pending = 0 : i64}
