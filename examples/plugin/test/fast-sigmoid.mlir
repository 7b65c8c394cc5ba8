// RUN: mlsysc-opt %s --load=%S/../fast_sigmoid.py --fast-sigmoid | FileCheck %s

// CHECK-LABEL: @a_sigmoid_becomes_a_tanh
// CHECK-NOT: math.exp
// CHECK: math.tanh {{.*}} fastmath<afn>
// CHECK-NOT: arith.divf
func.func @a_sigmoid_becomes_a_tanh(%a: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xf32> {
  %one = arith.constant dense<1.0> : tensor<64xf32>
  %exp = math.exp %y : tensor<64xf32>
  %sum = arith.addf %exp, %one : tensor<64xf32>
  %result = arith.divf %a, %sum : tensor<64xf32>
  return %result : tensor<64xf32>
}

// CHECK-LABEL: @another_division_stays
// CHECK: arith.divf
func.func @another_division_stays(%a: f32, %y: f32) -> f32 {
  %exp = math.exp %y : f32
  %sum = arith.addf %exp, %a : f32
  %result = arith.divf %a, %sum : f32
  return %result : f32
}
