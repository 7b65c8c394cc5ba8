// relu(x G) * (x U), the first half of a gated MLP. Two dots share one operand.
func.func @dual_gemm(%x: memref<?x?xbf16>, %g: memref<?x?xbf16>, %u: memref<?x?xbf16>) -> memref<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %m = memref.dim %x, %c0 : memref<?x?xbf16>
  %k = memref.dim %x, %c1 : memref<?x?xbf16>
  %n = memref.dim %g, %c1 : memref<?x?xbf16>

  %g_rows = memref.dim %g, %c0 : memref<?x?xbf16>
  %u_rows = memref.dim %u, %c0 : memref<?x?xbf16>
  %u_columns = memref.dim %u, %c1 : memref<?x?xbf16>
  %g_fits = arith.cmpi eq, %k, %g_rows : index
  %u_fits = arith.cmpi eq, %k, %u_rows : index
  %alike = arith.cmpi eq, %n, %u_columns : index
  cf.assert %g_fits, "G needs a row for each column of x"
  cf.assert %u_fits, "U needs a row for each column of x"
  cf.assert %alike, "G and U need the same number of columns"

  %out = memref.alloc(%m, %n) : memref<?x?xbf16>
  %rows = arith.ceildivui %m, %c128 : index
  %columns = arith.ceildivui %n, %c128 : index
  tile.grid (%i, %j) in (%rows, %columns) {
    %row = arith.muli %i, %c128 : index
    %column = arith.muli %j, %c128 : index
    %zero = arith.constant dense<0.0> : tensor<128x128xf32>
    %gate, %up = scf.for %at = %c0 to %k step %c64 iter_args(%xg = %zero, %xu = %zero)
        -> (tensor<128x128xf32>, tensor<128x128xf32>) {
      %x_tile = tile.load %x[%row, %at] : memref<?x?xbf16> -> tensor<128x64xbf16>
      %g_tile = tile.load %g[%at, %column] : memref<?x?xbf16> -> tensor<64x128xbf16>
      %u_tile = tile.load %u[%at, %column] : memref<?x?xbf16> -> tensor<64x128xbf16>
      %next_xg = tile.dot %x_tile, %g_tile, %xg : tensor<128x64xbf16>, tensor<64x128xbf16> -> tensor<128x128xf32>
      %next_xu = tile.dot %x_tile, %u_tile, %xu : tensor<128x64xbf16>, tensor<64x128xbf16> -> tensor<128x128xf32>
      scf.yield %next_xg, %next_xu : tensor<128x128xf32>, tensor<128x128xf32>
    }
    %open = arith.maximumf %gate, %zero : tensor<128x128xf32>
    %product = arith.mulf %open, %up : tensor<128x128xf32>
    %result = arith.truncf %product : tensor<128x128xf32> to tensor<128x128xbf16>
    tile.store %result, %out[%row, %column] : tensor<128x128xbf16>, memref<?x?xbf16>
  }
  return %out : memref<?x?xbf16>
}
