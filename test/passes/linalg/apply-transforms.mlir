// RUN: mlsysc-opt %s --apply-transforms | FileCheck %s

// CHECK-LABEL: @the_script_runs_and_is_removed
// CHECK: scf.forall
// CHECK: linalg.exp {{.*}} -> tensor<16xf32>
// CHECK-NOT: transform
func.func @the_script_runs_and_is_removed(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = linalg.exp ins(%x : tensor<64xf32>) outs(%x : tensor<64xf32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{["linalg.exp"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %grid = transform.structured.tile_using_forall %op tile_sizes [16]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
