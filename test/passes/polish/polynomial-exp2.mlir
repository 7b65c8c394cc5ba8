// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --polynomial-exp2=percent=25 | FileCheck %s
// RUN: mlsysc %S/../Inputs/two_dots.mlir --schedule=polynomial_exp2=25,overlap=0 --emit=ptx | FileCheck %s --check-prefix=PTX

// CHECK: math.exp2 {{.*}} {pipe.polynomial = 25 : i64}

// A quarter of each thread's 32 elements.
// PTX-COUNT-8: add.rm.f32
// PTX-NOT: add.rm.f32
