// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics

func.func @nested_grids(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{cannot be inside another grid}}
    tile.grid (%q) in (%i) {}
  }
  return
}

// -----

func.func @coordinates(%i: index, %j: index) {
  // expected-error @+1 {{needs one index coordinate for each of its 2 extents}}
  tile.grid (%p) in (%i, %j) {}
  return
}

// -----

func.func @offsets(%c: memref<?x?xf32>, %i: index) {
  // expected-error @+1 {{needs 2 offsets, not 1}}
  %0 = tile.load %c[%i] : memref<?x?xf32> -> f32
  return
}

// -----

func.func @bounds(%c: memref<?x?xf32>, %i: index, %j: index, %x: f32) {
  // expected-error @+1 {{needs 2 bounds, not 1}}
  tile.store %x, %c[%i, %j] bounds[%i] : f32, memref<?x?xf32>
  return
}

// -----

func.func @rank(%c: memref<?x?xf32>, %i: index, %j: index) {
  // expected-error @+1 {{cannot fit a tile of rank 3 in rank 2}}
  %0 = tile.load %c[%i, %j] : memref<?x?xf32> -> tensor<2x2x2xf32>
  return
}

// -----

func.func @element(%c: memref<?x?xf32>, %i: index, %j: index) {
  // expected-error @+1 {{cannot change the element type from 'f32' to 'f16'}}
  %0 = tile.load %c[%i, %j] : memref<?x?xf32> -> f16
  return
}

// -----

func.func @dynamic_tile(%c: memref<?x?xf32>, %i: index, %j: index, %any: tensor<?xf32>) {
  // expected-error @+1 {{non-empty tile of static shape}}
  tile.store %any, %c[%i, %j] : tensor<?xf32>, memref<?x?xf32>
  return
}

// -----

func.func @empty_tile(%c: memref<?x?xf32>, %i: index, %j: index) {
  // expected-error @+1 {{non-empty tile of static shape}}
  %0 = tile.load %c[%i, %j] : memref<?x?xf32> -> tensor<0xf32>
  return
}

// -----

func.func @load_fill(%c: memref<?x?xf32>, %i: index, %j: index, %h: f16) {
  // expected-error @+1 {{needs a fill of type 'f32'}}
  %0 = tile.load %c[%i, %j] fill(%h : f16) : memref<?x?xf32> -> f32
  return
}

// -----

func.func @gather_fill(%c: memref<?x?xf32>, %j: index, %h: f16, %rows: tensor<4xi32>) {
  // expected-error @+1 {{needs a fill of type 'f32'}}
  %0 = tile.gather %c[%rows, %j] fill(%h : f16) : memref<?x?xf32>[tensor<4xi32>, index] -> tensor<4xf32>
  return
}

// -----

func.func @index_count(%c: memref<?x?xf32>, %rows: tensor<4xi32>) {
  // expected-error @+1 {{needs 2 indices, not 1}}
  %0 = tile.gather %c[%rows] : memref<?x?xf32>[tensor<4xi32>] -> tensor<4xf32>
  return
}

// -----

func.func @index_shape(%c: memref<?x?xf32>, %j: index, %row: tensor<8xf32>, %rows: tensor<4xi32>) {
  // expected-error @+1 {{needs indices of the shape of}}
  tile.scatter %row, %c[%rows, %j] : tensor<8xf32>, memref<?x?xf32>[tensor<4xi32>, index]
  return
}

// -----

func.func @atomic_max_of_floats(%c: memref<?x?xf32>, %i: index, %j: index, %x: f32) {
  // expected-error @+1 {{cannot max elements of type 'f32'}}
  %0 = tile.atomic max %x, %c[%i, %j] : f32, memref<?x?xf32>[index, index]
  return
}

// -----

func.func @atomic_on_halves(%a: memref<?x?xf16>, %i: index, %j: index, %h: f16) {
  // expected-error @+1 {{cannot add elements of type 'f16'}}
  %0 = tile.atomic add %h, %a[%i, %j] : f16, memref<?x?xf16>[index, index]
  return
}

// -----

