// What --emit=tile wrote in version 1 of the format. Never regenerate it: every release must read it.
module attributes {mlsysc.schedule = "tile=64x64x64", mlsysc.target = "sm_90a", mlsysc.tile_version = 1 : i64} {
  func.func @matmul(%arg0: memref<?x?xf16>, %arg1: memref<?x?xf16>) -> memref<?x?xf32> {
    %c1 = arith.constant 1 : index
    %dim = memref.dim %arg0, %c1 : memref<?x?xf16>
    %c0 = arith.constant 0 : index
    %dim_0 = memref.dim %arg1, %c0 : memref<?x?xf16>
    %0 = arith.cmpi eq, %dim, %dim_0 : index
    cf.assert %0, "'linalg.matmul' needs dimension 1 of argument 0 to equal dimension 0 of argument 1"
    %c0_1 = arith.constant 0 : index
    %dim_2 = memref.dim %arg0, %c0_1 : memref<?x?xf16>
    %c1_3 = arith.constant 1 : index
    %dim_4 = memref.dim %arg1, %c1_3 : memref<?x?xf16>
    %alloc = memref.alloc(%dim_2, %dim_4) : memref<?x?xf32>
    %c64 = arith.constant 64 : index
    %1 = arith.ceildivui %dim_2, %c64 : index
    %2 = arith.ceildivui %dim_4, %c64 : index
    tile.grid (%arg2, %arg3) in (%1, %2) {
      %c64_5 = arith.constant 64 : index
      %3 = arith.muli %arg2, %c64_5 : index
      %c64_6 = arith.constant 64 : index
      %4 = arith.muli %arg3, %c64_6 : index
      %cst = arith.constant dense<0.000000e+00> : tensor<64x64xf32>
      %c0_7 = arith.constant 0 : index
      %c64_8 = arith.constant 64 : index
      %5 = scf.for %arg4 = %c0_7 to %dim step %c64_8 iter_args(%arg5 = %cst) -> (tensor<64x64xf32>) {
        %6 = tile.load %arg0[%3, %arg4] : memref<?x?xf16> -> tensor<64x64xf16>
        %7 = tile.load %arg1[%arg4, %4] : memref<?x?xf16> -> tensor<64x64xf16>
        %8 = tile.dot %6, %7, %arg5 : tensor<64x64xf16>, tensor<64x64xf16> -> tensor<64x64xf32>
        scf.yield %8 : tensor<64x64xf32>
      }
      tile.store %5, %alloc[%3, %4] : tensor<64x64xf32>, memref<?x?xf32>
    } {mlsysc.schedule = "tile=64x64x64"}
    return %alloc : memref<?x?xf32>
  }
}
