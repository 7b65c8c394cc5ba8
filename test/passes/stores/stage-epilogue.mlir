// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --async-mma --assign-layouts --stage-epilogue \
// RUN:   | FileCheck %s --implicit-check-not=tile.store

// One 128-byte panel at a time, of which each warp stores its own rows.
// CHECK: %[[RING:.*]] = pipe.ring "staging"
// CHECK: pipe.slice %{{.*}} at [0, 0] {{.*}} -> tensor<64x32xf32
// CHECK: pipe.acquire %[[RING]]
// CHECK: pipe.store_async {{.*}}warp_rows = 16
// CHECK: pipe.slice %{{.*}} at [0, 32]
// CHECK: pipe.store_async
