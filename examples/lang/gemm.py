"""C = A B^T. The compiler adds the copies, the pipeline and the warp roles."""

from mlsysc import lang
from mlsysc.lang import array, bf16


@lang.kernel
def gemm(a: array(bf16, "M", "K"), b: array(bf16, "N", "K"), *, rows=128, columns=256, depth=64):
    (m, k), n = a.shape, b.shape[0]
    c = lang.empty((m, n), a.dtype)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        row, column = i * rows, j * columns
        total = lang.zeros((rows, columns))
        for at in range(0, k, depth):
            total += a.load((row, at), (rows, depth)) @ b.load((column, at), (columns, depth)).T
        c.store((row, column), total)
    return c
