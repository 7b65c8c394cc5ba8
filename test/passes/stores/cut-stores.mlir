// RUN: mlsysc-opt %s --target=sm_90a --schedule=consumers=1,epilogue=direct --lower-through=cut-stores | FileCheck %s

// Each panel of the addend is loaded one panel ahead of its store.
// CHECK-LABEL: func.func @addend
// CHECK: pipe.mma_wait
// CHECK-COUNT-2: tile.load {{.*}} -> tensor<64x32xf32
// CHECK-COUNT-8: tile.store {{.*}} : tensor<64x32xf32
// CHECK-NOT: tile.store
func.func @addend(%a: memref<64x64xf16>, %b: memref<64x256xf16>, %c: memref<64x256xf32>) -> memref<64x256xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %out = memref.alloc() : memref<64x256xf32>
  tile.grid (%i) in (%c1) {
    %zero = arith.constant dense<0.0> : tensor<64x256xf32>
    %left = tile.load %a[%c0, %c0] : memref<64x64xf16> -> tensor<64x64xf16>
    %right = tile.load %b[%c0, %c0] : memref<64x256xf16> -> tensor<64x256xf16>
    %product = tile.dot %left, %right, %zero : tensor<64x64xf16>, tensor<64x256xf16> -> tensor<64x256xf32>
    %addend = tile.load %c[%c0, %c0] : memref<64x256xf32> -> tensor<64x256xf32>
    %sum = arith.addf %product, %addend : tensor<64x256xf32>
    tile.store %sum, %out[%c0, %c0] : tensor<64x256xf32>, memref<64x256xf32>
  }
  return %out : memref<64x256xf32>
}

// With nothing loaded beside the sums, the store stays whole.
// CHECK-LABEL: func.func @plain
// CHECK: tile.store {{.*}} : tensor<64x256xf32
func.func @plain(%a: memref<64x64xf16>, %b: memref<64x256xf16>) -> memref<64x256xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %out = memref.alloc() : memref<64x256xf32>
  tile.grid (%i) in (%c1) {
    %zero = arith.constant dense<0.0> : tensor<64x256xf32>
    %left = tile.load %a[%c0, %c0] : memref<64x64xf16> -> tensor<64x64xf16>
    %right = tile.load %b[%c0, %c0] : memref<64x256xf16> -> tensor<64x256xf16>
    %product = tile.dot %left, %right, %zero : tensor<64x64xf16>, tensor<64x256xf16> -> tensor<64x256xf32>
    tile.store %product, %out[%c0, %c0] : tensor<64x256xf32>, memref<64x256xf32>
  }
  return %out : memref<64x256xf32>
}
