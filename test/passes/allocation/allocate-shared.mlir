// RUN: mlsysc-opt %examples/barriers_pipe.mlir --allocate-shared | FileCheck %s
// RUN: not mlsysc-opt %S/../Inputs/gemm.mlir --schedule=stages=15 --async-copy --pipeline --allocate-shared 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FULL

// Two slots of 16 KiB, and then a full and an empty barrier for each.
// CHECK: pipe.ring "tiles" {pipe.barriers = 32768 : i64, pipe.buffers = array<i64: 0>}
// CHECK: pipe.shared_bytes = 32800

// FULL: gemm.mlir:14:{{.*}} error: 15 stages need 240 KiB of shared memory; sm_90a has 227 KiB.
// FULL-NEXT: note: use stages=14 or a smaller tile
