"""Kernels that other compilers make, generated when the tests run."""

import functools

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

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
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in tl.range(0, K, BK, warp_specialize=True):
        total = tl.dot(a.load([m, k]), b.load([k, n]), total)
    tl.store(c + (m + tl.arange(0, BM)[:, None]) * N + n + tl.arange(0, BN)[None, :], total)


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
def compiled(function, types, capability=90, aligned=True, num_warps=4, **constants):
    """`types` lists those of the arguments that are not constants, separated by semicolons."""
    kinds = types.split(";")
    signature = dict(zip(function.arg_names, kinds, strict=False)) | dict.fromkeys(constants, "constexpr")
    hints = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(kinds) if aligned and kind[0] in "*i"}
    source = GluonASTSource if function.is_gluon() else ASTSource
    target = GPUTarget("cuda", capability, 32)
    return triton.compile(source(function, signature, constants, hints), target, {"num_warps": num_warps})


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
