// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --map-work --pipeline

func.func @a_use_before_its_value(%x: memref<8x128xf32>, %y: memref<8x128xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tile.grid () in () {
    scf.for %i = %c0 to %c8 step %c1 {
      %row = tile.load %x[%i, %c0] {pipe.stage = 1} : memref<8x128xf32> -> tensor<128xf32>
      // expected-error @+1 {{breaks a dependence through a value: this tile.store (stage 0) would run before the tile.load (stage 1)}}
      tile.store %row, %y[%i, %c0] : tensor<128xf32>, memref<8x128xf32>
    }
  }
  return
}

// -----

func.func @a_load_before_the_last_store(%x: memref<128xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tile.grid () in () {
    scf.for %i = %c0 to %c8 step %c1 {
      // expected-error @+1 {{breaks a dependence through memory: this tile.load (stage 0) would run before the tile.store (stage 1)}}
      %row = tile.load %x[%c0] : memref<128xf32> -> tensor<128xf32>
      %twice = arith.addf %row, %row : tensor<128xf32>
      tile.store %twice, %x[%c0] {pipe.stage = 1} : tensor<128xf32>, memref<128xf32>
    }
  }
  return
}
