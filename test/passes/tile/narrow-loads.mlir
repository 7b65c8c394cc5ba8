// RUN: mlsysc-opt %s --narrow-loads | FileCheck %s

// CHECK-LABEL: @only_wide_parts_are_loaded_alone
// CHECK: %[[MOVED:.*]] = arith.addi %{{.*}}, %c64
// CHECK: tile.load %arg0[%{{.*}}, %[[MOVED]]] {{.*}} tensor<8x64xf16>
// CHECK: tile.load {{.*}} tensor<8x32xf16>
// CHECK: tile.slice {{.*}} tensor<8x1xf16>
func.func @only_wide_parts_are_loaded_alone(%a: memref<?x?xf16>, %out: memref<?x?xf16>, %n: index) {
  tile.grid (%i) in (%n) {
    %x = tile.load %a[%i, %i] : memref<?x?xf16> -> tensor<8x128xf16>
    %half = tile.slice %x axis 1 from 64 step 1 : tensor<8x128xf16> -> tensor<8x64xf16>
    tile.store %half, %out[%i, %i] : tensor<8x64xf16>, memref<?x?xf16>
    %y = tile.load %a[%i, %i] : memref<?x?xf16> -> tensor<8x32xf16>
    %column = tile.slice %y axis 1 from 3 step 1 : tensor<8x32xf16> -> tensor<8x1xf16>
    tile.store %column, %out[%i, %i] : tensor<8x1xf16>, memref<?x?xf16>
  }
  return
}
