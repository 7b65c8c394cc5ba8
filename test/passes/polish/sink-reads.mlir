// RUN: mlsysc-opt %s --target=sm_80 --schedule=consumers=1 --async-copy --assign-layouts --sink-reads | FileCheck %s

// Beside this accumulator, the left operand does not fit in the registers. Each iteration reads it again.
// CHECK: %[[HELD:.*]] = pipe.wait
// CHECK: scf.for
// CHECK: pipe.read %[[HELD]]
// CHECK: tile.dot
func.func @held(%a: memref<128x128xf16>, %b: memref<512x128xf16>, %out: memref<128x128xf32>) {
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  tile.grid () in () {
    %zero = arith.constant dense<0.0> : tensor<128x128xf32>
    %left = tile.load %a[%c0, %c0] : memref<128x128xf16> -> tensor<128x128xf16>
    %sum = scf.for %k = %c0 to %c512 step %c128 iter_args(%acc = %zero) -> tensor<128x128xf32> {
      %right = tile.load %b[%k, %c0] : memref<512x128xf16> -> tensor<128x128xf16>
      %next = tile.dot %left, %right, %acc : tensor<128x128xf16>, tensor<128x128xf16> -> tensor<128x128xf32>
      scf.yield %next : tensor<128x128xf32>
    }
    tile.store %sum, %out[%c0, %c0] : tensor<128x128xf32>, memref<128x128xf32>
  }
  return
}
