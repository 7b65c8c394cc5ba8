// RUN: sed 's/in (%%c4, %%c2)/in (%%c4, %%c1)/; s/%%c0 = /%%c1 = arith.constant 1 : index %%c0 = /' %S/../Inputs/gemm.mlir \
// RUN:   | mlsysc-opt - --async-copy --cache-hints | FileCheck %s
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --cache-hints | FileCheck %s --check-prefix=SHARED

// With one column of work items, each reads its own rows of A, and all read B.
// CHECK: pipe.copy_async tma %arg0{{.*}} {pipe.evict_first}
// CHECK-NOT: pipe.evict_first

// SHARED-NOT: pipe.evict_first

// RUN: mlsysc-opt %s --map-work --cache-hints | FileCheck %s --check-prefix=TWICE
// TWICE: tile.load {{[^{]*$}}
// TWICE: tile.load {{.*}} {pipe.evict_first}
// TWICE: tile.store {{.*}} {pipe.evict_first}
func.func @two_passes(%x: memref<?x8192xf32>, %y: memref<?x8192xf32>, %rows: index) {
  %c0 = arith.constant 0 : index
  %step = arith.constant 1024 : index
  %end = arith.constant 8192 : index
  %zeros = arith.constant dense<0.0> : tensor<1024xf32>
  tile.grid (%row) in (%rows) {
    %sums = scf.for %at = %c0 to %end step %step iter_args(%before = %zeros) -> tensor<1024xf32> {
      %part = tile.load %x[%row, %at] : memref<?x8192xf32> -> tensor<1024xf32>
      %after = arith.addf %before, %part : tensor<1024xf32>
      scf.yield %after : tensor<1024xf32>
    }
    scf.for %at = %c0 to %end step %step {
      %part = tile.load %x[%row, %at] : memref<?x8192xf32> -> tensor<1024xf32>
      %share = arith.divf %part, %sums : tensor<1024xf32>
      tile.store %share, %y[%row, %at] : tensor<1024xf32>, memref<?x8192xf32>
    }
  }
  return
}
