#ifndef MLSYSC_PIPE
#define MLSYSC_PIPE

include "Types.td"

def Pipe_Dialect : Dialect {
  let name = "pipe";
  let cppNamespace = "::mlsysc::pipe";
  let summary = "Roles that hand buffers to each other through rings";
  let description = [{
    A `pipe.kernel` holds rings and roles. A ring is a queue of slots in shared or tensor memory. A producer
    acquires the next free slot, fills it and commits it; a consumer waits for the next full slot,
    reads it and releases it. Each of the four ops moves on through the ring by itself, so this level
    has no positions, phases, arrival counts or addresses: `lower-rings` derives them.

    The dialect is internal: its text carries a version, and may change between releases.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

//===----------------------------------------------------------------------===//
// Attributes and types
//===----------------------------------------------------------------------===//

def Pipe_SharedAttr : AttrDef<Pipe_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "The memory space of a buffer in shared memory, with its swizzle";
  let description = [{
    The buffer is cut into panels that are `width` bytes wide, stored one after the other and swizzled
    as TMA and wgmma expect for that width: 32, 64 or 128. A width of 16 has panels and no swizzle,
    and 0 is plain row-major order.
  }];
  let parameters = (ins "int64_t":$width);
  let assemblyFormat = "`<` $width `>`";
  let genVerifyDecl = 1;
}

def Pipe_TensorAttr : AttrDef<Pipe_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "The memory space of a matrix in tensor memory";
  let description = [{
    Its rows come in blocks of 128, one row to a lane, and the blocks lie side by side. Only `pipe.read`,
    `pipe.write` and `pipe.mma_into` reach it.
  }];
}

def Pipe_Engine : I32EnumAttr<"Engine", "what performs a copy", [
    I32EnumAttrCase<"Sync", 0, "sync">, I32EnumAttrCase<"Async", 1, "async">,
    I32EnumAttrCase<"Tma", 2, "tma">]> {
  let cppNamespace = "::mlsysc::pipe";
}

def Pipe_RingType : TypeDef<Pipe_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "A ring of `depth` slots, each with one buffer of every listed type";
  let parameters = (ins "int64_t":$depth, ArrayRefParameter<"::mlir::Type">:$buffers);
  let assemblyFormat = "`<` $depth `,` $buffers `>`";
  let genVerifyDecl = 1;
}

