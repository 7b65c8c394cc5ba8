#ifndef MLSYSC_TILE
#define MLSYSC_TILE

include "Types.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::mlsysc::tile";
  let summary = "Kernels as grids of work items that compute on tile-sized tensors";
  let description = [{
    A program is a `func.func` on memrefs. Its top level runs on the host: it reads sizes
    (`memref.dim`), checks them (`cf.assert`), allocates results and workspace (`memref.alloc`),
    makes views and launches one kernel for each `tile.grid`. Inside a grid, the ops below mix with
    `scf.for`, `scf.while`, `scf.if`, `tensor.splat`, and `arith` and `math` ops on scalars and
    statically shaped tensors. An `index` is 32 bits wide inside a grid.

    Nothing here knows of threads, shared memory, barriers or the target. The syntax is stable.
  }];
  let useDefaultAttributePrinterParser = 1;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def Tile_Axis : I32Enum<"Axis", "an axis that a layout spreads elements over", [
    I32EnumCase<"Register", 0, "reg">, I32EnumCase<"Lane", 1, "lane">,
    I32EnumCase<"Warp", 2, "warp">, I32EnumCase<"Memory", 3, "mem">]> {
  let cppNamespace = "::mlsysc::tile";
}

def Tile_AtomicKind : I32EnumAttr<"AtomicKind", "an atomic operation", [
    I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">, I32EnumAttrCase<"Exchange", 3, "exchange">,
    I32EnumAttrCase<"And", 4, "and">, I32EnumAttrCase<"Or", 5, "or">, I32EnumAttrCase<"Xor", 6, "xor">,
    I32EnumAttrCase<"UMax", 7, "umax">, I32EnumAttrCase<"UMin", 8, "umin">]> {
  let cppNamespace = "::mlsysc::tile";
}

def Tile_DigitAttr : AttrDef<Tile_Dialect, "Digit"> {
  let mnemonic = "digit";
  let summary = "One digit of a layout: `axis(extent, stride)`";
  let parameters = (ins EnumParameter<Tile_Axis>:$axis, "int64_t":$extent, "int64_t":$stride);
  let assemblyFormat = "$axis `` `(` $extent `,` $stride `)`";
  let genVerifyDecl = 1;
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Where each element of a tensor lives (internal)";
  let description = [{
    Flatten an element's index in row-major order and split it into the digits of `shard`, the last
    being the fastest. Each digit adds its value times its stride to its axis. The digits of
    `replica` enumerate further copies. The compiler attaches layouts as tensor encodings.

    ```mlir
    %fragment = arith.constant dense<0.0> : tensor<8x8xf32, #tile.layout<[lane(8, 4), lane(4, 1), reg(2, 1)]>>
    ```
  }];
  let parameters = (ins OptionalArrayRefParameter<"DigitAttr">:$shard,
                        OptionalArrayRefParameter<"DigitAttr">:$replica);
  let assemblyFormat = "`<` `[` (`]`) : ($shard^ `]`)? (`replica` ` ` `[` $replica^ `]`)? `>`";
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

def Tile_Indices : AnyTypeOf<[Index, StaticShapeTensorOf<[I32, Index]>], "index, or tile of i32 or index">;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

def Tile_GridOp : Tile_Op<"grid", [NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "One kernel: runs its body once for each work item";
  let description = [{
    The work items are all the tuples below `extents`. They run in any order, perhaps at once, so
    they may communicate only through `tile.atomic`. Grids run in the order in which they are written.

    ```mlir
    tile.grid (%row, %column) in (%i, %j) {
      %ones = arith.constant dense<1.0> : tensor<1x1xf32>
      tile.store %ones, %c[%row, %column] : tensor<1x1xf32>, memref<?x?xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Index>:$extents);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "custom<WorkItems>($extents, $body) attr-dict";
}

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments]> {
  let summary = "Reads a tile or a scalar from memory";
  let description = [{
    The tile starts at `offsets` and spans the last dimensions of `source`. Elements outside the
    memref, or at or past `bounds`, read as `fill`, which defaults to zero.

    ```mlir
    %tile = tile.load %a[%i, %j] : memref<?x?xf16> -> tensor<128x64xf16>
    %part = tile.load %c[%i, %j] bounds[%j, %j] fill(%x : f32) : memref<?x?xf32> -> tensor<64xf32>
    %one = tile.load %c[%i, %j] : memref<?x?xf32> -> f32
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$source, Variadic<Index>:$offsets,
                       Variadic<Index>:$bounds, Optional<Tile_Scalar>:$fill);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $source `[` $offsets `]` (`bounds` `[` $bounds^ `]`)? (`fill` `(` $fill^ `:` type($fill) `)`)?
    attr-dict `:` type($source) `->` type($result)
  }];
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments]> {
  let summary = "Writes a tile or a scalar to memory";
  let description = [{
    The mirror of `tile.load`. Elements outside the memref, or at or past `bounds`, are dropped.

    ```mlir
    tile.store %acc, %c[%i, %j] : tensor<128x128xf32>, memref<?x?xf32>
    ```
  }];
  let arguments = (ins Tile_Value:$value, Arg<AnyMemRef, "", [MemWrite]>:$dest,
                       Variadic<Index>:$offsets, Variadic<Index>:$bounds);
  let assemblyFormat = [{
    $value `,` $dest `[` $offsets `]` (`bounds` `[` $bounds^ `]`)? attr-dict `:` type($value) `,` type($dest)
  }];
}

