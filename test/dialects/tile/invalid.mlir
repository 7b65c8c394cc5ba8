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
    // expected-error @+1 {{expects parent op to be one of}}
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

// -----

func.func @atomic_or_of_floats(%c: memref<?xf32>, %i: index, %x: f32) {
  // expected-error @+1 {{cannot or elements of type 'f32'}}
  %r = tile.atomic or %x, %c[%i] : f32, memref<?xf32>[index]
  return
}

// -----

func.func @atomic_on_bytes(%c: memref<?xi8>, %i: index, %x: i8) {
  // expected-error @+1 {{cannot add elements of type 'i8'}}
  %r = tile.atomic add %x, %c[%i] : i8, memref<?xi8>[index]
  return
}

// -----

func.func @compare_exchange_of_bytes(%c: memref<i8>, %x: i8) {
  // expected-error @+1 {{cannot exchange elements of type 'i8'}}
  %r = tile.compare_exchange %x, %c[] expects %x : i8, memref<i8>[]
  return
}

// -----

func.func @accumulate_by_exchange(%c: memref<?xi32>, %i: index, %v: tensor<8xi32>) {
  // expected-error @+1 {{that is a tile.store}}
  tile.accumulate exchange %v, %c[%i] : tensor<8xi32>, memref<?xi32>
  return
}

// -----

func.func @scan_that_shrinks(%v: tensor<8xi32>) {
  // expected-error @+1 {{expected the shape [8]}}
  %r = tile.scan %v axis 0 : tensor<8xi32> -> tensor<4xi32> {
  ^bb0(%a: i32, %b: i32):
    tile.yield %a : i32
  }
  return
}

// -----

func.func @sort_of_floats(%m: tensor<4x8xf32>) {
  // expected-error @+1 {{sorts integers, not 'f32'}}
  %r = tile.sort %m axis 1 : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @sort_that_keeps_three(%v: tensor<8xi32>) {
  // expected-error @+1 {{cannot keep 3 of 8}}
  %r = tile.sort %v axis 0 : tensor<8xi32> -> tensor<3xi32>
  return
}

// -----

func.func @part_of_a_bitonic_row(%v: tensor<8xi32>) {
  // expected-error @+1 {{must keep all of a bitonic row}}
  %r = tile.sort %v axis 0 {bitonic} : tensor<8xi32> -> tensor<4xi32>
  return
}

// -----

func.func @slice_past_the_end(%v: tensor<8xi32>) {
  // expected-error @+1 {{runs from 2 to 8 in an axis of 8}}
  %r = tile.slice %v axis 0 from 2 step 2 : tensor<8xi32> -> tensor<4xi32>
  return
}

// -----

func.func @slice_without_a_step(%v: tensor<8xi32>) {
  // expected-error @+1 {{needs a step that is not zero}}
  %r = tile.slice %v axis 0 from 2 step 0 : tensor<8xi32> -> tensor<4xi32>
  return
}

// -----

func.func @slice_of_two_axes(%m: tensor<4x8xf32>) {
  // expected-error @+1 {{expected the shape [4, 4]}}
  %r = tile.slice %m axis 1 from 0 step 1 : tensor<4x8xf32> -> tensor<2x4xf32>
  return
}

// -----

func.func @concatenate_too_few(%v: tensor<8xi32>) {
  // expected-error @+1 {{joins 16 elements along its axis, not 24}}
  %r = tile.concatenate %v, %v axis 0 : tensor<8xi32>, tensor<8xi32> -> tensor<24xi32>
  return
}

// -----

func.func @take_with_other_places(%v: tensor<8xi32>) {
  // expected-error @+1 {{expected the shape [4]}}
  %r = tile.take %v[%v] axis 0 : tensor<8xi32>[tensor<8xi32>] -> tensor<4xi32>
  return
}

// -----

func.func @permute_an_axis_twice(%m: tensor<4x8xf32>) {
  // expected-error @+1 {{needs each of its 2 axes once}}
  %r = tile.permute %m order [1, 1] : tensor<4x8xf32> -> tensor<8x8xf32>
  return
}

// -----

func.func @random_of_narrow_offsets(%v: tensor<8xi32>) {
  // expected-error @+1 {{takes i64 and gives i32}}
  %r = tile.random %v, %v : tensor<8xi32> -> tensor<8xi32>
  return
}

// -----

func.func @print_too_few(%v: tensor<8xi32>) {
  // expected-error @+1 {{has 2 fields for 1 values}}
  tile.print "{} {u}"(%v : tensor<8xi32>)
  return
}

// -----

func.func @print_a_stray_brace() {
  // expected-error @+1 {{has a brace that is not part of}}
  tile.print "{x}"
  return
}

// -----

func.func @print_two_shapes(%v: tensor<8xi32>, %m: tensor<4x8xf32>) {
  // expected-error @+1 {{expected the shape [8]}}
  tile.print "{} {}"(%v, %m : tensor<8xi32>, tensor<4x8xf32>)
  return
}

// -----

func.func @assert_an_integer(%v: tensor<8xi32>) {
  // expected-error @+1 {{needs a condition of i1}}
  tile.assert %v : tensor<8xi32>, "never"
  return
}
