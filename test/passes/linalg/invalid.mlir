// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --normalize-linalg --tile-linalg

func.func @op_in_a_body(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.map ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) (%a: f32, %old: f32) {
    // expected-error @below {{cannot compile 'math.atan'}}
    %r = math.atan %a : f32
    linalg.yield %r : f32
  }
  return %y : tensor<8xf32>
}

// -----

// expected-error @below {{the element type complex<f32> is not supported}}
func.func @element(%x: tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>> {
  return %x : tensor<8xcomplex<f32>>
}

// -----

// expected-error @below {{the type tensor<*xf32> is not supported}}
func.func @unranked(%x: tensor<*xf32>) {
  return
}

// -----

// expected-error @below {{the type memref<8xf32, strided<[2]>> is not supported}}
func.func @layout(%x: memref<8xf32, strided<[2]>>, %zero: f32) {
  linalg.fill ins(%zero : f32) outs(%x : memref<8xf32, strided<[2]>>)
  return
}

// -----

// expected-error @below {{has a dimension above the limit of 2147483647}}
func.func @extent(%x: tensor<2147483648xf32>) {
  return
}

// -----

func.func @size_from_data(%x: tensor<index>) -> tensor<?xf32> {
  %n = tensor.extract %x[] : tensor<index>
  // expected-error @below {{cannot compile 'tensor.empty' with a size that is read from a tensor}}
  %y = tensor.empty(%n) : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

func.func @sizes_disagree(%x: tensor<8xf32>) -> tensor<9xf32> {
  %any = tensor.cast %x : tensor<8xf32> to tensor<?xf32>
  // expected-error @below {{sizes 8 and 9 do not agree}}
  %y = tensor.cast %any : tensor<?xf32> to tensor<9xf32>
  return %y : tensor<9xf32>
}

// -----

func.func @scalar_result(%x: tensor<f32>) -> f32 {
  %y = tensor.extract %x[] : tensor<f32>
  // expected-error @below {{cannot compile 'func.return' of a scalar f32}}
  return %y : f32
}

// -----

func.func @recursion(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{calls that recurse}}
  %y = call @recursion(%x) : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @recurrence(%x: tensor<8xf32>, %n: index) -> tensor<8xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  // expected-error @below {{cannot compile 'scf.for' since each iteration needs the result of the one before}}
  %y = scf.for %i = %zero to %n step %one iter_args(%t = %x) -> tensor<8xf32> {
    %next = linalg.softmax dimension(0) ins(%t : tensor<8xf32>) outs(%t : tensor<8xf32>) -> tensor<8xf32>
    scf.yield %next : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}

// -----

func.func @weights_left_out() -> tensor<2xf32> {
  // expected-error @below {{cannot compile 'arith.constant' without all its elements}}
  %w = arith.constant dense_resource<__elided__> : tensor<2xf32>
  return %w : tensor<2xf32>
}
