// RUN: mlsysc-opt %s --split-input-file --tile-linalg=tile=64x128x32 | FileCheck %s

// CHECK-LABEL: @operands_load_in_memory_order
// CHECK-SAME: (%[[A:.*]]: memref<?x?xf16>, %[[B:.*]]: memref<?x?xf16>, %[[C:.*]]: memref<?x?xf32>)
// CHECK: cf.assert {{.*}} "'linalg.matmul' needs dimension 1 of argument 0 to equal dimension 1 of argument 1"
// CHECK: %[[OUT:.*]] = memref.alloc({{.*}}) {mlsysc.may_alias = array<i64: 2>}
// CHECK: tile.grid
// CHECK: %[[ZERO:.*]] = arith.constant dense<0.0{{.*}}> : tensor<64x128xf32>
// CHECK: scf.for {{.*}} iter_args(%[[SUM:.*]] = %[[ZERO]])
// CHECK-NEXT: %[[LEFT:.*]] = tile.load %[[A]]{{.*}} -> tensor<64x32xf16>
// CHECK-NEXT: %[[ROWS:.*]] = tile.load %[[B]]{{.*}} -> tensor<128x32xf16>
// CHECK-NEXT: %[[RIGHT:.*]] = tile.transpose %[[ROWS]]
// CHECK-NEXT: tile.dot %[[LEFT]], %[[RIGHT]], %[[SUM]]
// CHECK: tile.load %[[C]]
// CHECK-NEXT: arith.addf
// CHECK-NEXT: tile.store {{.*}}, %[[OUT]]
// CHECK-NEXT: mlsysc.schedule = "tile=64x128x32
func.func @operands_load_in_memory_order(%a: tensor<?x?xf16>, %b: tensor<?x?xf16>, %c: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %sum = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : tensor<?x?xf16>, tensor<?x?xf16>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %sum : tensor<?x?xf32>
}

// -----

// CHECK-LABEL: @a_softmax_keeps_its_row_in_registers
// CHECK: tile.load {{.*}} -> tensor<4x1024xf16>
// CHECK-NOT: {{tile.load|scf.for|tile.grid}}
// CHECK: tile.reduce
// CHECK-NOT: {{tile.load|scf.for|tile.grid}}
// CHECK: tile.reduce
// CHECK-NOT: {{tile.load|scf.for|tile.grid}}
// CHECK: tile.store
func.func @a_softmax_keeps_its_row_in_registers(%x: tensor<64x1000xf16>) -> tensor<64x1000xf16> {
  %y = linalg.softmax dimension(1) ins(%x : tensor<64x1000xf16>) outs(%x : tensor<64x1000xf16>) -> tensor<64x1000xf16>
  return %y : tensor<64x1000xf16>
}

// -----

// CHECK-LABEL: @dense_axes_are_joined
// CHECK: memref.collapse_shape %arg0 {{.*}} into memref<15000xf32>
// CHECK: tile.load {{.*}} -> tensor<4096xf32>
// CHECK: math.tanh {{.*}} fastmath<afn>
func.func @dense_axes_are_joined(%x: tensor<1000x5x3xf32>) -> tensor<1000x5x3xf32> {
  %y = math.tanh %x fastmath<afn> : tensor<1000x5x3xf32>
  return %y : tensor<1000x5x3xf32>
}

// -----

// An index has 32 bits, so these axes must stay apart.
// CHECK-LABEL: @more_elements_than_an_index_counts
// CHECK-NOT: memref.collapse_shape
// CHECK: tile.load {{.*}} : memref<65664x32768xf16>
func.func @more_elements_than_an_index_counts(%x: tensor<65664x32768xf16>) -> tensor<65664x32768xf16> {
  %y = arith.negf %x : tensor<65664x32768xf16>
  return %y : tensor<65664x32768xf16>
}

// -----

// CHECK-LABEL: @a_tile_program_is_left_alone
// CHECK-NEXT: tile.grid
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @a_tile_program_is_left_alone(%n: index) {
  tile.grid (%i) in (%n) {
  }
  return
}
