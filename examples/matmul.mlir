// C = A B^T for any M, N and K: bf16 operands, summed in f32 and rounded to bf16.
#a = affine_map<(m, n, k) -> (m, k)>
#b = affine_map<(m, n, k) -> (n, k)>
#c = affine_map<(m, n, k) -> (m, n)>

func.func @matmul(%a: tensor<?x?xbf16>, %b: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xbf16>
  %n = tensor.dim %b, %c0 : tensor<?x?xbf16>
  %zeros = tensor.splat %zero[%m, %n] : tensor<?x?xf32>
  %sum = linalg.matmul indexing_maps = [#a, #b, #c]
      ins(%a, %b : tensor<?x?xbf16>, tensor<?x?xbf16>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %c = arith.truncf %sum : tensor<?x?xf32> to tensor<?x?xbf16>
  return %c : tensor<?x?xbf16>
}
