// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --schedule=split_k=4,cluster_sum=1 --split-k --map-work --split-in-cluster | FileCheck %s

// CHECK: pipe.kernel {{.*}} cluster [1, 4]
// CHECK: pipe.cluster_id 1
// CHECK: %[[PART:.*]] = scf.for
// CHECK: %[[BANDS:.*]] = tile.reshape %[[PART]] : tensor<64x64xf32> -> tensor<4x16x64xf32>
// CHECK: pipe.write %[[BANDS]] {{.*}} {pipe.to_peers = 1
// CHECK: %[[RECEIVED:.*]] = pipe.read
// CHECK: %[[SUM:.*]] = tile.reduce %[[RECEIVED]] axis 0
// CHECK: tile.store %[[SUM]], {{.*}} : tensor<16x64xf32>
