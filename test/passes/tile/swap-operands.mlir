// RUN: mlsysc-opt %s --swap-operands | FileCheck %s
// RUN: mlsysc-opt %s --swap-operands --target=sm_80 | FileCheck %s --check-prefix=KEPT

// CHECK-LABEL: @the_loop_carries_the_transpose
// CHECK: %[[SUM:.*]] = scf.for {{.*}} iter_args(%[[ACC:[^ ]*]] = {{.*}} -> (tensor<128x16xf32>)
// CHECK: tile.dot %{{.*}}, %{{.*}}, %[[ACC]] : tensor<128x64xf16>, tensor<64x16xf16>
// CHECK: tile.transpose %[[SUM]]
// KEPT: tile.dot {{.*}} -> tensor<16x128xf32>
func.func @the_loop_carries_the_transpose(%a: memref<16x512xf16>, %b: memref<512x128xf16>, %c: memref<16x128xf32>) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  tile.grid () in () {
    %zero = arith.constant dense<0.0> : tensor<16x128xf32>
    %sum = scf.for %k = %c0 to %c512 step %c64 iter_args(%acc = %zero) -> tensor<16x128xf32> {
      %left = tile.load %a[%c0, %k] : memref<16x512xf16> -> tensor<16x64xf16>
      %right = tile.load %b[%k, %c0] : memref<512x128xf16> -> tensor<64x128xf16>
      %next = tile.dot %left, %right, %acc : tensor<16x64xf16>, tensor<64x128xf16> -> tensor<16x128xf32>
      scf.yield %next : tensor<16x128xf32>
    }
    tile.store %sum, %c[%c0, %c0] : tensor<16x128xf32>, memref<16x128xf32>
  }
  return
}
