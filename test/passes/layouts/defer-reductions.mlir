// RUN: mlsysc-opt %s --split-input-file --map-work --assign-layouts --defer-reductions | FileCheck %s

// Each of the 128 threads carries its own part, and only what follows the loop adds those.
// CHECK-LABEL: @total
// CHECK: %[[PARTS:.*]] = scf.for {{.*}} -> (tensor<128xf32
// CHECK: scf.yield
// CHECK: tile.reduce %[[PARTS]]
func.func @total(%x: memref<4096xf32>, %out: memref<f32>) {
  %c0 = arith.constant 0 : index
  %step = arith.constant 512 : index
  %end = arith.constant 4096 : index
  tile.grid () in () {
    %one = arith.constant 1.0 : f32
    %total = scf.for %at = %c0 to %end step %step iter_args(%so_far = %one) -> f32 {
      %values = tile.load %x[%at] : memref<4096xf32> -> tensor<512xf32>
      %sum = tile.reduce %values axis 0 : tensor<512xf32> -> f32 {
      ^bb0(%a: f32, %b: f32):
        %both = arith.addf %a, %b : f32
        tile.yield %both : f32
      }
      %next = arith.addf %so_far, %sum : f32
      scf.yield %next : f32
    }
    tile.store %total, %out[] : f32, memref<f32>
  }
  return
}

// -----

// This loop stores each running total, so it needs them whole.
// CHECK-LABEL: @running
// CHECK: scf.for {{.*}} -> (f32)
func.func @running(%x: memref<4096xf32>, %out: memref<4096xf32>) {
  %c0 = arith.constant 0 : index
  %step = arith.constant 512 : index
  %end = arith.constant 4096 : index
  tile.grid () in () {
    %one = arith.constant 1.0 : f32
    %total = scf.for %at = %c0 to %end step %step iter_args(%so_far = %one) -> f32 {
      %values = tile.load %x[%at] : memref<4096xf32> -> tensor<512xf32>
      %sum = tile.reduce %values axis 0 : tensor<512xf32> -> f32 {
      ^bb0(%a: f32, %b: f32):
        %both = arith.addf %a, %b : f32
        tile.yield %both : f32
      }
      %next = arith.addf %so_far, %sum : f32
      tile.store %next, %out[%at] : f32, memref<4096xf32>
      scf.yield %next : f32
    }
  }
  return
}
