"""Time products with fused epilogues beside eager PyTorch, in bf16.

    python bench/fused.py [--only gelu] [--schedule default --schedule ping_pong=1]

GELU is the exact one, with erf. A ratio above 1 means faster than the peer.
"""

import sys
from typing import Any

from products import Case, normal, parser_for, run

TOKENS, WIDTH, HIDDEN = 8192, 4096, 14336


def _linear_gelu(a: Any, b: Any, bias: Any, residual: Any, out: Any = None) -> Any:
    import torch

    return torch.add(torch.nn.functional.gelu(torch.nn.functional.linear(a, b.T, bias)), residual, out=out)


def _gated(a: Any, b: Any, gate: Any, out: Any = None) -> Any:
    import torch

    return torch.mul(torch.nn.functional.silu(a @ gate), a @ b, out=out)


def _product_alone(a: Any, b: Any, out: Any, **_: Any) -> Any:
    import torch

    return torch.mm(a, b, out=out)


def _in_float64(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: array.double() for name, array in arrays.items()}


CASES = [
    Case(
        "gelu",
        f"gelu(x W^T + b) + r {TOKENS}x{WIDTH}x{WIDTH}",
        2 * TOKENS * WIDTH * WIDTH,
        lambda: {
            "a": normal(TOKENS, WIDTH),
            "b": normal(WIDTH, WIDTH).T,
            "bias": normal(WIDTH),
            "residual": normal(TOKENS, WIDTH),
        },
        lambda **arrays: _linear_gelu(**_in_float64(arrays)),
        _linear_gelu,
        {"cuBLAS, the product alone": _product_alone},
        activation="gelu",
    ),
    Case(
        "silu",
        f"silu(x G^T) * (x U^T) {TOKENS}x{HIDDEN}x{WIDTH}",
        4 * TOKENS * HIDDEN * WIDTH,
        lambda: {"a": normal(TOKENS, WIDTH), "b": normal(HIDDEN, WIDTH).T, "gate": normal(HIDDEN, WIDTH).T},
        lambda **arrays: _gated(**_in_float64(arrays)),
        _gated,
        activation="silu",
    ),
]

if __name__ == "__main__":
    sys.exit(run(CASES, parser_for(__doc__).parse_args()))
