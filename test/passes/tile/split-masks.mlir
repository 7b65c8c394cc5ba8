// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --split-masks | FileCheck %s

// Nothing of the mask is computed unless the last column is past the first row's limit.
// CHECK: %[[SCORES:.*]] = tile.dot
// CHECK-NOT: tile.iota
// CHECK: %[[ALL:.*]] = arith.cmpi sle, %c63{{.*}} : index
// CHECK: scf.if %[[ALL]]
// CHECK-NEXT: scf.yield %[[SCORES]]
// CHECK-NEXT: } else {
// CHECK: tile.iota
// CHECK: arith.select %{{.*}}, %[[SCORES]]
