// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --async-copy | FileCheck %s -DENGINE=tma
// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_80 --async-copy | FileCheck %s -DENGINE=async
// RUN: not mlsysc-opt %s --async-copy=copy=tma 2>&1 | FileCheck %s --check-prefix=ODD

// Both operands of the dot share one ring.
// CHECK: %[[RING:.*]] = pipe.ring "operands"
// CHECK: scf.for
// CHECK-NEXT: %[[EMPTY:.*]]:2 = pipe.acquire %[[RING]]
// CHECK-NEXT: pipe.copy_async [[ENGINE]] {{.*}} to %[[EMPTY]]#0
// CHECK-NEXT: pipe.copy_async [[ENGINE]] {{.*}} to %[[EMPTY]]#1
// CHECK-NEXT: pipe.commit %[[RING]]
// CHECK-NEXT: %[[FULL:.*]]:2 = pipe.wait %[[RING]]
// CHECK-NEXT: pipe.read %[[FULL]]#0
// CHECK: tile.dot
// CHECK-NEXT: pipe.release %[[RING]]

// ODD: error: copy=tma needs 16-byte aligned rows
func.func @odd_rows(%a: memref<16x17xf16>, %out: memref<16x16xf32>) {
  %c0 = arith.constant 0 : index
  tile.grid () in () {
    %zero = arith.constant dense<0.0> : tensor<16x16xf32>
    %x = tile.load %a[%c0, %c0] : memref<16x17xf16> -> tensor<16x16xf16>
    %square = tile.dot %x, %x, %zero : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32>
    tile.store %square, %out[%c0, %c0] : tensor<16x16xf32>, memref<16x16xf32>
  }
  return
}
