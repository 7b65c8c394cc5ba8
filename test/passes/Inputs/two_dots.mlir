// The sum over blocks of f(q k^T) v, where f masks, exponentiates and keeps a running factor.
func.func @two_dots(%q: memref<512x64xf16>, %k: memref<512x64xf16>, %v: memref<512x64xf16>, %factors: memref<512xf32>)
    -> memref<512x64xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %out = memref.alloc() : memref<512x64xf32>
  tile.grid (%i) in (%c4) {
    %row = arith.muli %i, %c128 : index
    %end = arith.addi %row, %c128 : index
    %zero = arith.constant dense<0.0> : tensor<128x64xf32>
    %ones = arith.constant dense<1.0> : tensor<128xf32>
    %left = tile.load %q[%row, %c0] : memref<512x64xf16> -> tensor<128x64xf16>
    %sum = scf.for %at = %c0 to %end step %c64 iter_args(%acc = %zero) -> tensor<128x64xf32> {
      %factor = tile.load %factors[%at] : memref<512xf32> -> tensor<128xf32>
      %keys = tile.load %k[%at, %c0] : memref<512x64xf16> -> tensor<64x64xf16>
      %scores = tile.dot %left, %keys, %zero : tensor<128x64xf16>, tensor<64x64xf16> -> tensor<128x64xf32>
      %ahead = arith.subi %row, %at : index
      %shift = tensor.splat %ahead : tensor<128x64xindex>
      %rows = tile.iota axis 0 : tensor<128x64xindex>
      %columns = tile.iota axis 1 : tensor<128x64xindex>
      %limit = arith.addi %rows, %shift : tensor<128x64xindex>
      %visible = arith.cmpi sle, %columns, %limit : tensor<128x64xindex>
      %masked = arith.select %visible, %scores, %zero : tensor<128x64xi1>, tensor<128x64xf32>
      %raised = math.exp2 %masked : tensor<128x64xf32>
      %weights = arith.truncf %raised : tensor<128x64xf32> to tensor<128x64xf16>
      %shrinks = arith.cmpf olt, %factor, %ones : tensor<128xf32>
      %decay = arith.select %shrinks, %factor, %ones : tensor<128xi1>, tensor<128xf32>
      %spread = tile.broadcast %decay axes [1] : tensor<128xf32> -> tensor<128x64xf32>
      %scaled = arith.mulf %acc, %spread : tensor<128x64xf32>
      %values = tile.load %v[%at, %c0] : memref<512x64xf16> -> tensor<64x64xf16>
      %next = tile.dot %weights, %values, %scaled : tensor<128x64xf16>, tensor<64x64xf16> -> tensor<128x64xf32>
      scf.yield %next : tensor<128x64xf32>
    }
    tile.store %sum, %out[%row, %c0] : tensor<128x64xf32>, memref<512x64xf32>
  }
  return %out : memref<512x64xf32>
}
