// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --async-copy --longest-first | FileCheck %s
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --longest-first | FileCheck %s --check-prefix=EVEN

// CHECK: pipe.work (%[[PAIR:.*]]) in (%c2
// CHECK: %[[LONGER:.*]] = arith.subi %c3{{.*}}, %[[PAIR]]
// CHECK: scf.for
// CHECK: arith.select %{{.*}}, %[[LONGER]], %[[PAIR]]

// EVEN-NOT: pipe.paired

// RUN: mlsysc %S/../../../examples/lang/layer_norm.py:layer_norm_backward --target=sm_90a --emit=pipe \
// RUN:   | FileCheck %s --check-prefix=EVEN
