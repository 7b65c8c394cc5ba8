// RUN: mlsysc-opt %s --load=%S/../byte_distance.py --expand-custom --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @the_native_form_stays_for_its_instruction
// CHECK: tile.custom "bytes.distance"
func.func @the_native_form_stays_for_its_instruction(%a: tensor<64xi32>) -> tensor<64xi32> {
  %sum = tile.custom "bytes.distance"(%a, %a, %a) : (tensor<64xi32>, tensor<64xi32>, tensor<64xi32>) -> tensor<64xi32>
  return %sum : tensor<64xi32>
}

// CHECK-LABEL: @the_other_becomes_arithmetic
// CHECK-NOT: tile.custom
// CHECK-COUNT-4: arith.maxsi
func.func @the_other_becomes_arithmetic(%a: i32, %b: i32) -> i32 {
  %sum = tile.custom "bytes.distance"(%a, %b, %a) options {native = false} : (i32, i32, i32) -> i32
  return %sum : i32
}

// -----

func.func @floats_are_refused(%a: f32) -> f32 {
  // expected-error @below {{it takes three operands of i32}}
  %sum = tile.custom "bytes.distance"(%a, %a, %a) : (f32, f32, f32) -> f32
  return %sum : f32
}
