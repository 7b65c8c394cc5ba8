// silu(A B^T), where silu(x) = x / (1 + exp(-x)).
#a = affine_map<(m, n, k) -> (m, k)>
#b = affine_map<(m, n, k) -> (n, k)>
#c = affine_map<(m, n, k) -> (m, n)>

func.func @linear_silu(%a: tensor<?x?xbf16>, %b: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xbf16>
  %n = tensor.dim %b, %c0 : tensor<?x?xbf16>
  %zeros = tensor.splat %zero[%m, %n] : tensor<?x?xf32>
  %ones = tensor.splat %one[%m, %n] : tensor<?x?xf32>
  %x = linalg.matmul indexing_maps = [#a, #b, #c]
      ins(%a, %b : tensor<?x?xbf16>, tensor<?x?xbf16>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %minus_x = arith.negf %x : tensor<?x?xf32>
  %exp = math.exp %minus_x : tensor<?x?xf32>
  %denominator = arith.addf %ones, %exp : tensor<?x?xf32>
  %silu = arith.divf %x, %denominator : tensor<?x?xf32>
  %c = arith.truncf %silu : tensor<?x?xf32> to tensor<?x?xbf16>
  return %c : tensor<?x?xbf16>
}
