// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --stream-k=workers=3 | FileCheck %s

// Of 8 tiles, 6 are whole. The other 2 are shared by 3 workers, in at most 5 parts.
// CHECK: %[[OUT:.*]] = memref.alloc() : memref<256x128xf32>
// CHECK: %[[PARTS:.*]] = memref.alloc() : memref<5x64x64xf32>
// CHECK: tile.grid (%{{[^,]*}}) in (%c12
// CHECK: %[[SUM:.*]] = scf.for
// CHECK: scf.if
// CHECK-NEXT: tile.store %[[SUM]], %[[OUT]]
// CHECK: scf.if
// CHECK: tile.store %[[SUM]], %[[PARTS]]
// CHECK: tile.grid ({{.*}}) in (%c2
// CHECK: scf.for
// CHECK: tile.load %[[PARTS]]
// CHECK: tile.store %{{.*}}, %[[OUT]]
