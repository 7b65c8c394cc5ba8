"""Kernels that other compilers make, generated when the tests run."""

import functools

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from mlsysc.runtime import sim


@triton.jit
def matmul_by_pointers(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        y = tl.load(b + k[:, None] * N + n, mask=(n < N) & (k[:, None] < K), other=0.0)
        total = tl.dot(x, y, total)
    tl.store(c + m * N + n, total, mask=(m < M) & (n < N))


@triton.jit
def matmul_by_descriptors(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        total = tl.dot(a.load([m, k]), b.load([k, n]), total)
    c.store([m, n], total.to(tl.float16))


@triton.jit
def specialised_matmul(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # One row of tiles: for sm_90, Triton 3.6 would offset the second consumer's stores twice.
    n = tl.program_id(0) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in tl.range(0, K, BK, warp_specialize=True):
        total = tl.dot(a.load([0, k]), b.load([k, n]), total)
    tl.store(c + tl.arange(0, BM)[:, None] * N + n + tl.arange(0, BN)[None, :], total)


@triton.jit
def persistent_matmul(a, b, c, tiles, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True, warp_specialize=True):
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            total = tl.dot(a.load([tile * BM, k]), b.load([k, 0]), total)
        c.store([tile * BM, 0], total.to(tl.float16))


@triton.jit
def scaled_matmul(a, b, a_scales, b_scales, c, K, N: tl.constexpr, FORMAT: tl.constexpr, BLOCK: tl.constexpr):
    """128 x N x K, with K-major operands, and scales in the order that tcgen05.cp takes them."""
    BYTES: tl.constexpr = 256 // (2 if FORMAT == "e2m1" else 1)
    SCALES: tl.constexpr = 256 // BLOCK
    m, n = tl.arange(0, 128)[:, None], tl.arange(0, N)[:, None]
    total = tl.zeros((128, N), tl.float32)
    for step in range(K // 256):
        k = step * BYTES + tl.arange(0, BYTES)[None, :]
        x, y = tl.load(a + m * (K // 256 * BYTES) + k), tl.load(b + n * (K // 256 * BYTES) + k)
        sx = a_scales.load([0, step * (SCALES // 4), 0, 0]).reshape(1, SCALES // 4, 32, 4, 4)
        sy = b_scales.load([0, step * (SCALES // 4), 0, 0]).reshape(N // 128, SCALES // 4, 32, 4, 4)
        sx, sy = sx.trans(0, 3, 2, 1, 4).reshape(128, SCALES), sy.trans(0, 3, 2, 1, 4).reshape(N, SCALES)
        total = tl.dot_scaled(x, sx, FORMAT, y.T, sy, FORMAT, total)
    tl.store(c + m * N + tl.arange(0, N)[None, :], total)


@gluon.jit
def tensor_memory_round_trip(x, y, STORE: gl.constexpr, LOAD: gl.constexpr):
    type: gl.constexpr = x.dtype.element_ty
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 64), col_stride=1)
    stored: gl.constexpr = blackwell.get_tmem_reg_layout(type, (128, 64), layout, 4, STORE)
    loaded: gl.constexpr = blackwell.get_tmem_reg_layout(type, (128, 64), layout, 4, LOAD)
    memory = blackwell.allocate_tensor_memory(type, [128, 64], layout)
    memory.store(gl.load(x + _offsets(128, 64, stored)))
    gl.store(y + _offsets(128, 64, loaded), memory.load(loaded))


@gluon.jit
def _offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    return rows[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]


@gluon.constexpr_function
def _split(ctas, axis):
    return [[1 - axis, axis]] if ctas == 2 else []


@gluon.constexpr_function
def _operand_layout(bits, ctas, axis):
    """In registers, or with `bits` in shared memory."""
    split = _split(ctas, axis)
    if bits:
        return gl.NVMMASharedLayout(64, bits, cga_layout=split)
    return gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0], cga_layout=split)


@gluon.constexpr_function
def _barrier_layout(ctas):
    return mbarrier.MBarrierLayout([[0]] if ctas == 2 else None)


@gluon.jit
def _to_shared(x, ROWS: gl.constexpr, COLUMNS: gl.constexpr, CTAS: gl.constexpr, AXIS: gl.constexpr):
    registers: gl.constexpr = _operand_layout(0, CTAS, AXIS)
    shared: gl.constexpr = _operand_layout(x.dtype.element_ty.primitive_bitwidth, CTAS, AXIS)
    values = gl.load(x + _offsets(ROWS, COLUMNS, registers))
    return gl.allocate_shared_memory(x.dtype.element_ty, [ROWS, COLUMNS], shared, values)


@gluon.jit
def one_mma(a, b, c, M: gl.constexpr, CTAS: gl.constexpr, A_IN_TENSOR_MEMORY: gl.constexpr):
    """M x 128 x 64 by one CTA or a pair, accumulating in c's type."""
    type: gl.constexpr = c.dtype.element_ty
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        (M // CTAS, 128), 32 // type.primitive_bitwidth, (CTAS, 1), two_ctas=CTAS == 2
    )
    if A_IN_TENSOR_MEMORY:
        packed: gl.constexpr = blackwell.TensorMemoryLayout((M, 64), col_stride=1)
        values = gl.load(a + _offsets(M, 64, blackwell.get_tmem_reg_layout(gl.float16, (M, 64), packed, 4)))
        left = blackwell.allocate_tensor_memory(gl.float16, [M, 64], packed, values)
    else:
        left = _to_shared(a, M, 64, CTAS, 0)
    right = _to_shared(b, 64, 128, CTAS, 1)
    total = blackwell.allocate_tensor_memory(type, [M, 128], layout)
    done = gl.allocate_shared_memory(gl.int64, [1], _barrier_layout(CTAS))
    mbarrier.init(done, 1)
    blackwell.fence_async_shared(cluster=CTAS == 2)
    if CTAS == 2:
        sync: gl.constexpr = "barrier.cluster.arrive; barrier.cluster.wait; mov.u32 $0, 0;"
        gl.inline_asm_elementwise(sync, "=r", [], gl.int32, False, 1)
    blackwell.tcgen05_mma(left, right, total, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    mbarrier.invalidate(done)
    registers: gl.constexpr = blackwell.get_tmem_reg_layout(
        type, (M, 128), layout, 4, cga_layout=_split(CTAS, 0)
    )
    gl.store(c + _offsets(M, 128, registers), total.load(registers))


@triton.jit
def matmul_making_descriptors(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    b = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BK, BN])
    c = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        total = tl.dot(a.load([m, k]), b.load([k, n]), total)
    c.store([m, n], total)


@triton.jit
def softmax(x, y, N, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * N + columns
    row = tl.load(x + at, mask=columns < N, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, weights / tl.sum(weights, 0), mask=columns < N)


@triton.jit
def causal_attention(q, k, v, out, scale, B: tl.constexpr, D: tl.constexpr):
    rows, dims = tl.program_id(0) * B + tl.arange(0, B), tl.arange(0, D)[None, :]
    queries = tl.load(q + rows[:, None] * D + dims)
    top, mass = tl.full((B,), -float("inf"), tl.float32), tl.zeros((B,), tl.float32)
    total = tl.zeros((B, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * B, B):
        keys = start + tl.arange(0, B)
        scores = tl.dot(queries, tl.trans(tl.load(k + keys[:, None] * D + dims))) * scale
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        top, mass = new_top, mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + keys[:, None] * D + dims), total * decay[:, None])
    tl.store(out + rows[:, None] * D + dims, total / mass[:, None])


@triton.jit
def sum_under_a_lock(x, total, lock, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * WIDTH + columns)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + columns, tl.load(total + columns) + row)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@functools.cache
def compiled(function, types, capability=90, aligned=True, num_ctas=1, **constants):
    """`types` lists those of the arguments that are not constants, separated by semicolons."""
    kinds = types.split(";")
    signature = dict(zip(function.arg_names, kinds, strict=False)) | dict.fromkeys(constants, "constexpr")
    hints = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(kinds) if aligned and kind[0] in "*i"}
    source = GluonASTSource if function.is_gluon() else ASTSource
    target = GPUTarget("cuda", capability, 32)
    return triton.compile(source(function, signature, constants, hints), target, {"num_ctas": num_ctas})


def descriptor(array, block):
    """The arguments that Triton's launcher makes of a tensor descriptor."""
    width = min(128, block[-1] * array.itemsize)
    strides = [stride // array.itemsize for stride in array.strides]
    return [sim.TensorMap(array, (*block[:-1], width // array.itemsize), width), *array.shape, *strides]


def launch(kernel, grid, args, scratch=None, ptx=None, **options):
    arguments = [*args, scratch, None]  # Triton adds two pointers to scratch memory.
    return sim.launch(
        ptx or kernel.asm["ptx"], grid=grid, shared_bytes=kernel.metadata.shared, args=arguments, **options
    )
