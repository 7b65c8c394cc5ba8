// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --schedule=ctas=3 --map-work --persistent=raster=4 | FileCheck %s

// CHECK-DAG: %[[RESIDENT:.*]] = pipe.resident_workers
// CHECK-DAG: %[[FIT:.*]] = arith.minsi %{{.*}}, %[[RESIDENT]]
// CHECK: %[[WORKERS:.*]] = arith.minsi %[[FIT]], %c3
// CHECK: pipe.kernel workers(%[[WORKERS]])
// CHECK: {group = 4 : i64}
