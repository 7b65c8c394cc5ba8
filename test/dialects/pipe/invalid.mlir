// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics

func.func @panel_width(%i: index) {
  // expected-error @+1 {{a panel is 0, 16, 32, 64 or 128 bytes wide, not 48}}
  %0 = pipe.buffer at %i : memref<8x24xf16, #pipe.shared<48>>
  return
}

// -----

func.func @no_slots(%i: index) {
  pipe.kernel workers(%i) {
    // expected-error @+1 {{a ring needs at least one slot}}
    %0 = pipe.ring "r" : !pipe.ring<0, memref<8x8xf16, #pipe.shared<16>>>
  }
  return
}

// -----

func.func @global_buffer(%i: index) {
  pipe.kernel workers(%i) {
    // expected-error @+1 {{a ring holds buffers of static shape in #pipe.shared}}
    %0 = pipe.ring "r" : !pipe.ring<2, memref<8xf16>>
  }
  return
}

// -----

func.func @partial_panel(%i: index) {
  pipe.kernel workers(%i) {
    // expected-error @+1 {{are not a whole number of panels}}
    %0 = pipe.ring "r" : !pipe.ring<2, memref<8x24xf16, #pipe.shared<32>>>
  }
  return
}

// -----

func.func @cluster(%i: index) {
  // expected-error @+1 {{needs a cluster of two axes and 1 to 16 CTAs}}
  pipe.kernel workers(%i) cluster [4, 8] {}
  return
}

// -----

func.func @warps(%i: index) {
  // expected-error @+1 {{has more than the 32 warps}}
  pipe.kernel workers(%i) {
    pipe.role "main" warps 33 {}
  }
  return
}

// -----

func.func @no_warps(%i: index) {
  pipe.kernel workers(%i) {
    // expected-error @+1 {{whose value is positive}}
    pipe.role "main" warps 0 {}
  }
  return
}

// -----

func.func @registers(%i: index) {
  pipe.kernel workers(%i) {
    // expected-error @+1 {{needs a multiple of 8 registers from 24 to 256, not 44}}
    pipe.role "main" warps 4 registers 44 {}
  }
  return
}

// -----

func.func @registers_of_one_warp(%i: index) {
  pipe.kernel workers(%i) {
    // expected-error @+1 {{only if its warps are a multiple of 4}}
    pipe.role "main" warps 1 registers 40 {}
  }
  return
}

// -----

func.func @stray_role() {
  // expected-error @+1 {{expects parent op 'pipe.kernel'}}
  pipe.role "main" warps 4 {}
  return
}

// -----

func.func @stray_item_number() {
  // expected-error @+1 {{expects parent op 'pipe.work'}}
  %0 = pipe.item_number
  return
}

// -----

func.func @coordinates(%i: index) {
  // expected-error @+1 {{needs one index coordinate for each of its 1 extents}}
  pipe.work (%p, %q) in (%i) {}
  return
}

// -----

func.func @cluster_axis() {
  // expected-error @+1 {{whose maximum value is 1}}
  %0 = pipe.cluster_id 2
  return
}

// -----

func.func @not_a_ring(%i: index) {
  // expected-error @+1 {{expected a !pipe.ring type}}
  %0 = pipe.wait %i : index
  return
}

// -----

func.func @acquired_buffers(%ring: !pipe.ring<2, memref<8x8xf16, #pipe.shared<16>>>) {
  // expected-error @+1 {{must give the buffers of its ring}}
  "pipe.acquire"(%ring) : (!pipe.ring<2, memref<8x8xf16, #pipe.shared<16>>>) -> ()
  return
}

// -----

func.func @awaited_buffers(%ring: !pipe.ring<2, memref<8x8xf16, #pipe.shared<16>>>) {
  // expected-error @+1 {{must give the buffers of its ring}}
  "pipe.wait"(%ring) : (!pipe.ring<2, memref<8x8xf16, #pipe.shared<16>>>) -> ()
  return
}

// -----

func.func @tma_gather(%a: memref<?x?xf16>, %i: index, %j: index, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{can gather only by async}}
  pipe.copy_async tma %a[] indices(%i, %j : index, index) to %buffer : memref<?x?xf16>, memref<8x8xf16, #pipe.shared<16>>
  return
}

// -----

func.func @multicast(%a: memref<?x?xf16>, %i: index, %j: index, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{can multicast only by tma}}
  pipe.copy_async async %a[%i, %j] to %buffer {multicast = 0} : memref<?x?xf16>, memref<8x8xf16, #pipe.shared<16>>
  return
}

// -----

func.func @copy_offsets(%a: memref<?x?xf16>, %i: index, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{needs 2 offsets, not 1}}
  pipe.copy_async tma %a[%i] to %buffer : memref<?x?xf16>, memref<8x8xf16, #pipe.shared<16>>
  return
}

// -----

func.func @store_element(%c: memref<?x?xf32>, %i: index, %j: index, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{cannot change the element type}}
  pipe.store_async %buffer to %c[%i, %j] : memref<8x8xf16, #pipe.shared<16>>, memref<?x?xf32>
  return
}

// -----

func.func @write(%lhs: tensor<8x4xf16>, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{needs the same elements}}
  pipe.write %lhs to %buffer : tensor<8x4xf16>, memref<8x8xf16, #pipe.shared<16>>
  return
}

// -----

func.func @read(%buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{needs the same elements}}
  %0 = pipe.read %buffer : memref<8x8xf16, #pipe.shared<16>> -> tensor<8x8xf32>
  return
}

// -----

func.func @slice_rank(%acc: tensor<8x8xf32>) {
  // expected-error @+1 {{must keep the rank}}
  %0 = pipe.slice %acc at [0] : tensor<8x8xf32> -> tensor<8x4xf32>
  return
}

// -----

func.func @slice_outside(%acc: tensor<8x8xf32>) {
  // expected-error @+1 {{reaches outside}}
  %0 = pipe.slice %acc at [0, 6] : tensor<8x8xf32> -> tensor<8x4xf32>
  return
}

// -----

func.func @mma_transposes_registers(%acc: tensor<8x8xf32>, %half: tensor<8x8xf16>, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{can transpose only a buffer}}
  %0 = pipe.mma %half transposed, %buffer, %acc
      : tensor<8x8xf16>, memref<8x8xf16, #pipe.shared<16>>, tensor<8x8xf32> -> !pipe.token<tensor<8x8xf32>>
  return
}

// -----

func.func @mma_token(%row: tensor<8xf32>, %half: tensor<8x8xf16>, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{must give a token for the type of its accumulator}}
  %0 = pipe.mma %half, %buffer, %row
      : tensor<8x8xf16>, memref<8x8xf16, #pipe.shared<16>>, tensor<8xf32> -> !pipe.token<tensor<8x8xf32>>
  return
}

// -----

func.func @mma_shapes(%acc: tensor<8x8xf32>, %lhs: tensor<8x4xf16>, %buffer: memref<8x8xf16, #pipe.shared<16>>) {
  // expected-error @+1 {{cannot add 8x4 times 8x8 to 8x8}}
  %0 = pipe.mma %lhs, %buffer, %acc
      : tensor<8x4xf16>, memref<8x8xf16, #pipe.shared<16>>, tensor<8x8xf32> -> !pipe.token<tensor<8x8xf32>>
  return
}

// -----

func.func @a_part_past_the_end(%buffer: memref<8x64xf16, #pipe.shared<128>>) {
  // expected-error @+1 {{to be shared memory that has this part}}
  %row = pipe.read %buffer {part = 8} : memref<8x64xf16, #pipe.shared<128>> -> tensor<64xf16>
  return
}
