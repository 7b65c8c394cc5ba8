// RUN: mlsysc-opt %s --load=%S/../Inputs/custom_ops.py --expand-custom --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @an_expansion_may_build_custom_ops
// CHECK-SAME: (%[[X:.*]]: tensor<64xf32>)
// CHECK-NEXT: %[[TWICE:.*]] = arith.addf %[[X]], %[[X]]
// CHECK-NEXT: %[[FOUR_TIMES:.*]] = arith.addf %[[TWICE]], %[[TWICE]]
// CHECK-NEXT: return %[[FOUR_TIMES]]
func.func @an_expansion_may_build_custom_ops(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = tile.custom "test.double"(%x) options {times = 2} : (tensor<64xf32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

// -----

func.func @but_not_for_ever(%x: f32) -> f32 {
  // expected-error @below {{test.double.expand builds custom ops more than 16 deep}}
  %y = tile.custom "test.double"(%x) options {times = 0} : (f32) -> f32
  return %y : f32
}

// -----

func.func @the_result_has_the_type_that_the_class_says(%x: f32) -> f16 {
  // expected-error @below {{test.double.result_type gives f32, but the op has f16}}
  %y = tile.custom "test.double"(%x) : (f32) -> f16
  return %y : f16
}

// -----

func.func @options_are_the_fields_of_the_class(%x: f32) -> f32 {
  // expected-error @below {{test.double cannot take these options}}
  %y = tile.custom "test.double"(%x) options {rounds = 2} : (f32) -> f32
  return %y : f32
}
