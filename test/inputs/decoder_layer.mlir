#map = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map2 = affine_map<(d0, d1, d2) -> (d2)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
#map4 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map5 = affine_map<(d0, d1, d2, d3) -> (d2, d3)>
#map6 = affine_map<(d0) -> (d0)>
#map7 = affine_map<(d0, d1) -> (0, d1)>
#map8 = affine_map<(d0, d1) -> (d0, 0)>
#map9 = affine_map<(d0, d1) -> ()>
#map10 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>
#map11 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>
#map12 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map13 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
#map14 = affine_map<(d0, d1, d2) -> (d1, d2)>
module {
  func.func @main(%arg0: tensor<2x48x128xf16>, %arg1: tensor<48x32xf16>, %arg2: tensor<48x32xf16>, %arg3: tensor<128xf16>, %arg4: tensor<128xf16>, %arg5: tensor<128x128xf16>, %arg6: tensor<64x128xf16>, %arg7: tensor<64x128xf16>, %arg8: tensor<128x128xf16>, %arg9: tensor<256x128xf16>, %arg10: tensor<256x128xf16>, %arg11: tensor<128x256xf16>) -> tensor<2x48x128xf16> {
    %c2_i64 = arith.constant 2 : i64
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %true = arith.constant true
    %cst_1 = arith.constant 1.000000e+00 : f32
    %cst_2 = arith.constant dense<0.000000e+00> : tensor<2x4x48x48xf32>
    %cst_3 = arith.constant dense<0.000000e+00> : tensor<f32>
    %cst_4 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_5 = arith.constant dense<true> : tensor<48x48xi1>
    %cst_6 = arith.constant 0xFFF0000000000000 : f64
    %cst_7 = arith.constant 0.42044820762685725 : f64
    %cst_8 = arith.constant 1.000000e-05 : f64
    %cst_9 = arith.constant 1.280000e+02 : f32
    %0 = tensor.empty() : tensor<2x48x128xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x48x128xf16>) outs(%0 : tensor<2x48x128xf32>) {
    ^bb0(%in: f16, %out: f32):
      %120 = arith.extf %in : f16 to f32
      linalg.yield %120 : f32
    } -> tensor<2x48x128xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1 : tensor<2x48x128xf32>) outs(%0 : tensor<2x48x128xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %120 : f32
    } -> tensor<2x48x128xf32>
    %3 = tensor.empty() : tensor<2x48x1xf32>
    %4 = linalg.fill ins(%cst : f32) outs(%3 : tensor<2x48x1xf32>) -> tensor<2x48x1xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%2 : tensor<2x48x128xf32>) outs(%4 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.addf %in, %out : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x1xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%5 : tensor<2x48x1xf32>) outs(%3 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.divf %in, %cst_9 : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x1xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%6 : tensor<2x48x1xf32>) outs(%3 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.truncf %cst_8 : f64 to f32
      %121 = arith.addf %in, %120 : f32
      linalg.yield %121 : f32
    } -> tensor<2x48x1xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%7 : tensor<2x48x1xf32>) outs(%3 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = math.rsqrt %in : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x1xf32>
    %9 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1, %8 : tensor<2x48x128xf32>, tensor<2x48x1xf32>) outs(%0 : tensor<2x48x128xf32>) {
    ^bb0(%in: f32, %in_43: f32, %out: f32):
      %120 = arith.mulf %in, %in_43 : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x128xf32>
    %10 = tensor.empty() : tensor<2x48x128xf16>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%9 : tensor<2x48x128xf32>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    %12 = linalg.generic {indexing_maps = [#map2, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg3, %11 : tensor<128xf16>, tensor<2x48x128xf16>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    %13 = tensor.empty() : tensor<128x128xf16>
    %transposed = linalg.transpose ins(%arg5 : tensor<128x128xf16>) outs(%13 : tensor<128x128xf16>) permutation = [1, 0] 
    %collapsed = tensor.collapse_shape %12 [[0, 1], [2]] : tensor<2x48x128xf16> into tensor<96x128xf16>
    %14 = tensor.empty() : tensor<96x128xf32>
    %15 = linalg.fill ins(%cst : f32) outs(%14 : tensor<96x128xf32>) -> tensor<96x128xf32>
    %16 = linalg.matmul ins(%collapsed, %transposed : tensor<96x128xf16>, tensor<128x128xf16>) outs(%15 : tensor<96x128xf32>) -> tensor<96x128xf32>
    %17 = tensor.empty() : tensor<96x128xf16>
    %18 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%16 : tensor<96x128xf32>) outs(%17 : tensor<96x128xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<96x128xf16>
    %expanded = tensor.expand_shape %18 [[0, 1], [2, 3]] output_shape [2, 48, 4, 32] : tensor<96x128xf16> into tensor<2x48x4x32xf16>
    %19 = tensor.empty() : tensor<2x4x48x32xf16>
    %transposed_10 = linalg.transpose ins(%expanded : tensor<2x48x4x32xf16>) outs(%19 : tensor<2x4x48x32xf16>) permutation = [0, 2, 1, 3] 
    %20 = tensor.empty() : tensor<128x64xf16>
    %transposed_11 = linalg.transpose ins(%arg6 : tensor<64x128xf16>) outs(%20 : tensor<128x64xf16>) permutation = [1, 0] 
    %21 = tensor.empty() : tensor<96x64xf32>
    %22 = linalg.fill ins(%cst : f32) outs(%21 : tensor<96x64xf32>) -> tensor<96x64xf32>
    %23 = linalg.matmul ins(%collapsed, %transposed_11 : tensor<96x128xf16>, tensor<128x64xf16>) outs(%22 : tensor<96x64xf32>) -> tensor<96x64xf32>
    %24 = tensor.empty() : tensor<96x64xf16>
    %25 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%23 : tensor<96x64xf32>) outs(%24 : tensor<96x64xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<96x64xf16>
    %expanded_12 = tensor.expand_shape %25 [[0, 1], [2, 3]] output_shape [2, 48, 2, 32] : tensor<96x64xf16> into tensor<2x48x2x32xf16>
    %26 = tensor.empty() : tensor<2x2x48x32xf16>
    %transposed_13 = linalg.transpose ins(%expanded_12 : tensor<2x48x2x32xf16>) outs(%26 : tensor<2x2x48x32xf16>) permutation = [0, 2, 1, 3] 
    %transposed_14 = linalg.transpose ins(%arg7 : tensor<64x128xf16>) outs(%20 : tensor<128x64xf16>) permutation = [1, 0] 
    %27 = linalg.matmul ins(%collapsed, %transposed_14 : tensor<96x128xf16>, tensor<128x64xf16>) outs(%22 : tensor<96x64xf32>) -> tensor<96x64xf32>
    %28 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%27 : tensor<96x64xf32>) outs(%24 : tensor<96x64xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<96x64xf16>
    %expanded_15 = tensor.expand_shape %28 [[0, 1], [2, 3]] output_shape [2, 48, 2, 32] : tensor<96x64xf16> into tensor<2x48x2x32xf16>
    %transposed_16 = linalg.transpose ins(%expanded_15 : tensor<2x48x2x32xf16>) outs(%26 : tensor<2x2x48x32xf16>) permutation = [0, 2, 1, 3] 
    %29 = linalg.generic {indexing_maps = [#map4, #map5, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_10, %arg1 : tensor<2x4x48x32xf16>, tensor<48x32xf16>) outs(%19 : tensor<2x4x48x32xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x4x48x32xf16>
    %extracted_slice = tensor.extract_slice %transposed_10[0, 0, 0, 0] [2, 4, 48, 16] [1, 1, 1, 1] : tensor<2x4x48x32xf16> to tensor<2x4x48x16xf16>
    %extracted_slice_17 = tensor.extract_slice %transposed_10[0, 0, 0, 16] [2, 4, 48, 16] [1, 1, 1, 1] : tensor<2x4x48x32xf16> to tensor<2x4x48x16xf16>
    %30 = tensor.empty() : tensor<2x4x48x16xf16>
    %31 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_17 : tensor<2x4x48x16xf16>) outs(%30 : tensor<2x4x48x16xf16>) {
    ^bb0(%in: f16, %out: f16):
      %120 = arith.negf %in : f16
      linalg.yield %120 : f16
    } -> tensor<2x4x48x16xf16>
    %concat = tensor.concat dim(3) %31, %extracted_slice : (tensor<2x4x48x16xf16>, tensor<2x4x48x16xf16>) -> tensor<2x4x48x32xf16>
    %32 = linalg.generic {indexing_maps = [#map4, #map5, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat, %arg2 : tensor<2x4x48x32xf16>, tensor<48x32xf16>) outs(%19 : tensor<2x4x48x32xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x4x48x32xf16>
    %33 = linalg.generic {indexing_maps = [#map4, #map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%29, %32 : tensor<2x4x48x32xf16>, tensor<2x4x48x32xf16>) outs(%19 : tensor<2x4x48x32xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.addf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x4x48x32xf16>
    %34 = linalg.generic {indexing_maps = [#map4, #map5, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_13, %arg1 : tensor<2x2x48x32xf16>, tensor<48x32xf16>) outs(%26 : tensor<2x2x48x32xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x2x48x32xf16>
    %extracted_slice_18 = tensor.extract_slice %transposed_13[0, 0, 0, 0] [2, 2, 48, 16] [1, 1, 1, 1] : tensor<2x2x48x32xf16> to tensor<2x2x48x16xf16>
    %extracted_slice_19 = tensor.extract_slice %transposed_13[0, 0, 0, 16] [2, 2, 48, 16] [1, 1, 1, 1] : tensor<2x2x48x32xf16> to tensor<2x2x48x16xf16>
    %35 = tensor.empty() : tensor<2x2x48x16xf16>
    %36 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_19 : tensor<2x2x48x16xf16>) outs(%35 : tensor<2x2x48x16xf16>) {
    ^bb0(%in: f16, %out: f16):
      %120 = arith.negf %in : f16
      linalg.yield %120 : f16
    } -> tensor<2x2x48x16xf16>
    %concat_20 = tensor.concat dim(3) %36, %extracted_slice_18 : (tensor<2x2x48x16xf16>, tensor<2x2x48x16xf16>) -> tensor<2x2x48x32xf16>
    %37 = linalg.generic {indexing_maps = [#map4, #map5, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat_20, %arg2 : tensor<2x2x48x32xf16>, tensor<48x32xf16>) outs(%26 : tensor<2x2x48x32xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x2x48x32xf16>
    %38 = linalg.generic {indexing_maps = [#map4, #map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%34, %37 : tensor<2x2x48x32xf16>, tensor<2x2x48x32xf16>) outs(%26 : tensor<2x2x48x32xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.addf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x2x48x32xf16>
    %39 = tensor.empty() : tensor<2x4x48x32xf32>
    %40 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%33 : tensor<2x4x48x32xf16>) outs(%39 : tensor<2x4x48x32xf32>) {
    ^bb0(%in: f16, %out: f32):
      %120 = arith.extf %in : f16 to f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x32xf32>
    %41 = tensor.empty() : tensor<2x2x48x32xf32>
    %42 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%38 : tensor<2x2x48x32xf16>) outs(%41 : tensor<2x2x48x32xf32>) {
    ^bb0(%in: f16, %out: f32):
      %120 = arith.extf %in : f16 to f32
      linalg.yield %120 : f32
    } -> tensor<2x2x48x32xf32>
    %43 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_16 : tensor<2x2x48x32xf16>) outs(%41 : tensor<2x2x48x32xf32>) {
    ^bb0(%in: f16, %out: f32):
      %120 = arith.extf %in : f16 to f32
      linalg.yield %120 : f32
    } -> tensor<2x2x48x32xf32>
    %44 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%40 : tensor<2x4x48x32xf32>) outs(%39 : tensor<2x4x48x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.truncf %cst_7 : f64 to f32
      %121 = arith.mulf %in, %120 : f32
      linalg.yield %121 : f32
    } -> tensor<2x4x48x32xf32>
    %45 = tensor.empty() : tensor<48xi64>
    %46 = linalg.generic {indexing_maps = [#map6], iterator_types = ["parallel"]} outs(%45 : tensor<48xi64>) {
    ^bb0(%out: i64):
      %120 = linalg.index 0 : index
      %121 = arith.index_cast %120 : index to i64
      linalg.yield %121 : i64
    } -> tensor<48xi64>
    %expanded_21 = tensor.expand_shape %46 [[0, 1]] output_shape [1, 48] : tensor<48xi64> into tensor<1x48xi64>
    %expanded_22 = tensor.expand_shape %46 [[0, 1]] output_shape [48, 1] : tensor<48xi64> into tensor<48x1xi64>
    %47 = tensor.empty() : tensor<48x48xi64>
    %48 = linalg.generic {indexing_maps = [#map7, #map8, #map3], iterator_types = ["parallel", "parallel"]} ins(%expanded_21, %expanded_22 : tensor<1x48xi64>, tensor<48x1xi64>) outs(%47 : tensor<48x48xi64>) {
    ^bb0(%in: i64, %in_43: i64, %out: i64):
      %120 = arith.subi %in, %in_43 : i64
      linalg.yield %120 : i64
    } -> tensor<48x48xi64>
    %49 = tensor.empty() : tensor<48x48xi1>
    %50 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%48 : tensor<48x48xi64>) outs(%49 : tensor<48x48xi1>) {
    ^bb0(%in: i64, %out: i1):
      %120 = arith.cmpi sle, %in, %c0_i64 : i64
      linalg.yield %120 : i1
    } -> tensor<48x48xi1>
    %51 = linalg.generic {indexing_maps = [#map3, #map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%50, %cst_5 : tensor<48x48xi1>, tensor<48x48xi1>) outs(%49 : tensor<48x48xi1>) {
    ^bb0(%in: i1, %in_43: i1, %out: i1):
      %120 = arith.andi %in, %in_43 : i1
      linalg.yield %120 : i1
    } -> tensor<48x48xi1>
    %52 = tensor.empty() : tensor<48x48xf32>
    %53 = linalg.generic {indexing_maps = [#map3, #map9, #map9, #map3], iterator_types = ["parallel", "parallel"]} ins(%51, %cst_3, %cst_4 : tensor<48x48xi1>, tensor<f32>, tensor<f32>) outs(%52 : tensor<48x48xf32>) {
    ^bb0(%in: i1, %in_43: f32, %in_44: f32, %out: f32):
      %120 = arith.select %in, %in_43, %in_44 : f32
      linalg.yield %120 : f32
    } -> tensor<48x48xf32>
    %54 = tensor.empty() : tensor<2x2x2x48x32xf32>
    %55 = linalg.generic {indexing_maps = [#map10, #map11], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%42 : tensor<2x2x48x32xf32>) outs(%54 : tensor<2x2x2x48x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x2x48x32xf32>
    %collapsed_23 = tensor.collapse_shape %55 [[0], [1, 2], [3], [4]] : tensor<2x2x2x48x32xf32> into tensor<2x4x48x32xf32>
    %56 = linalg.generic {indexing_maps = [#map10, #map11], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%43 : tensor<2x2x48x32xf32>) outs(%54 : tensor<2x2x2x48x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x2x48x32xf32>
    %57 = tensor.empty() : tensor<2x4x32x48xf32>
    %transposed_24 = linalg.transpose ins(%collapsed_23 : tensor<2x4x48x32xf32>) outs(%57 : tensor<2x4x32x48xf32>) permutation = [0, 1, 3, 2] 
    %58 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_24 : tensor<2x4x32x48xf32>) outs(%57 : tensor<2x4x32x48xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.truncf %cst_7 : f64 to f32
      %121 = arith.mulf %in, %120 : f32
      linalg.yield %121 : f32
    } -> tensor<2x4x32x48xf32>
    %collapsed_25 = tensor.collapse_shape %44 [[0, 1], [2], [3]] : tensor<2x4x48x32xf32> into tensor<8x48x32xf32>
    %collapsed_26 = tensor.collapse_shape %58 [[0, 1], [2], [3]] : tensor<2x4x32x48xf32> into tensor<8x32x48xf32>
    %59 = tensor.empty() : tensor<8x48x48xf32>
    %60 = linalg.fill ins(%cst : f32) outs(%59 : tensor<8x48x48xf32>) -> tensor<8x48x48xf32>
    %61 = linalg.batch_matmul ins(%collapsed_25, %collapsed_26 : tensor<8x48x32xf32>, tensor<8x32x48xf32>) outs(%60 : tensor<8x48x48xf32>) -> tensor<8x48x48xf32>
    %expanded_27 = tensor.expand_shape %61 [[0, 1], [2], [3]] output_shape [2, 4, 48, 48] : tensor<8x48x48xf32> into tensor<2x4x48x48xf32>
    %62 = tensor.empty() : tensor<2x4x48x48xf32>
    %63 = linalg.generic {indexing_maps = [#map4, #map5, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_27, %53 : tensor<2x4x48x48xf32>, tensor<48x48xf32>) outs(%62 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %in_43: f32, %out: f32):
      %120 = arith.addf %in, %in_43 : f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x48xf32>
    %64 = tensor.empty() : tensor<2x4x48xi64>
    %65 = linalg.fill ins(%c0_i64 : i64) outs(%64 : tensor<2x4x48xi64>) -> tensor<2x4x48xi64>
    %66 = tensor.empty() : tensor<2x4x48xf32>
    %67 = linalg.fill ins(%cst_0 : f32) outs(%66 : tensor<2x4x48xf32>) -> tensor<2x4x48xf32>
    %68:2 = linalg.generic {indexing_maps = [#map4, #map12, #map12], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%63 : tensor<2x4x48x48xf32>) outs(%67, %65 : tensor<2x4x48xf32>, tensor<2x4x48xi64>) {
    ^bb0(%in: f32, %out: f32, %out_43: i64):
      %120 = linalg.index 3 : index
      %121 = arith.index_cast %120 : index to i64
      %122 = arith.maximumf %in, %out : f32
      %123 = arith.cmpf ogt, %in, %out : f32
      %124 = arith.select %123, %121, %out_43 : i64
      linalg.yield %122, %124 : f32, i64
    } -> (tensor<2x4x48xf32>, tensor<2x4x48xi64>)
    %expanded_28 = tensor.expand_shape %68#0 [[0], [1], [2, 3]] output_shape [2, 4, 48, 1] : tensor<2x4x48xf32> into tensor<2x4x48x1xf32>
    %69 = linalg.generic {indexing_maps = [#map4, #map13, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%63, %expanded_28 : tensor<2x4x48x48xf32>, tensor<2x4x48x1xf32>) outs(%62 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %in_43: f32, %out: f32):
      %120 = arith.subf %in, %in_43 : f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x48xf32>
    %70 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%69 : tensor<2x4x48x48xf32>) outs(%62 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = math.exp %in : f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x48xf32>
    %71 = tensor.empty() : tensor<2x4x48x1xf32>
    %72 = linalg.fill ins(%cst : f32) outs(%71 : tensor<2x4x48x1xf32>) -> tensor<2x4x48x1xf32>
    %73 = linalg.generic {indexing_maps = [#map4, #map13], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%70 : tensor<2x4x48x48xf32>) outs(%72 : tensor<2x4x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.addf %in, %out : f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x1xf32>
    %74 = linalg.generic {indexing_maps = [#map4, #map13, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%70, %73 : tensor<2x4x48x48xf32>, tensor<2x4x48x1xf32>) outs(%62 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %in_43: f32, %out: f32):
      %120 = arith.divf %in, %in_43 : f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x48xf32>
    %75 = tensor.empty() : tensor<2x4x48x48xi1>
    %76 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%63 : tensor<2x4x48x48xf32>) outs(%75 : tensor<2x4x48x48xi1>) {
    ^bb0(%in: f32, %out: i1):
      %120 = arith.extf %in : f32 to f64
      %121 = arith.cmpf oeq, %120, %cst_6 : f64
      linalg.yield %121 : i1
    } -> tensor<2x4x48x48xi1>
    %77 = tensor.empty() : tensor<2x4x48x1xi1>
    %78 = linalg.fill ins(%true : i1) outs(%77 : tensor<2x4x48x1xi1>) -> tensor<2x4x48x1xi1>
    %79 = linalg.generic {indexing_maps = [#map4, #map13], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%76 : tensor<2x4x48x48xi1>) outs(%78 : tensor<2x4x48x1xi1>) {
    ^bb0(%in: i1, %out: i1):
      %120 = arith.andi %in, %out : i1
      linalg.yield %120 : i1
    } -> tensor<2x4x48x1xi1>
    %80 = linalg.generic {indexing_maps = [#map13, #map4, #map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%79, %cst_2, %74 : tensor<2x4x48x1xi1>, tensor<2x4x48x48xf32>, tensor<2x4x48x48xf32>) outs(%62 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: i1, %in_43: f32, %in_44: f32, %out: f32):
      %120 = arith.select %in, %in_43, %in_44 : f32
      linalg.yield %120 : f32
    } -> tensor<2x4x48x48xf32>
    %collapsed_29 = tensor.collapse_shape %80 [[0, 1], [2], [3]] : tensor<2x4x48x48xf32> into tensor<8x48x48xf32>
    %collapsed_30 = tensor.collapse_shape %56 [[0, 1, 2], [3], [4]] : tensor<2x2x2x48x32xf32> into tensor<8x48x32xf32>
    %81 = tensor.empty() : tensor<8x48x32xf32>
    %82 = linalg.fill ins(%cst : f32) outs(%81 : tensor<8x48x32xf32>) -> tensor<8x48x32xf32>
    %83 = linalg.batch_matmul ins(%collapsed_29, %collapsed_30 : tensor<8x48x48xf32>, tensor<8x48x32xf32>) outs(%82 : tensor<8x48x32xf32>) -> tensor<8x48x32xf32>
    %expanded_31 = tensor.expand_shape %83 [[0, 1], [2], [3]] output_shape [2, 4, 48, 32] : tensor<8x48x32xf32> into tensor<2x4x48x32xf32>
    %84 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_31 : tensor<2x4x48x32xf32>) outs(%19 : tensor<2x4x48x32xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<2x4x48x32xf16>
    %85 = tensor.empty() : tensor<2x48x4x32xf16>
    %transposed_32 = linalg.transpose ins(%84 : tensor<2x4x48x32xf16>) outs(%85 : tensor<2x48x4x32xf16>) permutation = [0, 2, 1, 3] 
    %collapsed_33 = tensor.collapse_shape %transposed_32 [[0], [1], [2, 3]] : tensor<2x48x4x32xf16> into tensor<2x48x128xf16>
    %transposed_34 = linalg.transpose ins(%arg8 : tensor<128x128xf16>) outs(%13 : tensor<128x128xf16>) permutation = [1, 0] 
    %86 = tensor.empty() : tensor<2x128x128xf16>
    %87 = linalg.generic {indexing_maps = [#map14, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%transposed_34 : tensor<128x128xf16>) outs(%86 : tensor<2x128x128xf16>) {
    ^bb0(%in: f16, %out: f16):
      linalg.yield %in : f16
    } -> tensor<2x128x128xf16>
    %88 = linalg.fill ins(%cst : f32) outs(%0 : tensor<2x48x128xf32>) -> tensor<2x48x128xf32>
    %89 = linalg.batch_matmul ins(%collapsed_33, %87 : tensor<2x48x128xf16>, tensor<2x128x128xf16>) outs(%88 : tensor<2x48x128xf32>) -> tensor<2x48x128xf32>
    %90 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%89 : tensor<2x48x128xf32>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    %91 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %90 : tensor<2x48x128xf16>, tensor<2x48x128xf16>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.addf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    %92 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%91 : tensor<2x48x128xf16>) outs(%0 : tensor<2x48x128xf32>) {
    ^bb0(%in: f16, %out: f32):
      %120 = arith.extf %in : f16 to f32
      linalg.yield %120 : f32
    } -> tensor<2x48x128xf32>
    %93 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%92 : tensor<2x48x128xf32>) outs(%0 : tensor<2x48x128xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %120 : f32
    } -> tensor<2x48x128xf32>
    %94 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%93 : tensor<2x48x128xf32>) outs(%4 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.addf %in, %out : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x1xf32>
    %95 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%94 : tensor<2x48x1xf32>) outs(%3 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.divf %in, %cst_9 : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x1xf32>
    %96 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%95 : tensor<2x48x1xf32>) outs(%3 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.truncf %cst_8 : f64 to f32
      %121 = arith.addf %in, %120 : f32
      linalg.yield %121 : f32
    } -> tensor<2x48x1xf32>
    %97 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%96 : tensor<2x48x1xf32>) outs(%3 : tensor<2x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = math.rsqrt %in : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x1xf32>
    %98 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%92, %97 : tensor<2x48x128xf32>, tensor<2x48x1xf32>) outs(%0 : tensor<2x48x128xf32>) {
    ^bb0(%in: f32, %in_43: f32, %out: f32):
      %120 = arith.mulf %in, %in_43 : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x128xf32>
    %99 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%98 : tensor<2x48x128xf32>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    %100 = linalg.generic {indexing_maps = [#map2, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg4, %99 : tensor<128xf16>, tensor<2x48x128xf16>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    %101 = tensor.empty() : tensor<128x256xf16>
    %transposed_35 = linalg.transpose ins(%arg9 : tensor<256x128xf16>) outs(%101 : tensor<128x256xf16>) permutation = [1, 0] 
    %collapsed_36 = tensor.collapse_shape %100 [[0, 1], [2]] : tensor<2x48x128xf16> into tensor<96x128xf16>
    %102 = tensor.empty() : tensor<96x256xf32>
    %103 = linalg.fill ins(%cst : f32) outs(%102 : tensor<96x256xf32>) -> tensor<96x256xf32>
    %104 = linalg.matmul ins(%collapsed_36, %transposed_35 : tensor<96x128xf16>, tensor<128x256xf16>) outs(%103 : tensor<96x256xf32>) -> tensor<96x256xf32>
    %105 = tensor.empty() : tensor<96x256xf16>
    %106 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%104 : tensor<96x256xf32>) outs(%105 : tensor<96x256xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<96x256xf16>
    %expanded_37 = tensor.expand_shape %106 [[0, 1], [2]] output_shape [2, 48, 256] : tensor<96x256xf16> into tensor<2x48x256xf16>
    %107 = tensor.empty() : tensor<2x48x256xf32>
    %108 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_37 : tensor<2x48x256xf16>) outs(%107 : tensor<2x48x256xf32>) {
    ^bb0(%in: f16, %out: f32):
      %120 = arith.extf %in : f16 to f32
      linalg.yield %120 : f32
    } -> tensor<2x48x256xf32>
    %109 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%108 : tensor<2x48x256xf32>) outs(%107 : tensor<2x48x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %120 = arith.negf %in : f32
      %121 = math.exp %120 : f32
      %122 = arith.addf %121, %cst_1 : f32
      %123 = arith.divf %cst_1, %122 : f32
      linalg.yield %123 : f32
    } -> tensor<2x48x256xf32>
    %110 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%108, %109 : tensor<2x48x256xf32>, tensor<2x48x256xf32>) outs(%107 : tensor<2x48x256xf32>) {
    ^bb0(%in: f32, %in_43: f32, %out: f32):
      %120 = arith.mulf %in, %in_43 : f32
      linalg.yield %120 : f32
    } -> tensor<2x48x256xf32>
    %111 = tensor.empty() : tensor<2x48x256xf16>
    %112 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%110 : tensor<2x48x256xf32>) outs(%111 : tensor<2x48x256xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<2x48x256xf16>
    %transposed_38 = linalg.transpose ins(%arg10 : tensor<256x128xf16>) outs(%101 : tensor<128x256xf16>) permutation = [1, 0] 
    %113 = linalg.matmul ins(%collapsed_36, %transposed_38 : tensor<96x128xf16>, tensor<128x256xf16>) outs(%103 : tensor<96x256xf32>) -> tensor<96x256xf32>
    %114 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%113 : tensor<96x256xf32>) outs(%105 : tensor<96x256xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<96x256xf16>
    %expanded_39 = tensor.expand_shape %114 [[0, 1], [2]] output_shape [2, 48, 256] : tensor<96x256xf16> into tensor<2x48x256xf16>
    %115 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%112, %expanded_39 : tensor<2x48x256xf16>, tensor<2x48x256xf16>) outs(%111 : tensor<2x48x256xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.mulf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x48x256xf16>
    %116 = tensor.empty() : tensor<256x128xf16>
    %transposed_40 = linalg.transpose ins(%arg11 : tensor<128x256xf16>) outs(%116 : tensor<256x128xf16>) permutation = [1, 0] 
    %collapsed_41 = tensor.collapse_shape %115 [[0, 1], [2]] : tensor<2x48x256xf16> into tensor<96x256xf16>
    %117 = linalg.matmul ins(%collapsed_41, %transposed_40 : tensor<96x256xf16>, tensor<256x128xf16>) outs(%15 : tensor<96x128xf32>) -> tensor<96x128xf32>
    %118 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%117 : tensor<96x128xf32>) outs(%17 : tensor<96x128xf16>) {
    ^bb0(%in: f32, %out: f16):
      %120 = arith.truncf %in : f32 to f16
      linalg.yield %120 : f16
    } -> tensor<96x128xf16>
    %expanded_42 = tensor.expand_shape %118 [[0, 1], [2]] output_shape [2, 48, 128] : tensor<96x128xf16> into tensor<2x48x128xf16>
    %119 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%91, %expanded_42 : tensor<2x48x128xf16>, tensor<2x48x128xf16>) outs(%10 : tensor<2x48x128xf16>) {
    ^bb0(%in: f16, %in_43: f16, %out: f16):
      %120 = arith.addf %in, %in_43 : f16
      linalg.yield %120 : f16
    } -> tensor<2x48x128xf16>
    return %119 : tensor<2x48x128xf16>
  }
}
