// RUN: mlsysc-opt %s --split-input-file --normalize-linalg | FileCheck %s

// CHECK-LABEL: @memrefs_become_tensors
// CHECK: %[[A:.*]] = bufferization.to_tensor %arg0
// CHECK: %[[C:.*]] = bufferization.to_tensor %arg1
// CHECK: %[[NEW:.*]] = linalg.matmul ins(%[[A]], %[[A]] {{.*}} outs(%[[C]]
// CHECK: bufferization.materialize_in_destination %[[NEW]] in writable %arg1
func.func @memrefs_become_tensors(%a: memref<8x8xf32>, %c: memref<8x8xf32>) {
  linalg.matmul ins(%a, %a : memref<8x8xf32>, memref<8x8xf32>) outs(%c : memref<8x8xf32>)
  return
}

// -----

// CHECK-LABEL: @calls_are_inlined
// CHECK-NEXT: math.exp %arg0
// CHECK-NEXT: math.exp
// CHECK-NEXT: return
// CHECK-NOT: @helper
func.func @calls_are_inlined(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = call @helper(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %z = call @helper(%y) : (tensor<8xf32>) -> tensor<8xf32>
  return %z : tensor<8xf32>
}

func.func private @helper(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.exp %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
