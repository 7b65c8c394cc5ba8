// RUN: mlsysc-opt %examples/block_sparse.mlir --async-copy --warp-specialize | FileCheck %s

// The producer reads the loop's bounds and its offsets for itself. The consumer needs only the bounds.
// CHECK: pipe.role "producer" warps 4 registers
// CHECK-COUNT-2: tile.load
// CHECK: scf.for
// CHECK-NEXT: tile.load
// CHECK-COUNT-2: pipe.copy_async tma
// CHECK-NOT: tile.dot
// CHECK: pipe.role "consumer" warps 4 registers
// CHECK: scf.for
// CHECK-NEXT: pipe.wait
// CHECK: tile.dot
// CHECK-NOT: pipe.copy_async
