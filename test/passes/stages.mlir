// What each stage knows, and what it does not.
// DEFINE: %{emit} = mlsysc %examples/matmul.mlir --target=sm_90a --rung=7 --emit
// RUN: %{emit}=tile | grep -v '^//' | FileCheck %s --check-prefix=TILE --implicit-check-not=pipe.
// RUN: %{emit}=pipe | grep -v '^//' | FileCheck %s --check-prefix=PIPE --implicit-check-not=mbarrier
// RUN: %{emit}=nvgpu | grep -v '^//' | FileCheck %s --check-prefix=NVGPU --implicit-check-not="tensor<"
// RUN: %{emit}=nvvm | grep -v '^//' | FileCheck %s --check-prefix=NVVM --implicit-check-not=nvgpu. --implicit-check-not=scf.
// RUN: %{emit}=ptx | FileCheck %s --check-prefix=PTX

// TILE: tile.grid
// TILE: scf.for
// TILE: tile.dot

// PIPE: pipe.role "producer"
// PIPE: pipe.copy_async tma
// PIPE: pipe.role "consumer"
// PIPE: pipe.mma {{.*}} #layout

// NVGPU: mlsysc.manifest
// NVGPU: nvgpu.mbarrier.init
// NVGPU: nvvm.wgmma.mma_async

// NVVM: llvm.func @matmul_kernel
// NVVM: llvm.cond_br

// PTX: .target sm_90a
// PTX: .entry matmul_kernel
// PTX-DAG: setmaxnreg
// PTX-DAG: cp.async.bulk.tensor
// PTX-DAG: wgmma.mma_async
// PTX-DAG: stmatrix
