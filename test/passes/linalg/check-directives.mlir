// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --check-directives

func.func @misspelt(%n: index) {
  // expected-error @below {{unknown attribute mlsysc.claer}}
  %a = memref.alloc(%n) {mlsysc.claer} : memref<?xf32>
  return
}

// -----

func.func @inside_a_kernel(%n: index) {
  tile.grid (%i) in (%n) {
    // expected-error @below {{mlsysc.schedule has no effect on 'scf.for'}}
    scf.for %k = %i to %n step %n {
    } {mlsysc.schedule = "stages=2"}
  }
  return
}

// -----

func.func @too_few_elements() {
  // expected-error @below {{mlsysc.data must be dense elements that fill memref<3xf32>}}
  %a = memref.alloc() {mlsysc.data = dense<[1.0, 2.0]> : tensor<2xf32>} : memref<3xf32>
  return
}

// -----

func.func @attributes_of_others(%x: tensor<8xf32> {mine.note}) -> tensor<8xf32> {
  %y = math.exp %x {mine.schedule = 1, mlsysc.schedule = "consumers=2"} : tensor<8xf32>
  return %y : tensor<8xf32>
}
