"""Single PTX instructions that the nvvm dialect lacks, as inline assembly. No other module writes PTX."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from mlsysc.passes.kit import V, constant, int_type

GLOBAL_SPACE, SHARED_SPACE, TENSOR_SPACE, CLUSTER_SPACE = 1, 3, 6, 7
_UNCACHED_BYTES = 16
"""The only size at which cp.async can bypass L1."""
_CONSTRAINTS = {
    "i1": "b",
    "i16": "h",
    "i32": "r",
    "i64": "l",
    "i128": "q",
    "f32": "f",
    "f64": "d",
    "!llvm.ptr<1>": "l",
}


def pointer_type(space: int = 0) -> ir.Type:
    """A pointer into an address space; a generic one by default."""
    return ir.Type.parse(f"!llvm.ptr<{space}>")


def struct_of(types: Sequence[ir.Type]) -> ir.Type:
    type: ir.Type = llvm.StructType.get_literal(list(types))  # type: ignore[attr-defined]
    return type


def fields(struct: ir.Value, types: Sequence[ir.Type]) -> list[V]:
    return [V(llvm.extractvalue(type, struct, [position])) for position, type in enumerate(types)]


def _asm(
    text: str, results: Sequence[ir.Type], inputs: Sequence[ir.Value], tied: int = 0, pure: bool = False
) -> list[V]:
    """The first `tied` inputs share their registers with the results."""
    constraints = [f"={_CONSTRAINTS[str(type)]}" for type in results]
    constraints += [str(n) if n < tied else _CONSTRAINTS[str(value.type)] for n, value in enumerate(inputs)]
    type = struct_of(results) if len(results) > 1 else next(iter(results), None)
    op = llvm.InlineAsmOp(type, list(inputs), text, ",".join(constraints), has_side_effects=not pure)
    return fields(op.result, results) if len(results) > 1 else [V(result) for result in op.results]


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${n}" for n in range(first, first + count)) + "}"


def pin(value: ir.Value) -> V:
    """The same value, made at this point. LLVM does not tie wgmma's registers to its fences."""
    return _asm("", [value.type], [value], tied=1)[0]


def copy_of(word: ir.Value) -> V:
    """As `pin`, but in a register that nothing else writes. ptxas leaves the move out where it can."""
    return _asm("mov.b32 $0, $1;", [word.type], [word])[0]


def compute(instruction: str, result: ir.Type, *operands: ir.Value, table: int | None = None) -> V:
    """An arithmetic instruction such as `ex2.approx.ftz.f32`. `lop3` takes a truth table too."""
    places = ", ".join(f"${n}" for n in range(len(operands) + 1)) + ("" if table is None else f", {table}")
    return _asm(f"{instruction} {places};", [result], operands, pure=True)[0]


def _access(size: int, words: int, first: int) -> tuple[str, str]:
    return (f"v{words}.b32", _registers(first, words)) if words > 1 else (f"b{size * 8}", f"${first}")


def load_if(
    condition: ir.Value, pointer: ir.Value, size: int, otherwise: Sequence[ir.Value], streams: bool = False
) -> list[V]:
    """A predicated load of `size` bytes from global memory. A branch for each would slow down ptxas."""
    count = len(otherwise)
    kind, registers = _access(size, count, 0)
    text = f"@${2 * count} ld.global{'.cs' * streams}.{kind} {registers}, [${2 * count + 1}];"
    return _asm(text, [word.type for word in otherwise], [*otherwise, condition, pointer], tied=count)


def prefetch_line_if(condition: ir.Value, pointer: ir.Value) -> None:
    """Ask L2 for the line at an address of global memory."""
    _asm("@$0 prefetch.global.L2 [$1];", [], [condition, pointer])


def store_if(
    condition: ir.Value,
    pointer: ir.Value,
    size: int,
    words: Sequence[ir.Value],
    relaxed: bool = False,
    streams: bool = False,
) -> None:
    """A predicated store of `size` bytes to global memory."""
    kind, registers = _access(size, len(words), 2)
    _asm(
        f"@$0 st{'.relaxed.cta' * relaxed}.global{'.cs' * streams}.{kind} [$1], {registers};",
        [],
        [condition, pointer, *words],
    )


def copy_or_zero(condition: ir.Value, target: ir.Value, source: ir.Value, size: int) -> None:
    """cp.async of `size` bytes, or of zeros unless `condition` holds. nvvm's form takes a length."""
    cache = "cg" if size == _UNCACHED_BYTES else "ca"
    address = llvm.ptrtoint(int_type(), target)
    _asm(f"cp.async.{cache}.shared.global [$0], [$1], {size}, $2;", [], [address, source, ~V(condition)])


def store_and_signal(target: ir.Value, words: Sequence[ir.Value], barrier: ir.Value) -> None:
    """A store of integers to a CTA of the cluster, whose bytes count on a barrier there."""
    addresses = [llvm.ptrtoint(int_type(), pointer) for pointer in (target, barrier)]
    vector, source = (f"v{len(words)}.", _registers(2, len(words))) if len(words) > 1 else ("", "$2")
    type = f"{vector}b{ir.IntegerType(words[0].type).width}"
    name = f"st.async.shared::cluster.mbarrier::complete_tx::bytes.{type}"
    _asm(f"{name} [$0], {source}, [$1];", [], [*addresses, *words])


