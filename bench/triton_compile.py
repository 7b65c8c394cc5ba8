"""The peer of overhead.py: a process that compiles one TMA GEMM for Hopper in Triton. It needs no GPU."""

# mypy: ignore-errors

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

ROWS, COLUMNS, DEPTH = 128, 256, 64


@triton.jit
def kernel(a, b, c, k, rows: tl.constexpr, columns: tl.constexpr, depth: tl.constexpr):
    row, column = tl.program_id(0) * rows, tl.program_id(1) * columns
    total = tl.zeros((rows, columns), tl.float32)
    for at in range(0, k, depth):
        total = tl.dot(a.load([row, at]), b.load([column, at]).T, total)
    c.store([row, column], total.to(tl.bfloat16))


def main() -> None:
    tiles = {"a": (ROWS, DEPTH), "b": (COLUMNS, DEPTH), "c": (ROWS, COLUMNS)}
    constants = {"rows": ROWS, "columns": COLUMNS, "depth": DEPTH}
    types = {name: f"tensordesc<bf16[{m}, {n}]>" for name, (m, n) in tiles.items()}
    source = triton.compiler.ASTSource(
        kernel, types | {"k": "i32"} | dict.fromkeys(constants, "constexpr"), constants
    )
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 8, "num_stages": 3})
    assert "cp.async.bulk.tensor" in compiled.asm["ptx"] and compiled.asm["cubin"]


if __name__ == "__main__":
    main()
