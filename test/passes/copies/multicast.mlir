// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --map-work --cluster=shape=2x1 --async-copy --multicast | FileCheck %s

// The two CTAs have different rows of A, and the same columns of B.
// CHECK: pipe.copy_async tma %arg0
// CHECK-NOT: multicast
// CHECK-NEXT: pipe.copy_async tma %arg1{{.*}}multicast = 0
