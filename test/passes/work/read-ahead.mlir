// RUN: mlsysc-opt %S/spread-rows.mlir --target=sm_90a --map-work --spread-rows --assign-layouts \
// RUN:   --lower-conversions --read-ahead | FileCheck %s

// A row has 256 KiB, so 8 MiB lie between an item and the one whose row it asks for.
// CHECK: tile.load
// CHECK: arith.constant 32 : index
// CHECK: scf.if
// CHECK: tile.load {{.*}} {pipe.to_l2}
