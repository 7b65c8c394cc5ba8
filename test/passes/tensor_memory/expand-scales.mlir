// RUN: mlsysc-opt %s --target=sm_89 --expand-scales | FileCheck %s --implicit-check-not=tile.dequantize
// RUN: mlsysc-opt %s --target=sm_100a --expand-scales | FileCheck %s --check-prefix=KEPT

// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c128{{.*}} step %c32
// CHECK: tile.load {{.*}} -> tensor<128x32xf8E4M3FN>
// CHECK: tile.gather {{.*}} -> tensor<128x1xi8>
// CHECK: tile.load {{.*}} -> tensor<128x32xf8E4M3FN>
// CHECK: tile.convert_layout
// CHECK: tile.dot {{.*}} : tensor<128x32xbf16>, tensor<32x128xbf16>
// CHECK-NEXT: scf.yield

// KEPT-NOT: scf.for
// KEPT: tile.dequantize
func.func @gram(%x: memref<128x128xf8E4M3FN>, %scales: memref<1x1x32x16xi8>, %out: memref<128x128xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.grid (%i) in (%c1) {
    %zero = arith.constant dense<0.0> : tensor<128x128xf32>
    %bytes = tile.load %x[%c0, %c0] : memref<128x128xf8E4M3FN> -> tensor<128x128xf8E4M3FN>
    %powers = tile.load %scales[%c0, %c0, %c0, %c0] : memref<1x1x32x16xi8> -> tensor<1x1x32x16xi8>
    %a = tile.dequantize %bytes, %powers : tensor<128x128xf8E4M3FN>, tensor<1x1x32x16xi8> -> tensor<128x128xbf16>
    %b = tile.transpose %a : tensor<128x128xbf16> -> tensor<128x128xbf16>
    %c = tile.dot %a, %b, %zero : tensor<128x128xbf16>, tensor<128x128xbf16> -> tensor<128x128xf32>
    tile.store %c, %out[%c0, %c0] : tensor<128x128xf32>, memref<128x128xf32>
  }
  return
}
