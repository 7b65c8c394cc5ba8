// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --schedule=warp_specialize=1 --async-copy --async-mma --pipeline=stages=3 \
// RUN:   | FileCheck %s

// The second MMA of one iteration runs under the exponentials of the next.
// CHECK: scf.for
// CHECK: %[[FIRST:.*]] = pipe.mma
// CHECK: %[[SECOND:.*]] = pipe.mma
// CHECK: pipe.mma_wait %[[FIRST]]
// CHECK: math.exp2
// CHECK: pipe.mma_wait %[[SECOND]] {pipe.after_work}
// CHECK: arith.truncf
// CHECK: scf.yield
// CHECK: pipe.mma
