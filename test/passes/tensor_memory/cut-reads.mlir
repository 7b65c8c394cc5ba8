// RUN: mlsysc-opt %S/Inputs/gemm.mlir --target=sm_100a --map-work --async-copy --tensor-mma --assign-layouts --cut-reads | FileCheck %s

// CHECK: pipe.commit %[[SUMS:[0-9]+]] : !ring1
// CHECK: pipe.read {{.*}} {column = 0 : i64} {{.*}} -> tensor<128x32xf32
// CHECK-NEXT: tile.store
// CHECK: pipe.read {{.*}} {column = 32 : i64} {{.*}} -> tensor<128x32xf32
// CHECK: tile.store
// CHECK-NEXT: pipe.release %[[SUMS]]
