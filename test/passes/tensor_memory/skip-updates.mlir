// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --target=sm_100a --choose-schedule --map-work --async-copy --tensor-mma \
// RUN:   --assign-layouts --skip-updates | FileCheck %s

// CHECK: %[[DIFFERS:.*]] = arith.cmpf une
// CHECK-NEXT: %[[ANY:.*]] = pipe.any_in_warp %[[DIFFERS]]
// CHECK-NEXT: scf.if %[[ANY]] {
// CHECK-NEXT: pipe.read %[[SUMS:[0-9]+]]
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: pipe.write %{{.*}} to %[[SUMS]]
// CHECK-NEXT: }
