// RUN: mlsysc-opt %examples/barriers_pipe.mlir --profile="ctas=1 spans=30" \
// RUN:   | FileCheck %s --implicit-check-not=scf.if

// CHECK: -> (memref<64x64xf32>, memref<1x1x2x32x4xi32>)
// CHECK: scf.for
// CHECK-NEXT: %[[BEGIN:.*]] = nvvm.read.ptx.sreg.clock
// CHECK-NEXT: pipe.wait
// CHECK-NEXT: %[[END:.*]] = nvvm.read.ptx.sreg.clock
// CHECK: st.global.v4.b32{{.*}} %[[BEGIN]], %[[END]],
// CHECK: name = "wait for tiles", source = "{{.*}}barriers_pipe.mlir:17:
// CHECK-SAME: tracks = ["consumer", "producer"]
