// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_100a --schedule=scheduler=launch_control --map-work --persistent \
// RUN:   --async-copy --warp-specialize --launch-control | FileCheck %s --implicit-check-not=resident_workers

// Only the first role asks, and every role follows the answers.
// CHECK: pipe.role "producer"
// CHECK: pipe.steal
// CHECK: pipe.copy_async
// CHECK: %[[NEXT:.*]] = pipe.stolen
// CHECK: pipe.next_item %[[NEXT]]
// CHECK: pipe.role "consumer"
// CHECK-NOT: pipe.steal
// CHECK: tile.store
// CHECK: pipe.next_item

// RUN: mlsysc-opt %S/../Inputs/gemm.mlir --target=sm_90a --schedule=scheduler=counter --variants --map-work --persistent \
// RUN:   --async-copy --warp-specialize --launch-control | FileCheck %s --check-prefix=COUNTER

// A counter is asked only after the item's copies, and the workers stay as many as fit.
// COUNTER: %[[COUNTER:.*]] = memref.alloc() {mlsysc.clear, mlsysc.counter}
// COUNTER: pipe.resident_workers
// COUNTER: pipe.copy_async
// COUNTER: pipe.steal to {{.*}} by(%[[COUNTER]]
