// C = A B by cp.async and mma.sync, as before Hopper. Only the schedule differs from any other matmul.
module attributes {mlsysc.schedule = "tile=128x128x32,stages=4,copy=async,mma=sync"} {
  func.func @matmul_mma_sync(%a: tensor<256x512xf16>, %b: tensor<512x384xf16>) -> tensor<256x384xf32> {
    %zero = arith.constant 0.0 : f32
    %zeros = tensor.splat %zero : tensor<256x384xf32>
    %c = linalg.matmul ins(%a, %b : tensor<256x512xf16>, tensor<512x384xf16>)
        outs(%zeros : tensor<256x384xf32>) -> tensor<256x384xf32>
    return %c : tensor<256x384xf32>
  }
}
