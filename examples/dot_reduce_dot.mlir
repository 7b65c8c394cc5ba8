// Each row of Q K^T, less its maximum, times V: a dot, a row reduction and a second dot.
func.func @dot_reduce_dot(%q: memref<?x64xf16>, %k: memref<128x64xf16>, %v: memref<128x64xf16>) -> memref<?x64xf32> {
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  %m = memref.dim %q, %c0 : memref<?x64xf16>
  %out = memref.alloc(%m) : memref<?x64xf32>
  %blocks = arith.ceildivui %m, %c128 : index
  tile.grid (%i) in (%blocks) {
    %row = arith.muli %i, %c128 : index
    %q_tile = tile.load %q[%row, %c0] : memref<?x64xf16> -> tensor<128x64xf16>
    %k_tile = tile.load %k[%c0, %c0] : memref<128x64xf16> -> tensor<128x64xf16>
    %k_flipped = tile.transpose %k_tile : tensor<128x64xf16> -> tensor<64x128xf16>
    %no_scores = arith.constant dense<0.0> : tensor<128x128xf32>
    %scores = tile.dot %q_tile, %k_flipped, %no_scores : tensor<128x64xf16>, tensor<64x128xf16> -> tensor<128x128xf32>

    %best = tile.reduce %scores axis 1 : tensor<128x128xf32> -> tensor<128xf32> {
    ^bb0(%left: f32, %right: f32):
      %larger = arith.maxnumf %left, %right : f32
      tile.yield %larger : f32
    }
    %wide = tile.broadcast %best axes [1] : tensor<128xf32> -> tensor<128x128xf32>
    %gaps = arith.subf %scores, %wide : tensor<128x128xf32>
    %narrow = arith.truncf %gaps : tensor<128x128xf32> to tensor<128x128xf16>

    %v_tile = tile.load %v[%c0, %c0] : memref<128x64xf16> -> tensor<128x64xf16>
    %zero = arith.constant dense<0.0> : tensor<128x64xf32>
    %result = tile.dot %narrow, %v_tile, %zero : tensor<128x128xf16>, tensor<128x64xf16> -> tensor<128x64xf32>
    tile.store %result, %out[%row, %c0] : tensor<128x64xf32>, memref<?x64xf32>
  }
  return %out : memref<?x64xf32>
}
