#ifndef MLSYSC_TM_TENSOR
#define MLSYSC_TM_TENSOR

include "Types.td"

def TMTensor_Dialect : Dialect {
  let name = "tm_tensor";
  let cppNamespace = "::mlsysc::tm_tensor";
  let summary = "The ops that torch-mlir leaves beside linalg";
  let description = [{
    torch-mlir has a dialect for what linalg cannot say. These ops have its syntax, so that its output
    parses. `tile-linalg` checks their shapes and compiles them.
  }];
}

class TMTensor_Op<string mnemonic, dag attributes>
    : Op<TMTensor_Dialect, mnemonic, [Pure, AttrSizedOperandSegments]> {
  let arguments = !con((ins Variadic<AnyRankedTensor>:$inputs, Variadic<AnyRankedTensor>:$outputs), attributes);
  let results = (outs Variadic<AnyRankedTensor>:$tensors);
  string operandFormat = " `ins` `(` $inputs `:` type($inputs) `)` `outs` `(` $outputs `:` type($outputs) `)` ";
}

def TMTensor_AttentionOp : TMTensor_Op<"attention", (ins OptionalAttr<F64Attr>:$scale)> {
  let summary = "`softmax(scale * Q K^T + mask) V`, where an i1 mask is true for what is visible";
  let assemblyFormat = "attr-dict" # operandFormat # "`->` type($tensors)";
}

def TMTensor_ScanOp : TMTensor_Op<"scan", (ins I64Attr:$dimension, BoolAttr:$inclusive)> {
  let summary = "The running combinations along a dimension, and the last of them";
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`dimension` `(` $dimension `)` `inclusive` `(` $inclusive `)` attr-dict" # operandFormat
                       # "$body `->` type($tensors)";
}

def TMTensor_ScatterOp
    : TMTensor_Op<"scatter", (ins DenseI64ArrayAttr:$dimension_map, DefaultValuedAttr<BoolAttr, "true">:$unique_indices)> {
  let summary = "Combines slices with the parts of a tensor that start at the given indices";
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "attr-dict `unique_indices` `(` $unique_indices `)`" # operandFormat
                       # "$body `->` type($tensors)";
}

def TMTensor_YieldOp : Op<TMTensor_Dialect, "yield", [Pure, Terminator]> {
  let summary = "Ends the body of a scan or a scatter";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
