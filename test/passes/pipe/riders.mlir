// RUN: mlsysc-opt %s --schedule=warp_specialize=1 --async-copy | FileCheck %s
// RUN: mlsysc-opt %s --schedule=warp_specialize=0 --async-copy | FileCheck %s --check-prefix=ALONE

// A run of rows and a scalar ride in the operands' slot. A gather of every other row is left to the consumer.
// CHECK: pipe.ring "operands" : {{.*}}
// CHECK: %[[EMPTY:.*]]:3 = pipe.acquire
// CHECK-NEXT: pipe.copy_async tma
// CHECK-NEXT: pipe.copy_async async %arg1[%arg4, %[[K:.*]]] to %[[EMPTY]]#1 {pipe.by_element} : {{.*}} memref<64x1xf32
// CHECK-NEXT: pipe.copy_async async %arg2[%[[K]]] to %[[EMPTY]]#2 {pipe.by_element} : {{.*}} memref<1xf32
// CHECK-NEXT: pipe.commit
// CHECK-NOT: tile.load
// CHECK-COUNT-1: tile.gather
// CHECK-NOT: tile.gather

// ALONE-NOT: pipe.by_element
func.func @scaled(%a: memref<64x512xf16>, %rows: memref<?x512xf32>, %steps: memref<512xf32>,
                  %out: memref<64x64xf32>, %first: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  tile.grid () in () {
    %zero = arith.constant dense<0.0> : tensor<64x64xf32>
    %count = tile.iota axis 0 : tensor<64xindex>
    %start = tensor.splat %first : tensor<64xindex>
    %run = arith.addi %start, %count : tensor<64xindex>
    %apart = arith.addi %run, %count : tensor<64xindex>
    %sum = scf.for %k = %c0 to %c512 step %c64 iter_args(%total = %zero) -> tensor<64x64xf32> {
      %x = tile.load %a[%c0, %k] : memref<64x512xf16> -> tensor<64x64xf16>
      %near = tile.gather %rows[%run, %k] : memref<?x512xf32>[tensor<64xindex>, index] -> tensor<64xf32>
      %far = tile.gather %rows[%apart, %k] : memref<?x512xf32>[tensor<64xindex>, index] -> tensor<64xf32>
      %one = tile.load %steps[%k] : memref<512xf32> -> f32
      %square = tile.dot %x, %x, %zero : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
      %all = tensor.splat %one : tensor<64xf32>
      %both = arith.mulf %near, %far : tensor<64xf32>
      %factors = arith.mulf %both, %all : tensor<64xf32>
      %spread = tile.broadcast %factors axes [1] : tensor<64xf32> -> tensor<64x64xf32>
      %scaled = arith.mulf %square, %spread : tensor<64x64xf32>
      %next = arith.addf %total, %scaled : tensor<64x64xf32>
      scf.yield %next : tensor<64x64xf32>
    }
    tile.store %sum, %out[%c0, %c0] : tensor<64x64xf32>, memref<64x64xf32>
  }
  return
}
