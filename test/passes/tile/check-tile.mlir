// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --target=sm_80 --check-tile

func.func @load_on_the_host(%c: memref<?x?xf32>, %i: index, %j: index) {
  // expected-error @+1 {{tile.load is not supported outside a tile.grid}}
  %0 = tile.load %c[%i, %j] : memref<?x?xf32> -> f32
  return
}

// -----

func.func @other_dialect(%c: memref<?x?xf32>, %i: index, %j: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{memref.load is not supported inside a tile.grid}}
    %0 = memref.load %c[%i, %j] : memref<?x?xf32>
  }
  return
}

// -----

func.func @odd_integer(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{the type i4 is not supported}}
    %0 = arith.constant 1 : i4
  }
  return
}

// -----

func.func @fp8_before_ada(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{sm_80 has no f8E5M2}}
    %0 = arith.constant 1.0 : f8E5M2
  }
  return
}

// -----

func.func @huge_tile(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{is not a tile}}
    %0 = tile.iota axis 0 : tensor<1024x1024xi32>
  }
  return
}

// -----

func.func @varied_constant(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{a constant tile must have one value throughout}}
    %0 = arith.constant dense<[1, 2]> : tensor<2xi32>
  }
  return
}

// -----

func.func @wide_index(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{does not fit in an index}}
    %0 = arith.constant 4294967296 : index
  }
  return
}

// -----

func.func @dynamic_axis(%c: memref<?x?xf32>, %i: index) {
  // expected-error @+1 {{memref.dim needs a constant axis}}
  %0 = memref.dim %c, %i : memref<?x?xf32>
  return
}

// -----

func.func @chosen_memref(%c: memref<?x?xf32>, %i: index, %j: index) {
  tile.grid (%p) in (%i) {
    %0 = arith.cmpi eq, %p, %j : index
    // expected-error @+1 {{a kernel cannot choose between memrefs}}
    %1 = arith.select %0, %c, %c : memref<?x?xf32>
  }
  return
}

// -----

func.func @backward_loop(%i: index, %j: index) {
  tile.grid (%p) in (%i) {
    %0 = arith.constant -1 : index
    // expected-error @+1 {{have a positive step}}
    scf.for %n = %i to %j step %0 {}
  }
  return
}

// -----

func.func @dot_of_doubles(%i: index) {
  tile.grid (%p) in (%i) {
    %0 = arith.constant dense<1.0> : tensor<8x8xf64>
    %1 = arith.constant dense<1.0> : tensor<8x8xf32>
    // expected-error @+1 {{a dot of f64 is not supported}}
    %2 = tile.dot %0, %0, %1 : tensor<8x8xf64>, tensor<8x8xf64> -> tensor<8x8xf32>
  }
  return
}

// -----

func.func @other_encoding(%i: index) {
  tile.grid (%p) in (%i) {
    // expected-error @+1 {{is not a layout of its shape}}
    %0 = tile.iota axis 0 : tensor<8xi32, #tile.layout<[lane(4, 1)]>>
  }
  return
}

// -----

func.func @shared_allocation() {
  // expected-error @+1 {{is not supported}}
  %0 = memref.alloc() : memref<8xf32, 3>
  return
}

// -----

// expected-error @+1 {{takes memrefs and scalars}}
func.func @tensor_argument(%x: tensor<8xf32>) {
  return
}

// -----

// expected-error @+1 {{an argument cannot have a layout}}
func.func @strided_argument(%x: memref<8xf32, strided<[2]>>) {
  return
}

// -----

func.func @scalar_result(%x: f32) -> f32 {
  // expected-error @+1 {{can return only whole allocations and arguments}}
  return %x : f32
}
