// RUN: mlsysc-opt %S/Inputs/gemm.mlir --target=sm_100a --map-work --async-copy --tensor-mma --warp-specialize --specialize-mma \
// RUN:   --allocate-tensor-memory | FileCheck %s

// CHECK: !pipe.ring<2, memref<128x64xf32, #pipe.tensor>>
// CHECK: pipe.role "producer" warps 3
// CHECK: pipe.role "mma" warps 1
// CHECK: pipe.acquire
// CHECK: scf.for
// CHECK: pipe.wait
// CHECK: pipe.mma_into
// CHECK: pipe.release
// CHECK: pipe.commit
// CHECK: pipe.role "consumer" warps 4
// CHECK-NOT: scf.for
// CHECK: tile.store
// CHECK: pipe.tensor_columns = 128
