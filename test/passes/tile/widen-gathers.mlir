// RUN: mlsysc-opt %s --widen-gathers | FileCheck %s

// Rows that count up from a multiple of 8 move 16 bytes at a time. One element further on, they do not.
// CHECK: tile.gather {{.*}}pipe.run = 8
// CHECK-NOT: pipe.run
func.func @rows(%table: memref<?x64xf16>, %picks: memref<32xi32>, %out: memref<32x64xf16>) {
  %c0 = arith.constant 0 : index
  tile.grid () in () {
    %loaded = tile.load %picks[%c0] : memref<32xi32> -> tensor<32xi32>
    %rows = tile.broadcast %loaded axes [1] : tensor<32xi32> -> tensor<32x64xi32>
    %columns = tile.iota axis 1 : tensor<32x64xi32>
    %ones = arith.constant dense<1> : tensor<32x64xi32>
    %later = arith.addi %columns, %ones : tensor<32x64xi32>
    %whole = tile.gather %table[%rows, %columns] : memref<?x64xf16>[tensor<32x64xi32>, tensor<32x64xi32>] -> tensor<32x64xf16>
    %shifted = tile.gather %table[%rows, %later] : memref<?x64xf16>[tensor<32x64xi32>, tensor<32x64xi32>] -> tensor<32x64xf16>
    %sum = arith.addf %whole, %shifted : tensor<32x64xf16>
    tile.store %sum, %out[%c0, %c0] : tensor<32x64xf16>, memref<32x64xf16>
  }
  return
}