def Tile_GatherOp : Tile_Op<"gather", [AttrSizedOperandSegments]> {
  let summary = "Reads each element of a tile from its own place";
  let description = [{
    There is an index for each dimension of `source`: a scalar, or a tile of the result's shape.
    Elements outside the memref read as `fill`, which defaults to zero.

    ```mlir
    %picked = tile.gather %c[%rows, %j] : memref<?x?xf32>[tensor<128xi32>, index] -> tensor<128xf32>
    ```
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$source, Variadic<Tile_Indices>:$indices,
                       Optional<Tile_Scalar>:$fill);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` (`fill` `(` $fill^ `:` type($fill) `)`)? attr-dict
    `:` type($source) `[` (`]`) : (`` type($indices)^ `]`)? `->` type($result)
  }];
}

def Tile_ScatterOp : Tile_Op<"scatter"> {
  let summary = "Writes each element of a tile to its own place";
  let description = [{
    The mirror of `tile.gather`. Elements outside the memref are dropped. Where two elements have the
    same place, either may win.

    ```mlir
    tile.scatter %column, %c[%rows, %j] : tensor<128xf32>, memref<?x?xf32>[tensor<128xi32>, index]
    ```
  }];
  let arguments = (ins Tile_Tensor:$value, Arg<AnyMemRef, "", [MemWrite]>:$dest,
                       Variadic<Tile_Indices>:$indices);
  let assemblyFormat = [{
    $value `,` $dest `[` $indices `]` attr-dict `:` type($value) `,` type($dest) `[` (`]`) : (`` type($indices)^ `]`)?
  }];
}

def Tile_AtomicOp : Tile_Op<"atomic", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Updates memory atomically and gives the old values";
  let description = [{
    Indices are as for `tile.scatter`. Elements outside the memref are dropped and give zero. They have
    16, 32 or 64 bits. `max` and `min` compare signed integers, or floats, of which NaN wins; `umax` and
    `umin` compare unsigned integers.

    An atomic on a tile is relaxed. One on a scalar acquires and releases for the whole GPU: whoever
    reads its effect with another such atomic sees all that this work item wrote before it.

    ```mlir
    %old = tile.atomic add %x, %c[%i, %j] : f32, memref<?x?xf32>[index, index]
    ```
  }];
  let arguments = (ins Tile_AtomicKind:$kind, Tile_Value:$value,
                       Arg<AnyMemRef, "", [MemRead, MemWrite]>:$dest, Variadic<Tile_Indices>:$indices);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $kind $value `,` $dest `[` $indices `]` attr-dict `:` type($value) `,` type($dest) `[` (`]`) : (`` type($indices)^ `]`)?
  }];
}

def Tile_CompareExchangeOp : Tile_Op<"compare_exchange", [AllTypesMatch<["value", "expected", "result"]>]> {
  let summary = "Writes `value` where memory holds the bits of `expected`, and gives the old values";
  let description = [{
    Indices, element types and the order of memory are as for `tile.atomic`.

    ```mlir
    %found = tile.compare_exchange %x, %c[%i, %j] expects %x : f32, memref<?x?xf32>[index, index]
    ```
  }];
  let arguments = (ins Tile_Value:$value, Tile_Value:$expected,
                       Arg<AnyMemRef, "", [MemRead, MemWrite]>:$dest, Variadic<Tile_Indices>:$indices);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $value `,` $dest `[` $indices `]` `expects` $expected attr-dict
    `:` type($value) `,` type($dest) `[` (`]`) : (`` type($indices)^ `]`)?
  }];
}

def Tile_AccumulateOp : Tile_Op<"accumulate", [AttrSizedOperandSegments]> {
  let summary = "Combines a tile with a window of memory, each element atomically";
  let description = [{
    The window is as for `tile.store`. The kinds and element types are as for `tile.atomic`, without
    `exchange`. The updates are relaxed, and those of several work items come in any order.

    ```mlir
    tile.accumulate add %acc, %c[%i, %j] : tensor<128x128xf32>, memref<?x?xf32>
    ```
  }];
  let arguments = (ins Tile_AtomicKind:$kind, Tile_Tensor:$value, Arg<AnyMemRef, "", [MemRead, MemWrite]>:$dest,
                       Variadic<Index>:$offsets, Variadic<Index>:$bounds);
  let assemblyFormat = [{
    $kind $value `,` $dest `[` $offsets `]` (`bounds` `[` $bounds^ `]`)? attr-dict
    `:` type($value) `,` type($dest)
  }];
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllTypesMatch<["acc", "result"]>]> {
  let summary = "Computes `acc + a @ b`";
  let description = [{
    `a` is M x K, `b` is K x N and `acc` is M x N. Floats accumulate in f32 and integers in i32.

    ```mlir
    %sum = tile.dot %lhs, %rhs, %acc : tensor<128x64xf16>, tensor<64x128xf16> -> tensor<128x128xf32>
    ```
  }];
  let arguments = (ins Tile_Tensor:$a, Tile_Tensor:$b, Tile_Tensor:$acc);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$a `,` $b `,` $acc attr-dict `:` type($a) `,` type($b) `->` type($result)";
}

def Tile_DequantizeOp : Tile_Op<"dequantize", [Pure]> {
  let summary = "Multiplies each run of a row of narrow floats by its own scale";
  let description = [{
    `input` is fp8, or i8 with two E2M1 numbers in each byte, the low bits first. A scale is an i8 that
    holds E8M0 and serves 32 numbers, or, for E2M1, an f8E4M3FN that is not negative and serves 16. These
    are MXFP8, MXFP4 and NVFP4.

    `scales` is a loaded tile in the order that cuBLAS uses: scale S of row R is at
    `[R / 128, S / 4, R % 32, R / 32 % 4 * 4 + S % 4]`. A dot of one such result with the transpose of another
    is one instruction where the tensor cores take scales.

    ```mlir
    %bytes = arith.constant dense<1.0> : tensor<128x128xf8E4M3FN>
    %powers = arith.constant dense<127> : tensor<1x1x32x16xi8>
    %scaled = tile.dequantize %bytes, %powers : tensor<128x128xf8E4M3FN>, tensor<1x1x32x16xi8> -> tensor<128x128xbf16>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input, Tile_Tensor:$scales);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input `,` $scales attr-dict `:` type($input) `,` type($scales) `->` type($result)";
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, SingleBlock]> {
  let summary = "Folds one axis of one or more tiles";
  let description = [{
    The body takes one element of each input, then a second of each, and yields their combination.
    It must be associative and commutative. A tile of rank 1 reduces to a scalar.

    ```mlir
    %sums = tile.reduce %acc axis 1 : tensor<128x128xf32> -> tensor<128xf32> {
    ^bb0(%left: f32, %right: f32):
      %both = arith.addf %left, %right : f32
      tile.yield %both : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Tile_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Variadic<Tile_Value>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` type($inputs) `->` type($outputs) $body";
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, SingleBlock]> {
  let summary = "Combines each element of one or more tiles with all before it along an axis";
  let description = [{
    The body is as for `tile.reduce`, with the earlier elements first. It must be associative, and need
    not be commutative.

    ```mlir
    %running = tile.scan %acc axis 1 : tensor<128x128xf32> -> tensor<128x128xf32> {
    ^bb0(%earlier: f32, %later: f32):
      %both = arith.addf %earlier, %later : f32
      tile.yield %both : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Tile_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Variadic<Tile_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` type($inputs) `->` type($outputs) $body";
}

def Tile_SortOp : Tile_Op<"sort", [Pure]> {
  let summary = "Sorts signed integers along an axis, smallest first";
  let description = [{
    Several inputs are the parts of one key, the most significant first. Results that are shorter along
    the axis hold the smallest keys. Both lengths are powers of two. The attribute `bitonic` promises
    that each row rises and then falls, or is a rotation of such a row, which takes fewer steps.

    ```mlir
    %least = tile.sort %rows axis 0 : tensor<128xi32> -> tensor<8xi32>
    ```
  }];
  let arguments = (ins Variadic<Tile_Tensor>:$inputs, I64Attr:$axis, UnitAttr:$bitonic);
  let results = (outs Variadic<Tile_Tensor>:$outputs);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` type($inputs) `->` type($outputs)";
}

def Tile_YieldOp : Op<Tile_Dialect, "yield", [Pure, Terminator, ParentOneOf<["ReduceOp", "ScanOp"]>]> {
  let summary = "Ends the body of `tile.reduce` or `tile.scan`";
  let arguments = (ins Variadic<Tile_Scalar>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure]> {
  let summary = "Repeats a tile along new axes";
  let description = [{
    `axes` are the result's dimensions that the input lacks, in increasing order. A scalar is
    repeated by `tensor.splat`.

    ```mlir
    %wide = tile.broadcast %column axes [1] : tensor<128xf32> -> tensor<128x64xf32>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input `axes` $axes attr-dict `:` type($input) `->` type($result)";
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "A tile of each element's position along one axis";
  let description = [{
    ```mlir
    %columns = tile.iota axis 1 : tensor<128x64xi32>
    ```
  }];
  let arguments = (ins I64Attr:$axis);
  let results = (outs StaticShapeTensorOf<[I32, Index]>:$result);
  let assemblyFormat = "`axis` $axis attr-dict `:` type($result)";
}

def Tile_TransposeOp : Tile_Op<"transpose", [Pure]> {
  let summary = "Swaps the two axes of a matrix";
  let description = [{
    A transpose between a load and a dot costs nothing.

    ```mlir
    %flipped = tile.transpose %lhs : tensor<128x64xf16> -> tensor<64x128xf16>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Tile_PermuteOp : Tile_Op<"permute", [Pure]> {
  let summary = "Reorders the axes of a tile of any rank";
  let description = [{
    Axis N of the result is axis `order[N]` of the input. For a matrix, prefer `tile.transpose`, which a
    dot reads through.

    ```mlir
    %heads = tile.reshape %lhs : tensor<128x64xf16> -> tensor<32x4x64xf16>
    %by_head = tile.permute %heads order [1, 0, 2] : tensor<32x4x64xf16> -> tensor<4x32x64xf16>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input, DenseI64ArrayAttr:$order);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input `order` $order attr-dict `:` type($input) `->` type($result)";
}

def Tile_SliceOp : Tile_Op<"slice", [Pure]> {
  let summary = "Evenly spaced elements along one axis";
  let description = [{
    Element N of the result is element `start + N * step` of the input. The step may be negative.

    ```mlir
    %odd = tile.slice %lhs axis 1 from 1 step 2 : tensor<128x64xf16> -> tensor<128x32xf16>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input, I64Attr:$axis, I32Attr:$start, I32Attr:$step);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input `axis` $axis `from` $start `step` $step attr-dict `:` type($input) `->` type($result)";
}

def Tile_ConcatenateOp : Tile_Op<"concatenate", [Pure]> {
  let summary = "Joins tiles along one axis";
  let description = [{
    ```mlir
    %twice = tile.concatenate %column, %column axis 0 : tensor<128xf32>, tensor<128xf32> -> tensor<256xf32>
    ```
  }];
  let arguments = (ins Variadic<Tile_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` type($inputs) `->` type($result)";
}

def Tile_TakeOp : Tile_Op<"take", [Pure]> {
  let summary = "For each element of `places`, the element of `input` at that position along one axis";
  let description = [{
    The result has the shape of `places`, whose other extents are the input's. A place outside the input
    gives zero.

    ```mlir
    %shuffled = tile.take %column[%rows] axis 0 : tensor<128xf32>[tensor<128xi32>] -> tensor<128xf32>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input, StaticShapeTensorOf<[I32, Index]>:$places, I64Attr:$axis);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $places `]` `axis` $axis attr-dict `:` type($input) `[` type($places) `]` `->` type($result)
  }];
}

def Tile_ReshapeOp : Tile_Op<"reshape", [Pure]> {
  let summary = "The same elements, in row-major order, in another shape";
  let description = [{
    ```mlir
    %grouped = tile.reshape %lhs : tensor<128x64xf16> -> tensor<32x4x64xf16>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Tile_RandomOp : Tile_Op<"random", [Pure, AllTypesMatch<["seed", "offset"]>]> {
  let summary = "32 random bits for each seed and offset";
  let description = [{
    Seeds and offsets are i64, taken as unsigned. The result is word `offset % 4` of Philox4x32-10, with
    the seed as its key and `offset / 4` as its counter.

    ```mlir
    %seed = arith.constant dense<7> : tensor<128xi64>
    %offset = arith.extsi %rows : tensor<128xi32> to tensor<128xi64>
    %bits = tile.random %seed, %offset : tensor<128xi64> -> tensor<128xi32>
    ```
  }];
  let arguments = (ins Tile_Value:$seed, Tile_Value:$offset);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$seed `,` $offset attr-dict `:` type($offset) `->` type($result)";
}

def Tile_PrintOp : Tile_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Prints a line, or one for each element of its tiles";
  let description = [{
    Each `{}` in `text` stands for the next value, and `{u}` for an integer without a sign. `{{` and `}}`
    are braces. All tiles have one shape. Lines come in any order.

    ```mlir
    tile.print "item {}: {}"(%i, %column : index, tensor<128xf32>)
    ```
  }];
  let arguments = (ins StrAttr:$text, Variadic<Tile_Value>:$values);
  let assemblyFormat = "$text `` (`(` $values^ `:` type($values) `)`)? attr-dict";
}

def Tile_AssertOp : Tile_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "Ends the launch with an error unless all of `condition` holds";
  let description = [{
    The message is the op's location and `text`, as `tile.print` would print it for a failing element.

    ```mlir
    %ordered = arith.cmpi sle, %i, %j : index
    tile.assert %ordered : i1, "row {} is past the diagonal"(%i : index)
    ```
  }];
  let arguments = (ins Tile_Value:$condition, StrAttr:$text, Variadic<Tile_Value>:$values);
  let assemblyFormat = "$condition `:` type($condition) `,` $text `` (`(` $values^ `:` type($values) `)`)? attr-dict";
}

def Tile_CustomOp : Op<Tile_Dialect, "custom", [Pure]> {
  let summary = "An op that a plugin defines";
  let description = [{
    `kind` is the name that the plugin gave to `kit.register_op`, and `options` are the fields of its
    class. The plugin verifies the op, gives its meaning and lowers it. It touches no memory.

    ```mlir
    %mixed = tile.custom "demo.mix"(%column, %x) options {rounds = 2} : (tensor<128xf32>, f32) -> tensor<128xf32>
    ```
  }];
  let arguments = (ins StrAttr:$kind, Variadic<Tile_Value>:$inputs, OptionalAttr<DictionaryAttr>:$options);
  let results = (outs Variadic<Tile_Value>:$outputs);
  let assemblyFormat = [{
    $kind `(` $inputs `)` (`options` $options^)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Tile_ConvertLayoutOp : Tile_Op<"convert_layout", [Pure]> {
  let summary = "The same tile in another layout (internal)";
  let description = [{
    Lowered through shared memory.

    ```mlir
    %spread = tile.convert_layout %column
        : tensor<128xf32> -> tensor<128xf32, #tile.layout<[warp(4, 1), lane(32, 1)]>>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

#endif
