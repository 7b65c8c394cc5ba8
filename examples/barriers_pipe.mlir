// The sum of eight 64x64 tiles. One warp copies them by TMA through a ring of two slots, and four warps add them.
!tile = tensor<64x64xf32>
!buffer = memref<64x64xf32, #pipe.shared<128>>
!ring = !pipe.ring<2, !buffer>

module attributes {mlsysc.target = "sm_90a", mlsysc.version = 1} {
  func.func @sum_tiles(%x: memref<8x64x64xf32>) -> memref<64x64xf32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c8 = arith.constant 8 : index
    %out = memref.alloc() : memref<64x64xf32>
    pipe.kernel workers(%c1) {
      %ring = pipe.ring "tiles" : !ring
      pipe.role "consumer" warps 4 {
        %zero = arith.constant dense<0.0> : !tile
        %sum = scf.for %i = %c0 to %c8 step %c1 iter_args(%acc = %zero) -> !tile {
          %full = pipe.wait %ring : !ring
          %tile = pipe.read %full : !buffer -> !tile
          pipe.release %ring : !ring
          %next = arith.addf %acc, %tile : !tile
          scf.yield %next : !tile
        }
        tile.store %sum, %out[%c0, %c0] : !tile, memref<64x64xf32>
      }
      pipe.role "producer" warps 1 {
        scf.for %i = %c0 to %c8 step %c1 {
          %empty = pipe.acquire %ring : !ring
          pipe.copy_async tma %x[%i, %c0, %c0] to %empty : memref<8x64x64xf32>, !buffer
          pipe.commit %ring : !ring
        }
      }
    }
    return %out : memref<64x64xf32>
  }
}
