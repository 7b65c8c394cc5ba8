// A B, where A has only some of its 64x64 blocks: the loop's bounds and its offsets are read from memory.
// Block row I has the blocks from starts[I] to starts[I + 1], and block P lies in block column columns[P].
func.func @block_sparse(%blocks: memref<16x64x64xf16>, %starts: memref<5xi32>, %columns: memref<16xi32>,
                        %b: memref<1024x128xf16>) -> memref<256x128xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %out = memref.alloc() : memref<256x128xf32>
  tile.grid (%i) in (%c4) {
    %below = arith.addi %i, %c1 : index
    %start_i32 = tile.load %starts[%i] : memref<5xi32> -> i32
    %stop_i32 = tile.load %starts[%below] : memref<5xi32> -> i32
    %start = arith.index_cast %start_i32 : i32 to index
    %stop = arith.index_cast %stop_i32 : i32 to index
    %zero = arith.constant dense<0.0> : tensor<64x128xf32>
    %sum = scf.for %p = %start to %stop step %c1 iter_args(%acc = %zero) -> tensor<64x128xf32> {
      %column_i32 = tile.load %columns[%p] : memref<16xi32> -> i32
      %column = arith.index_cast %column_i32 : i32 to index
      %at = arith.muli %column, %c64 : index
      %a_tile = tile.load %blocks[%p, %c0, %c0] : memref<16x64x64xf16> -> tensor<64x64xf16>
      %b_tile = tile.load %b[%at, %c0] : memref<1024x128xf16> -> tensor<64x128xf16>
      %next = tile.dot %a_tile, %b_tile, %acc : tensor<64x64xf16>, tensor<64x128xf16> -> tensor<64x128xf32>
      scf.yield %next : tensor<64x128xf32>
    }
    %row = arith.muli %i, %c64 : index
    tile.store %sum, %out[%row, %c0] : tensor<64x128xf32>, memref<256x128xf32>
  }
  return %out : memref<256x128xf32>
}
