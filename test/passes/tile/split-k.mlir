// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --split-k=parts=2 | FileCheck %s
// RUN: not mlsysc-opt %S/../Inputs/two_dots.mlir --schedule=split_k=2 --split-k 2>&1 | FileCheck %s --check-prefix=REFUSED

// CHECK: %[[PARTS:.*]] = memref.alloc() : memref<2x8x64x64xf32>
// CHECK: tile.grid (%[[PART:[^,]*]], %{{.*}}, %{{.*}}) in
// CHECK: %[[SUM:.*]] = scf.for
// CHECK: tile.store %[[SUM]], %[[PARTS]][%[[PART]],

// The second kernel works on bands of rows, and adds the parts in their order.
// CHECK: tile.grid
// CHECK: %[[FIRST:.*]] = tile.load %[[PARTS]]{{.*}} -> tensor<16x64xf32>
// CHECK: %[[SECOND:.*]] = tile.load %[[PARTS]]
// CHECK: arith.addf %[[FIRST]], %[[SECOND]]

// REFUSED: error: split_k needs one loop that does nothing but add to its tiles
