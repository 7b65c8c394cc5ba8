// RUN: mlsysc-opt %s --map-work --assign-layouts --allocate-shared --lower-work --lower-to-threads \
// RUN:   | FileCheck %s --implicit-check-not="tensor<"

// The host's part becomes the manifest, with what the wide accesses assume as its guard.
// CHECK: mlsysc.manifest = {name = "negate", requires = [{condition = ["lt", 0, ["dim", 0, 0]], message = "x is empty"}]
// CHECK-SAME: written = true
// CHECK-SAME: guard = {{.*}}["misalignment", 0]
// CHECK-SAME: block = [128, 1, 1]

// Each of 128 threads has 4 of the 512 elements.
// CHECK: llvm.func @negate_kernel(
// CHECK: ld.global.v4.b32
// CHECK-COUNT-4: arith.negf %{{.*}} : f32
// CHECK-NOT: arith.negf
// CHECK: st.global.v4.b32
func.func @negate(%x: memref<?x512xf32>) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %x, %c0 : memref<?x512xf32>
  %some = arith.cmpi slt, %c0, %rows : index
  cf.assert %some, "x is empty"
  tile.grid (%i) in (%rows) {
    %0 = tile.load %x[%i, %c0] : memref<?x512xf32> -> tensor<512xf32>
    %1 = arith.negf %0 : tensor<512xf32>
    tile.store %1, %x[%i, %c0] : tensor<512xf32>, memref<?x512xf32>
  }
  return
}