func.func @dot_of_vectors(%acc: tensor<8x8xf32>, %row: tensor<8xf32>) {
  // expected-error @+1 {{takes matrices}}
  %0 = tile.dot %row, %row, %acc : tensor<8xf32>, tensor<8xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @dot_shapes(%acc: tensor<8x8xf32>, %lhs: tensor<8x4xf16>) {
  // expected-error @+1 {{cannot add 8x4 times 8x4 to 8x8}}
  %0 = tile.dot %lhs, %lhs, %acc : tensor<8x4xf16>, tensor<8x4xf16> -> tensor<8x8xf32>
  return
}

// -----

func.func @dot_elements(%acc: tensor<8x8xf32>, %lhs: tensor<8x4xf16>, %other: tensor<4x8xbf16>) {
  // expected-error @+1 {{cannot multiply 'f16' by 'bf16'}}
  %0 = tile.dot %lhs, %other, %acc : tensor<8x4xf16>, tensor<4x8xbf16> -> tensor<8x8xf32>
  return
}

// -----

func.func @dot_accumulator(%lhs: tensor<8x4xf16>, %rhs: tensor<4x8xf16>, %half: tensor<8x8xf16>) {
  // expected-error @+1 {{accumulates floats in f32}}
  %0 = tile.dot %lhs, %rhs, %half : tensor<8x4xf16>, tensor<4x8xf16> -> tensor<8x8xf16>
  return
}

// -----

func.func @reduce_results(%row: tensor<8xf32>) {
  // expected-error @+1 {{needs one result for each input}}
  %0 = tile.reduce %row, %row axis 0 : tensor<8xf32>, tensor<8xf32> -> f32 {
  ^bb0(%l: f32, %r: f32):
    tile.yield %l : f32
  }
  return
}

// -----

func.func @reduce_axis(%acc: tensor<8x8xf32>) {
  // expected-error @+1 {{has no axis 2 in a tile of rank 2}}
  %0 = tile.reduce %acc axis 2 : tensor<8x8xf32> -> tensor<8xf32> {
  ^bb0(%l: f32, %r: f32):
    tile.yield %l : f32
  }
  return
}

// -----

func.func @reduce_shape(%acc: tensor<8x8xf32>) {
  // expected-error @+1 {{expected the shape [8]}}
  %0 = tile.reduce %acc axis 1 : tensor<8x8xf32> -> tensor<4xf32> {
  ^bb0(%l: f32, %r: f32):
    tile.yield %l : f32
  }
  return
}

// -----

func.func @reduce_arguments(%acc: tensor<8x8xf32>) {
  // expected-error @+1 {{needs a body that takes two elements of each input}}
  %0 = tile.reduce %acc axis 1 : tensor<8x8xf32> -> tensor<8xf32> {
  ^bb0(%l: f32):
    tile.yield %l : f32
  }
  return
}

// -----

func.func @reduce_yield(%acc: tensor<8x8xf32>) {
  // expected-error @+1 {{needs a body that yields one element of each input}}
  %0 = tile.reduce %acc axis 1 : tensor<8x8xf32> -> tensor<8xf32> {
  ^bb0(%l: f32, %r: f32):
    tile.yield %l, %r : f32, f32
  }
  return
}

// -----

func.func @reduce_reads_memory(%c: memref<?x?xf32>, %i: index, %j: index, %acc: tensor<8x8xf32>) {
  // expected-error @+1 {{needs a body of scalar arithmetic, not tile.load}}
  %0 = tile.reduce %acc axis 1 : tensor<8x8xf32> -> tensor<8xf32> {
  ^bb0(%l: f32, %r: f32):
    %1 = tile.load %c[%i, %j] : memref<?x?xf32> -> f32
    tile.yield %1 : f32
  }
  return
}

// -----

func.func @stray_yield(%i: index, %x: f32) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{expects parent op 'tile.reduce'}}
    tile.yield %x : f32
  }
  return
}

// -----

func.func @broadcast_axis(%row: tensor<8xf32>) {
  // expected-error @+1 {{has no axis 2}}
  %0 = tile.broadcast %row axes [2] : tensor<8xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @broadcast_order(%row: tensor<8xf32>) {
  // expected-error @+1 {{needs its axes in increasing order}}
  %0 = tile.broadcast %row axes [2, 1] : tensor<8xf32> -> tensor<8x2x2xf32>
  return
}

// -----

func.func @broadcast_shape(%row: tensor<8xf32>) {
  // expected-error @+1 {{expected the shape [4]}}
  %0 = tile.broadcast %row axes [0] : tensor<8xf32> -> tensor<8x4xf32>
  return
}

// -----

func.func @iota_axis() {
  // expected-error @+1 {{has no axis -1}}
  %0 = tile.iota axis -1 : tensor<8xi32>
  return
}

// -----

func.func @transpose_rank(%row: tensor<8xf32>) {
  // expected-error @+1 {{takes a matrix}}
  %0 = tile.transpose %row : tensor<8xf32> -> tensor<8xf32>
  return
}

// -----

func.func @transpose_shape(%lhs: tensor<8x4xf16>) {
  // expected-error @+1 {{expected the shape [4, 8]}}
  %0 = tile.transpose %lhs : tensor<8x4xf16> -> tensor<8x4xf16>
  return
}

// -----

func.func @reshape(%row: tensor<8xf32>) {
  // expected-error @+1 {{cannot turn 8 elements into 9}}
  %0 = tile.reshape %row : tensor<8xf32> -> tensor<3x3xf32>
  return
}

// -----

func.func @convert_layout(%row: tensor<8xf32>) {
  // expected-error @+1 {{expected the shape [8]}}
  %0 = tile.convert_layout %row : tensor<8xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @digit() {
  // expected-error @+2 {{failed to parse}}
  // expected-error @+1 {{a digit's extent and stride must be positive}}
  %0 = arith.constant dense<0> : tensor<8xi32, #tile.layout<[lane(8, 0)]>>
  return
}
