// RUN: sed 's/x512xf16/x515xf16/g' %S/../Inputs/gemm.mlir | mlsysc-opt --pad-rows | FileCheck %s

// Only the left operand is large enough.
// CHECK: %[[PADDED:.*]] = memref.alloc() : memref<256x576xf16>
// CHECK: tile.grid
// CHECK: %[[COPIED:.*]] = tile.load %arg0
// CHECK: tile.store %[[COPIED]], %[[PADDED]]
// CHECK: tile.grid
// CHECK: tile.load %[[PADDED]]
// CHECK: tile.load %arg1
// CHECK: memref.dealloc %[[PADDED]]
