// RUN: sed 's/in (%%c4, %%c2)/in (%%c4, %%c1)/; s/%%c0 = /%%c1 = arith.constant 1 : index %%c0 = /' %S/../Inputs/gemm.mlir \
// RUN:   | mlsysc-opt - --async-copy --cache-hints | FileCheck %s
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy --cache-hints | FileCheck %s --check-prefix=SHARED

// With one column of work items, each reads its own rows of A, and all read B.
// CHECK: pipe.copy_async tma %arg0{{.*}} {pipe.evict_first}
// CHECK-NOT: pipe.evict_first

// SHARED-NOT: pipe.evict_first
