// The sum of eight rows of 32. Warp 0 copies them through two slots of shared memory, and warp 1 adds them.
// This is one thread's program, with every barrier and parity written out.
!barriers = !nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>, num_barriers = 2>

// The manifest tells the runtime how to launch the kernel, and the simulator what to call things.
#manifest = {
  name = "sum_rows", target = "sm_90a", results = [1], requires = [],
  values = [{name = "x", kind = "argument", dtype = "f32", shape = [8, 32], written = false},
            {name = "sum", kind = "result", dtype = "f32", shape = [32], clear = false}],
  variants = [{
    name = "dense",
    guard = ["and", ["and", ["eq", ["stride", 0, 0], 32], ["eq", ["stride", 0, 1], 1]], ["eq", ["stride", 1, 0], 1]],
    launches = [{
      kernel = "sum_rows", grid = [1, 1, 1], block = [64, 1, 1], cluster = [1, 1, 1], shared_bytes = 288,
      params = [{kind = "pointer", value = 0, offset = 0}, {kind = "pointer", value = 1, offset = 0}],
      roles = [{name = "producer", first_warp = 0, warps = 1}, {name = "consumer", first_warp = 1, warps = 1}],
      shared = [{name = "rows", kind = "buffer", offset = 0, bytes = 256, slots = 2},
                {name = "full", kind = "barrier", offset = 256, bytes = 16, slots = 2},
                {name = "empty", kind = "barrier", offset = 272, bytes = 16, slots = 2}]}]}]}

module attributes {mlsysc.target = "sm_90a", mlsysc.version = 1, mlsysc.manifest = #manifest} {
  gpu.module @kernels {
    memref.global @shared : memref<0xi8, 3> {alignment = 16}

    llvm.func @sum_rows(%x: !llvm.ptr<1>, %sum: !llvm.ptr<1>) attributes {gpu.kernel, nvvm.kernel} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c8 = arith.constant 8 : index
      %c32 = arith.constant 32 : index
      %full_at = arith.constant 256 : index
      %empty_at = arith.constant 272 : index
      %ticks = arith.constant 10000000 : index
      %true = arith.constant true

      %shared = memref.get_global @shared : memref<0xi8, 3>
      %rows = memref.view %shared[%c0][] : memref<0xi8, 3> to memref<2x32xf32, 3>
      %full_words = memref.view %shared[%full_at][] : memref<0xi8, 3> to memref<2xi64, 3>
      %empty_words = memref.view %shared[%empty_at][] : memref<0xi8, 3> to memref<2xi64, 3>
      %full = builtin.unrealized_conversion_cast %full_words : memref<2xi64, 3> to !barriers
      %empty = builtin.unrealized_conversion_cast %empty_words : memref<2xi64, 3> to !barriers

      %tid = nvvm.read.ptx.sreg.tid.x : i32
      %lane_id = nvvm.read.ptx.sreg.laneid : i32
      %thread = arith.index_cast %tid : i32 to index
      %lane = arith.index_cast %lane_id : i32 to index

      // A phase of a barrier ends when the 32 threads of one warp have arrived.
      %sets_up = arith.cmpi ult, %thread, %c2 : index
      scf.if %sets_up {
        nvgpu.mbarrier.init %full[%thread], %c32 : !barriers
        nvgpu.mbarrier.init %empty[%thread], %c32 : !barriers
      }
      nvvm.barrier

      %is_producer = arith.cmpi ult, %thread, %c32 : index
      scf.if %is_producer {
        scf.for %i = %c0 to %c8 step %c1 {
          %slot = arith.remui %i, %c2 : index
          %lap = arith.divui %i, %c2 : index
          %parity = arith.index_cast %lap : index to i1
          // Wait for the release of the lap before. A fresh barrier lets a wait for parity 1 pass.
          %before = arith.xori %parity, %true : i1
          nvgpu.mbarrier.try_wait.parity %empty[%slot], %before, %ticks : !barriers
          %row = arith.index_cast %i : index to i32
          %source = llvm.getelementptr %x[%row, %lane_id] : (!llvm.ptr<1>, i32, i32) -> !llvm.ptr<1>, !llvm.array<32 x f32>
          %element = llvm.load %source : !llvm.ptr<1> -> f32
          memref.store %element, %rows[%slot, %lane] : memref<2x32xf32, 3>
          %state = nvgpu.mbarrier.arrive %full[%slot] : !barriers -> !nvgpu.mbarrier.token
        }
      } else {
        %zero = arith.constant 0.0 : f32
        %total = scf.for %i = %c0 to %c8 step %c1 iter_args(%acc = %zero) -> f32 {
          %slot = arith.remui %i, %c2 : index
          %lap = arith.divui %i, %c2 : index
          %parity = arith.index_cast %lap : index to i1
          nvgpu.mbarrier.try_wait.parity %full[%slot], %parity, %ticks : !barriers
          %element = memref.load %rows[%slot, %lane] : memref<2x32xf32, 3>
          %state = nvgpu.mbarrier.arrive %empty[%slot] : !barriers -> !nvgpu.mbarrier.token
          %next = arith.addf %acc, %element : f32
          scf.yield %next : f32
        }
        %target = llvm.getelementptr %sum[%lane_id] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
        llvm.store %total, %target : f32, !llvm.ptr<1>
      }
      llvm.return
    }
  }
}
