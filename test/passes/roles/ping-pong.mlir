// RUN: mlsysc-opt %S/../Inputs/two_dots.mlir --schedule=ping_pong=1 --lower-through=ping-pong | FileCheck %s
// RUN: mlsysc-opt %examples/matmul.mlir --schedule=tile=128x128x64,ping_pong=1 --lower-through=ping-pong \
// RUN:   | FileCheck %s --check-prefix=ITEMS

// CHECK: pipe.role "consumer" warps 8
// CHECK-NEXT: pipe.pass_turn warpgroup 1
// CHECK: scf.for
// CHECK: pipe.take_turn
// CHECK-COUNT-2: pipe.mma %
// CHECK-NEXT: pipe.pass_turn
// CHECK: pipe.take_turn warpgroup 0

// ITEMS: pipe.role "consumer0" warps 4
// ITEMS: pipe.item_number
// ITEMS: pipe.mma
// ITEMS: pipe.pass_turn
// ITEMS: tile.store
// ITEMS: } else {
// ITEMS: pipe.skip
// ITEMS: pipe.take_turn
// ITEMS: pipe.role "consumer1" warps 4