def Pipe_TokenType : TypeDef<Pipe_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "An accumulator that an MMA may still be writing";
  let parameters = (ins "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Pipe_Buffer : Type<CPred<"::mlsysc::pipe::isBuffer($_self)">, "buffer in #pipe.shared",
                       "::mlir::MemRefType">;
def Pipe_TensorBuffer : Type<CPred<"::mlsysc::pipe::isTensorBuffer($_self)">,
                             "matrix of whole blocks of 128 rows in #pipe.tensor", "::mlir::MemRefType">;
def Pipe_AnyBuffer : AnyTypeOf<[Pipe_Buffer, Pipe_TensorBuffer], "buffer in #pipe.shared or #pipe.tensor",
                               "::mlir::MemRefType">;

//===----------------------------------------------------------------------===//
// Kernels, roles and work
//===----------------------------------------------------------------------===//

class Pipe_Op<string mnemonic, list<Trait> traits = []> : Op<Pipe_Dialect, mnemonic, traits>;

// Ops that synchronise: nothing may remove, merge or reorder them.
defvar Ordered = MemoryEffects<[MemRead, MemWrite]>;

def Pipe_KernelOp : Pipe_Op<"kernel", [NoTerminator, SingleBlock, NoRegionArguments, RecursiveMemoryEffects]> {
  let summary = "Launches a number of workers, each one cluster of CTAs";
  let description = [{
    `cluster` is the shape of a cluster; without it a worker is one CTA. Every thread runs the
    scalar ops at the top of the body, and then its role.

    ```mlir
    pipe.kernel workers(%i) cluster [2, 1] {
      pipe.role "main" warps 4 {
        %rank = pipe.cluster_id 0
      }
    }
    ```
  }];
  let arguments = (ins Index:$workers, OptionalAttr<DenseI64ArrayAttr>:$cluster);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`workers` `(` $workers `)` (`cluster` $cluster^)? $body attr-dict";
  let hasVerifier = 1;
}

def Pipe_RoleOp : Pipe_Op<"role", [NoTerminator, SingleBlock, NoRegionArguments, RecursiveMemoryEffects,
                                   HasParent<"KernelOp">]> {
  let summary = "Code for a group of warps, which run at the same time as the other roles";
  let description = [{
    Roles take the CTA's warps in the order in which they are written. A role's tiles are spread over
    its warps. `registers` is the number that each of its threads may use; roles that share a warpgroup
    must ask for the same.

    ```mlir
    pipe.kernel workers(%i) {
      pipe.role "producer" warps 4 registers 40 {}
      pipe.role "consumer" warps 8 registers 232 {}
    }
    ```
  }];
  let arguments = (ins StrAttr:$label, ConfinedAttr<I64Attr, [IntPositive]>:$warps,
                       OptionalAttr<I64Attr>:$registers);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$label `warps` $warps (`registers` $registers^)? $body attr-dict";
  let hasVerifier = 1;
}

def Pipe_WorkOp : Pipe_Op<"work", [NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "The scheduler: runs its body for each work item of this worker";
  let description = [{
    The items are numbered in row-major order and dealt to the workers in turn. With the attribute
    `group = N`, the numbering of the last two coordinates goes down N rows before it moves to the
    next column, so that the items in flight share their operands in L2. The last group also takes the
    rows that are left over, and every other group goes through the columns backwards.

    ```mlir
    pipe.work (%row, %column) in (%i, %j) {
      tile.store %x, %c[%row, %column] : f32, memref<?x?xf32>
    } {group = 8}
    ```
  }];
  let arguments = (ins Variadic<Index>:$extents, OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$group);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "custom<WorkItems>($extents, $body) attr-dict";
  let hasVerifier = 1;
}

def Pipe_ResidentWorkersOp : Pipe_Op<"resident_workers", [Pure]> {
  let summary = "How many workers of a kernel the device can hold at once";
  let description = [{
    A host value, for use in the `workers` of a kernel.

    ```mlir
    %workers = pipe.resident_workers
    ```
  }];
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Pipe_ClusterIdOp : Pipe_Op<"cluster_id", [NoMemoryEffect]> {
  let summary = "This CTA's position along one axis of its cluster";
  let description = [{
    ```mlir
    %rank = pipe.cluster_id 0
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<1>]>:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Pipe_ItemNumberOp : Pipe_Op<"item_number", [NoMemoryEffect, HasParent<"WorkOp">]> {
  let summary = "How many work items this worker has had before the current one";
  let description = [{
    ```mlir
    pipe.work (%row) in (%i) {
      %number = pipe.item_number
    }
    ```
  }];
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Pipe_StealOp : Pipe_Op<"steal", [AttrSizedOperandSegments]> {
  let summary = "Starts to take over a worker that has not been launched yet";
  let description = [{
    The answer fills an acquired buffer of 16 bytes, in every CTA of the cluster. After an answer that
    nothing is left, there must be no further request. `lower-rings` adds `barrier`, as for a copy.
    With a `counter`, which starts at zero, it takes the next item beyond those that the workers began with.

    ```mlir
    %answer = pipe.buffer at %i : memref<4xi32, #pipe.shared<0>>
    pipe.steal to %answer : memref<4xi32, #pipe.shared<0>>
    ```
  }];
  let arguments = (ins Arg<Pipe_Buffer, "", [MemWrite]>:$buffer, Optional<Index>:$barrier,
                       Arg<Optional<MemRefRankOf<[I32], [0]>>, "", [MemRead, MemWrite]>:$counter);
  let assemblyFormat = [{
    `to` $buffer (`barrier` $barrier^)? (`by` `(` $counter^ `:` type($counter) `)`)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Pipe_StolenOp : Pipe_Op<"stolen"> {
  let summary = "The number of the item that `pipe.steal` took over, or one that is no item's";
  let description = [{
    ```mlir
    %answer = pipe.buffer at %i : memref<4xi32, #pipe.shared<0>>
    %worker = pipe.stolen %answer : memref<4xi32, #pipe.shared<0>>
    ```
  }];
  let arguments = (ins Arg<Pipe_Buffer, "", [MemRead]>:$buffer);
  let results = (outs Index:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Pipe_NextItemOp : Pipe_Op<"next_item", [Ordered, HasParent<"WorkOp">]> {
  let summary = "Names this worker's next work item, in place of the one that it would be dealt";
  let description = [{
    A number that is no item's ends the worker.

    ```mlir
    pipe.work (%row) in (%i) {
      pipe.next_item %j
    }
    ```
  }];
  let arguments = (ins Index:$number);
  let assemblyFormat = "$number attr-dict";
}

class Pipe_TurnOp<string mnemonic> : Pipe_Op<mnemonic, [Ordered]> {
  let arguments = (ins OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$warpgroup);
  let assemblyFormat = "(`warpgroup` $warpgroup^)? attr-dict";
}

def Pipe_TakeTurnOp : Pipe_TurnOp<"take_turn"> {
  let summary = "Waits until the warpgroup before this one passes the turn";
  let description = [{
    The warpgroups of all the roles that take turns form a circle, in the order of their warps. Each
    turn that is passed must be taken. With `warpgroup`, only that one of the role's warpgroups acts.

    ```mlir
    pipe.take_turn
    ```
  }];
}

def Pipe_PassTurnOp : Pipe_TurnOp<"pass_turn"> {
  let summary = "Lets the next warpgroup take its turn, without waiting";
  let description = [{
    ```mlir
    pipe.pass_turn warpgroup 1
    ```
  }];
}

def Pipe_SyncOp : Pipe_Op<"sync", [Ordered]> {
  let summary = "Waits for all the threads of this role, and orders their memory accesses";
  let description = [{
    ```mlir
    pipe.sync
    ```
  }];
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Rings
//===----------------------------------------------------------------------===//

def Pipe_RingOp : Pipe_Op<"ring", [HasParent<"KernelOp">]> {
  let summary = "Declares a ring, with all its slots free";
  let description = [{
    One role produces into a ring. Every role that waits on it sees every slot that it does not skip.

    ```mlir
    pipe.kernel workers(%i) {
      %operands = pipe.ring "operands" : !pipe.ring<4, memref<128x64xf16, #pipe.shared<128>>>
    }
    ```
  }];
  let arguments = (ins StrAttr:$label);
  let results = (outs Res<Pipe_RingType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$label attr-dict `:` qualified(type($result))";
}

class Pipe_SlotOp<string mnemonic> : Pipe_Op<mnemonic, [Ordered]> {
  let arguments = (ins Pipe_RingType:$ring);
  let results = (outs Variadic<Pipe_AnyBuffer>:$buffers);
  let assemblyFormat = [{
    $ring attr-dict `:` qualified(type($ring)) `` custom<SlotTypes>(ref(type($ring)), type($buffers))
  }];
  let hasVerifier = 1;
}

def Pipe_AcquireOp : Pipe_SlotOp<"acquire"> {
  let summary = "Waits until the producer's next slot is free, and gives its buffers";
  let description = [{
    ```mlir
    %empty = pipe.acquire %ring : !pipe.ring<4, memref<128x64xf16, #pipe.shared<128>>>
    ```
  }];
}

def Pipe_CommitOp : Pipe_Op<"commit", [Ordered]> {
  let summary = "Hands over the acquired slot, which is full once its copies have landed";
  let description = [{
    A slot is committed in the block that acquired it, before the next one is acquired.

    ```mlir
    pipe.commit %ring : !pipe.ring<4, memref<128x64xf16, #pipe.shared<128>>>
    ```
  }];
  let arguments = (ins Pipe_RingType:$ring);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def Pipe_WaitOp : Pipe_SlotOp<"wait"> {
  let summary = "Waits until the consumer's next slot is full, and gives its buffers";
  let description = [{
    ```mlir
    %full = pipe.wait %ring : !pipe.ring<4, memref<128x64xf16, #pipe.shared<128>>>
    ```
  }];
}

def Pipe_ReleaseOp : Pipe_Op<"release", [Ordered]> {
  let summary = "Frees the oldest slot that this role holds";
  let description = [{
    With `after`, the slot is freed once those MMAs have finished.

    ```mlir
    pipe.release %ring after(%token : !pipe.token<tensor<128x128xf32>>)
        : !pipe.ring<4, memref<128x64xf16, #pipe.shared<128>>>
    ```
  }];
  let arguments = (ins Pipe_RingType:$ring, Variadic<Pipe_TokenType>:$after);
  let assemblyFormat = [{
    $ring (`after` `(` $after^ `:` qualified(type($after)) `)`)? attr-dict `:` qualified(type($ring))
  }];
}

def Pipe_SkipOp : Pipe_Op<"skip", [Ordered]> {
  let summary = "Passes over the consumer's next slot, which another role reads";
  let description = [{
    The consumers of a ring with skips share its slots out: each slot is read by exactly one of them.

    ```mlir
    pipe.skip %ring : !pipe.ring<4, memref<128x64xf16, #pipe.shared<128>>>
    ```
  }];
  let arguments = (ins Pipe_RingType:$ring);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def Pipe_BufferOp : Pipe_Op<"buffer", [Pure]> {
  let summary = "The buffer at a byte offset in shared memory, or at an address in tensor memory";
  let description = [{
    What `lower-rings` leaves in place of a slot.

    ```mlir
    %placed = pipe.buffer at %i : memref<128x64xf16, #pipe.shared<128>>
    ```
  }];
  let arguments = (ins Index:$offset);
  let results = (outs Pipe_AnyBuffer:$result);
  let assemblyFormat = "`at` $offset attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Moving data
//===----------------------------------------------------------------------===//

def Pipe_CopyAsyncOp : Pipe_Op<"copy_async", [AttrSizedOperandSegments]> {
  let summary = "Starts to copy a tile from global memory into an acquired buffer";
  let description = [{
    Offsets and bounds are as for `tile.load`, and the fill is zero. The engine is `tma`, `async`
    (cp.async) or `sync` (plain loads and stores). With `indices` in place of offsets, it gathers as
    `tile.gather` does, which only `async` can. With the attribute
    `multicast = AXIS`, the CTAs along that axis of the cluster copy a share each and all receive the
    whole. `lower-rings` adds `barrier`, the byte offset of the mbarrier that counts a TMA copy's bytes.
    With the attribute `pipe.by_element`, the other engines move single elements and assume no alignment.

    ```mlir
    pipe.copy_async tma %a[%i, %j] to %buffer : memref<?x?xf16>, memref<128x64xf16, #pipe.shared<128>>
    ```
  }];
  let arguments = (ins Pipe_Engine:$engine, Arg<AnyMemRef, "", [MemRead]>:$source, Variadic<Index>:$offsets,
                       Variadic<Index>:$bounds, Arg<Pipe_Buffer, "", [MemWrite]>:$buffer,
                       Variadic<AnyTypeOf<[Index, StaticShapeTensorOf<[I32, Index]>]>>:$indices,
                       Optional<Index>:$barrier, OptionalAttr<I64Attr>:$multicast);
  let assemblyFormat = [{
    $engine $source `[` $offsets `]` (`bounds` `[` $bounds^ `]`)?
    (`indices` `(` $indices^ `:` type($indices) `)`)? `to` $buffer (`barrier` $barrier^)?
    attr-dict `:` type($source) `,` type($buffer)
  }];
  let hasVerifier = 1;
}

def Pipe_StoreAsyncOp : Pipe_Op<"store_async"> {
  let summary = "Starts to copy a full buffer to global memory by TMA";
  let description = [{
    The release of the slot takes effect when the copy has read it. With the attribute
    `warp_rows = N`, warp W copies rows `W * N` to `(W + 1) * N`, which it alone must have written.
    With `add`, the elements are added to those in memory, each atomically.

    ```mlir
    pipe.store_async %buffer to %a[%i, %j] : memref<128x64xf16, #pipe.shared<128>>, memref<?x?xf16>
    ```
  }];
  let arguments = (ins Arg<Pipe_Buffer, "", [MemRead]>:$buffer, Arg<AnyMemRef, "", [MemWrite]>:$dest,
                       Variadic<Index>:$offsets, OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$warp_rows,
                       UnitAttr:$add);
  let assemblyFormat = "$buffer `to` $dest `[` $offsets `]` attr-dict `:` type($buffer) `,` type($dest)";
  let hasVerifier = 1;
}

def Pipe_WriteOp : Pipe_Op<"write"> {
  let summary = "Writes a tile from registers into a buffer";
  let description = [{
    With the attribute `column`, the tile is only some columns of a buffer in tensor memory, from that one
    on. A consumer may write to a slot in tensor memory that it holds: the producer finds it so next time.

    ```mlir
    pipe.write %lhs to %buffer : tensor<128x64xf16>, memref<128x64xf16, #pipe.shared<128>>
    ```
  }];
  let arguments = (ins Tile_Tensor:$value, Arg<Pipe_AnyBuffer, "", [MemWrite]>:$buffer,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$column);
  let assemblyFormat = "$value `to` $buffer attr-dict `:` type($value) `,` type($buffer)";
  let hasVerifier = 1;
}

def Pipe_ReadOp : Pipe_Op<"read"> {
  let summary = "Reads a buffer into registers";
  let description = [{
    The result has the buffer's elements in row-major order, in any shape. With `part`, the buffer holds
    several such results one after the other, and that is the number of the one to read. Tensor memory is
    read in its own shape, or in part with `column` as for `pipe.write`.

    ```mlir
    %tile = pipe.read %buffer : memref<128x64xf16, #pipe.shared<128>> -> tensor<128x64xf16>
    ```
  }];
  let arguments = (ins Arg<Pipe_AnyBuffer, "", [MemRead]>:$buffer,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$column,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$part);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer) `->` type($result)";
  let hasVerifier = 1;
}

def Pipe_AnyInWarpOp : Pipe_Op<"any_in_warp", [Ordered]> {
  let summary = "Whether any element that this warp holds of a mask is true";
  let description = [{
    The one scalar that differs between the warps of a role. It may guard only work that each warp does alone.

    ```mlir
    %changed = arith.cmpf une, %column, %column : tensor<128xf32>
    %any = pipe.any_in_warp %changed : tensor<128xi1>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[I1]>:$mask);
  let results = (outs I1:$result);
  let assemblyFormat = "$mask attr-dict `:` type($mask)";
}

def Pipe_SliceOp : Pipe_Op<"slice", [Pure]> {
  let summary = "The part of a tile that starts at constant offsets";
  let description = [{
    The part must lie in the same threads' registers, so that no data moves.

    ```mlir
    %half = pipe.slice %acc at [0, 64] : tensor<128x128xf32> -> tensor<128x64xf32>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input, DenseI64ArrayAttr:$offsets);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$input `at` $offsets attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Asynchronous MMAs
//===----------------------------------------------------------------------===//

def Pipe_MmaOp : Pipe_Op<"mma", [Ordered]> {
  let summary = "Starts `acc + a @ b` on the tensor cores";
  let description = [{
    `b` is a buffer, and `a` is a buffer or a tile. `transposed` marks a buffer that holds the
    transpose of its operand. `acc` is a tile, or the token of an earlier MMA to continue. A buffer's
    leading dimensions count together as its rows.

    ```mlir
    %started = pipe.mma %buffer, %buffer transposed, %acc
        : memref<128x64xf16, #pipe.shared<128>>, memref<128x64xf16, #pipe.shared<128>>, tensor<128x128xf32>
        -> !pipe.token<tensor<128x128xf32>>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Pipe_Buffer, Tile_Tensor]>:$a, Pipe_Buffer:$b,
                       AnyTypeOf<[Tile_Tensor, Pipe_TokenType]>:$acc,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b);
  let results = (outs Pipe_TokenType:$result);
  let assemblyFormat = [{
    $a (`transposed` $transpose_a^)? `,` $b (`transposed` $transpose_b^)? `,` $acc attr-dict
    `:` type($a) `,` type($b) `,` type($acc) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Pipe_MmaIntoOp : Pipe_Op<"mma_into", [Ordered, AttrSizedOperandSegments]> {
  let summary = "Starts to add `a @ b` to an acquired buffer in tensor memory";
  let description = [{
    Unless `accumulate` holds, the product replaces what was there. It needs no token: the commit of the
    accumulator's slot and the releases of the operands' slots take effect when it has finished.
    `transposed` is as for `pipe.mma`, and `a` may be in tensor memory.

    With the attribute `paired`, the two CTAs of a cluster multiply together, and each holds half of the
    columns of `b`. `scales` are those of `a` and of `b`, as for `tile.dequantize`, and a buffer in the
    accumulator's slot that they are copied to. `lower-rings` adds `block`, the 128 rows that a thread starts.

    ```mlir
    %sums = pipe.buffer at %i : memref<128x128xf32, #pipe.tensor>
    %later = arith.cmpi ne, %i, %j : index
    pipe.mma_into %sums accumulate %later, %buffer, %buffer transposed
        : memref<128x128xf32, #pipe.tensor>, memref<128x64xf16, #pipe.shared<128>>, memref<128x64xf16, #pipe.shared<128>>
    ```
  }];
  let arguments = (ins Pipe_TensorBuffer:$acc, I1:$accumulate, Pipe_AnyBuffer:$a, Pipe_Buffer:$b,
                       Variadic<Pipe_AnyBuffer>:$scales, Optional<Index>:$block,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b, UnitAttr:$paired);
  let assemblyFormat = [{
    $acc `accumulate` $accumulate `,` $a (`transposed` $transpose_a^)? `,` $b (`transposed` $transpose_b^)?
    (`scales` `(` $scales^ `:` type($scales) `)`)? (`block` $block^)? attr-dict
    `:` type($acc) `,` type($a) `,` type($b)
  }];
  let hasVerifier = 1;
}

def Pipe_MmaWaitOp : Pipe_Op<"mma_wait", [Ordered,
    TypesMatchWith<"the result is the token's tile", "token", "result",
                   "::llvm::cast<TokenType>($_self).getTile()">]> {
  let summary = "Waits for an MMA and gives its accumulator";
  let description = [{
    `derive-waits` adds `pending`: how many later MMAs may still be running afterwards.

    ```mlir
    %sum = pipe.mma_wait %token : !pipe.token<tensor<128x128xf32>>
    ```
  }];
  let arguments = (ins Pipe_TokenType:$token, OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$pending);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$token attr-dict `:` qualified(type($token))";
}

def Pipe_ReadyOp : Pipe_Op<"ready", [Pure,
    TypesMatchWith<"the input is the token's tile", "result", "input",
                   "::llvm::cast<TokenType>($_self).getTile()">]> {
  let summary = "A token for a tile that no MMA is writing";
  let description = [{
    The first value of a token that a loop carries.

    ```mlir
    %first = pipe.ready %acc : !pipe.token<tensor<128x128xf32>>
    ```
  }];
  let arguments = (ins Tile_Tensor:$input);
  let results = (outs Pipe_TokenType:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($result))";
}

//===----------------------------------------------------------------------===//
// Exchanges between threads
//===----------------------------------------------------------------------===//

def Pipe_PickOp : Pipe_Op<"pick", [AllShapesMatch<["positions", "result"]>,
                                   AllElementTypesMatch<["buffer", "result"]>]> {
  let summary = "Reads each element of a tile from its own place in a buffer";
  let description = [{
    `positions` count the buffer's elements in row-major order, and must lie inside it.

    ```mlir
    %picked = pipe.pick %buffer[%rows] : memref<128x64xf16, #pipe.shared<128>>[tensor<128xi32>] -> tensor<128xf16>
    ```
  }];
  let arguments = (ins Arg<Pipe_Buffer, "", [MemRead]>:$buffer, StaticShapeTensorOf<[I32, Index]>:$positions);
  let results = (outs Tile_Tensor:$result);
  let assemblyFormat = "$buffer `[` $positions `]` attr-dict `:` type($buffer) `[` type($positions) `]` `->` type($result)";
}

#endif
