// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --cse | FileCheck %s

func.func @a_parse_error() {
  // expected-error @+1 {{use of undeclared SSA value name}}
  %sum = arith.addi %missing, %missing : i32
  return
}

// -----

func.func @a_verifier_error(%x: f32) -> i32 {
  // expected-error-re @below {{type of return operand {{[0-9]}}}}
  return %x : f32
}

// -----

// CHECK-LABEL: @later_parts_still_run
// CHECK: arith.addi
// CHECK-NOT: arith.addi
func.func @later_parts_still_run(%x: i32) -> (i32, i32) {
  %once = arith.addi %x, %x : i32
  %again = arith.addi %x, %x : i32
  return %once, %again : i32, i32
}
