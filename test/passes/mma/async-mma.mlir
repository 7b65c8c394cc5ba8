// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --async-mma | FileCheck %s --implicit-check-not=pipe.read
// RUN: mlsysc-opt %examples/dot_reduce_dot.mlir --async-copy --async-mma | FileCheck %s --check-prefix=COMPUTED
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_80 --async-copy --async-mma | FileCheck %s --check-prefix=AMPERE

// CHECK: %[[FULL:.*]]:2 = pipe.wait
// CHECK-NEXT: %[[TOKEN:.*]] = pipe.mma %[[FULL]]#0, %[[FULL]]#1 transposed,
// CHECK-NEXT: pipe.mma_wait %[[TOKEN]]
// CHECK-NEXT: pipe.release

// A left operand that was computed stays in registers.
// COMPUTED: %[[LEFT:.*]] = arith.truncf
// COMPUTED: pipe.mma %[[LEFT]],

// AMPERE: tile.dot
