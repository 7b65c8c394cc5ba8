// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --target=sm_100a --choose-schedule --map-work --async-copy --tensor-mma \
// RUN:   --allocate-tensor-memory | FileCheck %s

// The rings lie one after the other, and the kernel takes the next power of two of their 160 columns.
// CHECK: pipe.ring "sums" {pipe.buffers = array<i64: 0>}
// CHECK: pipe.ring "sums1" {pipe.buffers = array<i64: 64>}
// CHECK: pipe.ring "computed" {pipe.buffers = array<i64: 128>}
// CHECK: pipe.tensor_columns = 256
