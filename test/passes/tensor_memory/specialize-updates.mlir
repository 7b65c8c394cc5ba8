// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --target=sm_100a --choose-schedule --map-work --async-copy --tensor-mma \
// RUN:   --warp-specialize --specialize-mma --specialize-updates | FileCheck %s

// A new role rescales and stores the accumulator. The consumer only sends it the factors.
// CHECK: %[[MAIL:.*]] = pipe.ring "mail"
// CHECK: pipe.role "correction"
// CHECK: pipe.wait %[[MAIL]]
// CHECK: arith.mulf
// CHECK: tile.store
// CHECK: pipe.role "consumer"
// CHECK: pipe.acquire %[[MAIL]]
// CHECK-NOT: tile.store
