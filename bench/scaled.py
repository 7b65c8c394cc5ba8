"""Time fp8 products with scales by tensor, by row and by block beside `torch._scaled_mm`.

    python bench/scaled.py [--only tensor] [--only 8192] [--schedule default --schedule stages=4]

The peer accumulates accurately. For block scales it still has one scale a tensor, and PyTorch's own
block-scaled product is timed beside both. A ratio above 1 means faster than the peer.
"""

import functools
import sys
from typing import Any

from products import Case, normal, parser_for, run

SIZES = (4096, 8192)
BLOCK = 128


def _arrays(size: int, grain: str) -> dict[str, Any]:
    import torch

    blocks = size // BLOCK
    shapes = {"tensor": [(), ()], "row": [(size, 1), (1, size)], "block": [(size, blocks), (blocks, blocks)]}
    a_scale, b_scale = (0.5 + torch.rand(shape, device="cuda") for shape in shapes[grain])
    if grain == "block":  # PyTorch takes these only column by column.
        a_scale, b_scale = a_scale.T.contiguous().T, b_scale.T.contiguous().T
    a, b = (normal(size, size, dtype="float8_e4m3fn") for _ in range(2))
    return {"a": a, "b": b.T, "a_scale": a_scale, "b_scale": b_scale}


def _scaled(factor: Any, scale: Any) -> Any:
    for axis, extent in enumerate(scale.shape):
        scale = scale.repeat_interleave(factor.shape[axis] // extent, axis)
    return factor.double() * scale


def _with_torch(a: Any, b: Any, a_scale: Any, b_scale: Any, out: Any) -> Any:
    import torch

    return torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=out.dtype, use_fast_accum=False, out=out)


def _with_first_scales(a: Any, b: Any, a_scale: Any, b_scale: Any, out: Any) -> Any:
    return _with_torch(a, b, a_scale[0, 0], b_scale[0, 0], out)


def main() -> int:
    cases = [
        Case(
            grain,
            f"e4m3 {size}^3, scales by {grain}",
            2 * size**3,
            functools.partial(_arrays, size, grain),
            lambda a, b, a_scale, b_scale: _scaled(a, a_scale) @ _scaled(b, b_scale),
            _with_first_scales if grain == "block" else _with_torch,
            {"PyTorch with block scales": _with_torch} if grain == "block" else {},
        )
        for grain in ("tensor", "row", "block")
        for size in SIZES
    ]
    return run(cases, parser_for(__doc__).parse_args())


if __name__ == "__main__":
    sys.exit(main())
