// RUN: mlsysc-opt %S/../../lang/attention.py --load=%S/../critical_path.py --target=sm_90a \
// RUN:   --lower-before=pipeline --critical-path=expand=false | FileCheck %s

// The product of the scores stays in stage 0, and that of the weights runs an iteration late.
// CHECK-LABEL: @attention(
// CHECK: scf.for
// CHECK: pipe.mma {{.*}}pipe.stage = 0
// CHECK: math.exp2 {{.*}}pipe.stage = 0
// CHECK: pipe.mma {{.*}}pipe.stage = 1
// CHECK: pipe.mma_wait {{.*}}pipe.stage = 1
