// RUN: mlsysc-opt %S/Inputs/gemm.mlir --target=sm_100a --map-work --cluster=shape=2x1 --async-copy --multicast --tensor-mma --pair-mmas \
// RUN:   | FileCheck %s --implicit-check-not=multicast

// Each CTA copies its own rows of A, and half of the 64 columns of B.
// CHECK: pipe.copy_async tma %arg0{{.*}}paired{{.*}}memref<128x64xf16, #pipe.shared<128>>
// CHECK: pipe.cluster_id 0
// CHECK: pipe.copy_async tma %arg1{{.*}}paired{{.*}}memref<32x64xf16, #pipe.shared<128>>
// CHECK: pipe.mma_into {{.*}} {paired}
