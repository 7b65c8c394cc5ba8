// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --skip-identities | FileCheck %s
// RUN: mlsysc %S/../Inputs/two_dots.mlir --emit=nvgpu | FileCheck %s --check-prefix=THREAD

// CHECK: arith.mulf {{.*}} {pipe.skip_identity}

// THREAD: arith.cmpf une
// THREAD: scf.if
// THREAD-NEXT: arith.mulf
