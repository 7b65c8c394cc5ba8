func.func @scale(%x: memref<512xf32>, %factor: f32) -> memref<512xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = memref.alloc() : memref<512xf32>
  tile.grid (%i) in (%c1) {
    %tile = tile.load %x[%c0] : memref<512xf32> -> tensor<512xf32>
    %factors = tensor.splat %factor : tensor<512xf32>
    %scaled = arith.mulf %tile, %factors : tensor<512xf32>
    tile.store %scaled, %y[%c0] : tensor<512xf32>, memref<512xf32>
  }
  return %y : memref<512xf32>
}
