// RUN: mlsysc-opt %s --async-copy | FileCheck %s
// RUN: mlsysc-opt %s --schedule=prefetch=0 --async-copy | FileCheck %s --check-prefix=ALONE

// Small gathers and a scalar share the operands' slot, and assume no alignment. Each is read where it is needed.
// CHECK: %[[EMPTY:.*]]:4 = pipe.acquire
// CHECK-NEXT: pipe.copy_async tma
// CHECK-NEXT: pipe.copy_async async %arg1[] indices({{.*}}) to %[[EMPTY]]#1
// CHECK-NEXT: pipe.copy_async async %arg1[] indices({{.*}}) to %[[EMPTY]]#2
// CHECK-NEXT: pipe.copy_async async %arg2[%{{.*}}] to %[[EMPTY]]#3 {pipe.by_element} : {{.*}} memref<1xf32
// CHECK-NEXT: pipe.commit
// CHECK: tile.dot
// CHECK-COUNT-3: pipe.read
// CHECK-NEXT: pipe.release

// ALONE-COUNT-2: tile.gather
// ALONE: tile.load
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
