// RUN: sed s/xf16/xf8E4M3FN/g %S/../Inputs/gemm.mlir | mlsysc-opt - --promote-sums | FileCheck %s
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --promote-sums | FileCheck %s --check-prefix=F16

// CHECK: iter_args(%[[ACC:[^ ]*]] =
// CHECK: %[[ZERO:.*]] = arith.constant dense<0.0
// CHECK: %[[PRODUCT:.*]] = tile.dot %{{.*}}, %{{.*}}, %[[ZERO]]
// CHECK: arith.addf %[[ACC]], %[[PRODUCT]]

// F16-NOT: arith.addf
