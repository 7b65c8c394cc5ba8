// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_90a --schedule=stages=3 --choose-schedule | FileCheck %s
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_80 --choose-schedule | FileCheck %s --check-prefix=AMPERE
// RUN: not mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_80 --schedule=copy=tma --choose-schedule 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LACKING
// RUN: not mlsysc-opt %S/../Inputs/gemm.mlir --schedule=tile=128x128x64 --choose-schedule 2>&1 \
// RUN:   | FileCheck %s --check-prefix=WRITTEN

// CHECK: tile.grid
// CHECK: mlsysc.schedule = "{{.*}}stages=3,copy=tma,{{.*}}warp_specialize=1,{{.*}}mma=wgmma

// AMPERE: tile.grid
// AMPERE: mlsysc.schedule = "{{.*}}copy=async,{{.*}}warp_specialize=0,{{.*}}mma=sync

// LACKING: gemm.mlir:9:3: error: sm_80 cannot do copy=tma
// LACKING-NEXT: note: it needs one of sm_90a

// WRITTEN: gemm.mlir:17:{{.*}} error: tile=128x128x64 contradicts this dot, which has tile=64x64x64
