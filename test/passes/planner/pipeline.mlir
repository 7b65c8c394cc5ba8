// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --pipeline=stages=3 | FileCheck %s
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --async-mma --pipeline=stages=3 | FileCheck %s --check-prefix=TOKEN
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --pipeline="stages=3 expand=0" | FileCheck %s --check-prefix=PLAN

// Two slots are filled before the loop, and one more in each iteration.
// CHECK: !pipe.ring<3,
// CHECK-COUNT-2: pipe.commit
// CHECK-NOT: pipe.commit
// CHECK: scf.for
// CHECK: pipe.commit
// CHECK-NOT: pipe.commit

// A slot is released behind the next MMA, and only the last MMA is waited for.
// TOKEN: scf.for {{.*}} iter_args(%[[PREVIOUS:[^ ]*]] = {{.*}} -> (!pipe.token
// TOKEN: %[[NEXT:.*]] = pipe.mma {{.*}}, %[[PREVIOUS]]
// TOKEN-NEXT: pipe.release %{{.*}} after(%[[PREVIOUS]]
// TOKEN-NOT: pipe.mma_wait
// TOKEN: scf.yield %[[NEXT]]
// TOKEN: pipe.mma_wait

// PLAN-NOT: pipe.acquire
// PLAN: scf.for
// PLAN-NEXT: pipe.acquire {{.*}}pipe.stage = -2
// PLAN: tile.dot {{.*}}pipe.stage = 0
