// RUN: mlsysc-opt %s --split-input-file --verify-diagnostics --target=sm_90a --allocate-tensor-memory

!ring = !pipe.ring<1, memref<128x32xf32, #pipe.tensor>>
func.func @on_hopper(%n: index) {
  pipe.kernel workers(%n) {
    // expected-error @+1 {{sm_90a has no tensor memory}}
    %ring = pipe.ring "sums" : !ring
    pipe.role "main" warps 4 {
      %empty = pipe.acquire %ring : !ring
      pipe.commit %ring : !ring
      %full = pipe.wait %ring : !ring
      pipe.release %ring : !ring
    }
  }
  return
}

// -----

// expected-error @+1 {{blocks of 128 rows}}
!ring = !pipe.ring<1, memref<64x32xf32, #pipe.tensor>>

// -----

func.func @past_the_last_column(%sums: memref<128x64xf32, #pipe.tensor>) {
  // expected-error @+1 {{to be whole columns of}}
  %part = pipe.read %sums {column = 48} : memref<128x64xf32, #pipe.tensor> -> tensor<128x32xf32>
  return
}

// -----

func.func @transposed(%sums: memref<128x128xf32, #pipe.tensor>, %a: memref<128x128xf16, #pipe.tensor>,
                      %b: memref<128x128xf16, #pipe.shared<128>>, %later: i1) {
  // expected-error @+1 {{cannot transpose tensor memory}}
  pipe.mma_into %sums accumulate %later, %a transposed, %b
      : memref<128x128xf32, #pipe.tensor>, memref<128x128xf16, #pipe.tensor>, memref<128x128xf16, #pipe.shared<128>>
  return
}

// -----

func.func @short_answer(%answer: memref<2xi32, #pipe.shared<0>>) {
  // expected-error @+1 {{needs a buffer of four i32}}
  pipe.steal to %answer : memref<2xi32, #pipe.shared<0>>
  return
}

// -----

func.func @too_few_scales(%x: tensor<128x256xf8E4M3FN>, %scales: tensor<1x1x32x16xi8>) {
  // expected-error @+1 {{needs scales of the shape 1x2x32x16}}
  %y = tile.dequantize %x, %scales : tensor<128x256xf8E4M3FN>, tensor<1x1x32x16xi8> -> tensor<128x256xbf16>
  return
}
