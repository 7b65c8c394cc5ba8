// A 256x128x512 product in tiles of 128 rows with B as [N, K], for the passes of tensor memory.
func.func @gemm(%a: memref<256x512xf16>, %b: memref<128x512xf16>) -> memref<256x128xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c128 = arith.constant 128 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %out = memref.alloc() : memref<256x128xf32>
  tile.grid (%i, %j) in (%c2, %c2) {
    %row = arith.muli %i, %c128 : index
    %column = arith.muli %j, %c64 : index
    %zero = arith.constant dense<0.0> : tensor<128x64xf32>
    %sum = scf.for %k = %c0 to %c512 step %c64 iter_args(%acc = %zero) -> tensor<128x64xf32> {
      %left = tile.load %a[%row, %k] : memref<256x512xf16> -> tensor<128x64xf16>
      %right = tile.load %b[%column, %k] : memref<128x512xf16> -> tensor<64x64xf16>
      %flipped = tile.transpose %right : tensor<64x64xf16> -> tensor<64x64xf16>
      %next = tile.dot %left, %flipped, %acc : tensor<128x64xf16>, tensor<64x64xf16> -> tensor<128x64xf32>
      scf.yield %next : tensor<128x64xf32>
    }
    tile.store %sum, %out[%row, %column] : tensor<128x64xf32>, memref<256x128xf32>
  }
  return %out : memref<256x128xf32>
}