def prefetch_if(condition: ir.Value, pointer: ir.Value, size: ir.Value) -> None:
    """Bring whole chunks of 16 bytes from global memory to L2."""
    _asm("@$0 cp.async.bulk.prefetch.L2.global [$1], $2;", [], [condition, pointer, size])


def atomic_if(condition: ir.Value, pointer: ir.Value, kind: str, *values: ir.Value) -> V:
    """A predicated atomic such as `relaxed.gpu.global.add.f32`. Gives the old value, or else zero."""
    places, zero = ", ".join(f"${4 + n}" for n in range(len(values))), constant(0, values[0].type)
    return _asm(
        f"@$2 atom.{kind} $0, [$3], {places};", [zero.type], [zero, condition, pointer, *values], tied=1
    )[0]


def reduce_if(condition: ir.Value, pointer: ir.Value, kind: str, words: Sequence[ir.Value]) -> None:
    """A predicated atomic with no result, such as `relaxed.gpu.global.add.v4.f32`."""
    given = _registers(2, len(words)) if len(words) > 1 else "$2"
    _asm(f"@$0 red.{kind} [$1], {given};", [], [condition, pointer, *words])


def arrive_if(condition: ir.Value, barrier: ir.Value) -> None:
    """A predicated arrival on one of the CTA's mbarriers.

    With a branch that only some lanes take, ptxas may treat the loops around it as divergent. It then keeps
    their counters and descriptors in each thread's registers, and not in the warp's uniform ones.
    """
    _asm("@$0 mbarrier.arrive.shared.b64 _, [$1];", [], [condition, llvm.ptrtoint(int_type(), barrier)])


def wgmma_from_registers(
    signature: str,
    acc: Sequence[ir.Value],
    a: Sequence[ir.Value],
    b: ir.Value,
    accumulate: bool,
    transpose_b: bool | None,
) -> list[V]:
    """wgmma with A in four registers. `signature` is as in `m64n128k16.f32.f16.f16`."""
    count, is_float = len(acc), ".f32." in signature
    first = 2 * count if accumulate else count
    options = [
        int(accumulate),
        *([1, 1] if is_float else []),
        *([] if transpose_b is None else [int(transpose_b)]),
    ]
    operands = [_registers(0, count), _registers(first, len(a)), f"${first + len(a)}", *map(str, options)]
    text = f"wgmma.mma_async.sync.aligned.{signature} {', '.join(operands)};"
    return _asm(
        text, [value.type for value in acc], [*(acc if accumulate else []), *a, b], tied=first - count
    )


def mma_sync(
    signature: str, acc: Sequence[ir.Value], a: Sequence[ir.Value], b: Sequence[ir.Value]
) -> list[V]:
    """mma.sync on fp8, which nvgpu refuses. `signature` is as in `m16n8k32.row.col.f32.e4m3.e4m3.f32`."""
    sums = _registers(0, len(acc))
    operands = [sums, _registers(2 * len(acc), len(a)), _registers(2 * len(acc) + len(a), len(b)), sums]
    text = f"mma.sync.aligned.{signature} {', '.join(operands)};"
    return _asm(text, [value.type for value in acc], [*acc, *a, *b], tied=len(acc))


def narrow_to_fp8(kind: str, low: ir.Value, high: ir.Value) -> V:
    """Two f32 as the bytes of an i16. Values out of range become the largest finite one."""
    return compute(f"cvt.rn.satfinite.{kind}x2.f32", int_type(16), high, low)


def word_of_fp8(kind: str, values: Sequence[ir.Value]) -> V:
    """Likewise, four as an i32. From two halves, LLVM would take the bytes apart and put them back."""
    convert = f"cvt.rn.satfinite.{kind}x2.f32"
    text = f"{{ .reg .b16 lo, hi; {convert} lo, $2, $1; {convert} hi, $4, $3; mov.b32 $0, {{lo, hi}}; }}"
    return _asm(text, [int_type()], values, pure=True)[0]


def evict_first_policy() -> V:
    """An L2 policy for data that is read once."""
    return _asm("createpolicy.fractional.L2::evict_first.b64 $0, 1.0;", [int_type(64)], [], pure=True)[0]


def cancelled_cta(answer: ir.Value) -> V:
    """From the answer to a request that succeeded. LLVM would run nvvm's op after a failure too."""
    return _asm(
        "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 $0, $1;", [int_type()], [answer]
    )[0]


def scaled_mma(form: str, sums: ir.Value, a: ir.Value, b: ir.Value, shape: ir.Value, *rest: ir.Value) -> None:
    """tcgen05.mma with two scales' addresses and whether to accumulate. nvvm's spelling needs PTX 8.8."""
    _asm(f"tcgen05.mma.{form} [$0], $1, $2, $3, [$4], [$5], $6;", [], [sums, a, b, shape, *rest])
