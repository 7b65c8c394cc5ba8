"""The peer of mma_sync.py: C = A B^T in Triton, for sizes that its tiles divide, so with no masks."""

# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def kernel(
    a,
    b,
    c,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
    group: tl.constexpr,
):
    i, j = tl.swizzle2d(
        tl.program_id(0) // (n // columns), tl.program_id(0) % (n // columns), m // rows, n // columns, group
    )
    row, column, along = (
        i * rows + tl.arange(0, rows),
        j * columns + tl.arange(0, columns),
        tl.arange(0, depth),
    )
    a += row[:, None] * k + along[None, :]
    b += column[None, :] * k + along[:, None]
    total = tl.zeros((rows, columns), tl.float32)
    for _ in range(k // depth):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += depth
        b += depth
    tl.store(c + row[:, None] * n + column[None, :], total.to(c.dtype.element_ty))
