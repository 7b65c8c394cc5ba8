// RUN: mlsysc-opt %S/Inputs/gemm.mlir --target=sm_100a --map-work --async-copy --tensor-mma | FileCheck %s --implicit-check-not=tile.dot

// The slot is held across the loop, which carries nothing. Its first MMA overwrites.
// CHECK: !pipe.ring<1, memref<128x64xf32, #pipe.tensor>>
// CHECK: %[[SUMS:.*]] = pipe.ring "sums"
// CHECK: %[[EMPTY:.*]] = pipe.acquire %[[SUMS]]
// CHECK-NEXT: scf.for %[[K:[a-z0-9]+]] = %[[FIRST:[a-z0-9_]+]] to %{{[a-z0-9_]+}} step %{{[a-z0-9_]+}} {
// CHECK: %[[LATER:.*]] = arith.cmpi ne, %[[K]], %[[FIRST]]
// CHECK: pipe.mma_into %[[EMPTY]] accumulate %[[LATER]], {{.*}} transposed
// CHECK: pipe.commit %[[SUMS]]
// CHECK: %[[FULL:.*]] = pipe.wait %[[SUMS]]
// CHECK: pipe.read %[[FULL]]
// CHECK: pipe.release %[[SUMS]]
