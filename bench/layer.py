"""Time a Llama-style decoder layer through `torch.compile(backend="mlsysc")` beside the default back end.

    python bench/layer.py [--batch 2 --length 4096] [--json FILE]

The width is 4096, the MLP's 14336, with 32 heads on 8, in bf16 and without gradients. Each contender is
compared with the same layer in f32: ours may be at most 1.25 times as far from it as eager PyTorch is.
"""

import argparse
import copy
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from products import captured, need_gpu
from torch import Tensor, nn
from torch.nn import functional

import mlsysc.torch  # noqa: F401 (It registers the back end.)
from mlsysc.runtime import gpus, timing

WIDTH, HIDDEN, HEADS, KEY_HEADS = 4096, 14336, 32, 8
HEAD = WIDTH // HEADS
ROPE_BASE = 500_000
MOST_ERROR = 1.25
PEER = "torch.compile"


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class DecoderLayer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.q, self.k, self.v = (
            nn.Linear(WIDTH, n * HEAD, bias=False) for n in (HEADS, KEY_HEADS, KEY_HEADS)
        )
        self.o, self.down = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(WIDTH, HIDDEN, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        y = self.before_attention(x)
        q, k, v = (
            layer(y).view(*x.shape[:2], -1, HEAD).transpose(1, 2) for layer in (self.q, self.k, self.v)
        )
        q, k = rotated(q, cos, sin), rotated(k, cos, sin)
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.o(seen.transpose(1, 2).flatten(2))
        y = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


def measure(batch: int, length: int, seconds: float) -> list[dict[str, Any]]:
    with torch.device("cuda"):
        layer, x = DecoderLayer().bfloat16(), torch.randn(batch, length, WIDTH).bfloat16()
    angles = torch.outer(torch.arange(length), ROPE_BASE ** -(torch.arange(0, HEAD, 2) / HEAD)).repeat(1, 2)
    inputs = x, angles.cos().to(x), angles.sin().to(x)
    exact = copy.deepcopy(layer).float()(*(each.float() for each in inputs))
    functions: dict[str, Callable[..., Tensor]] = {
        "eager": layer,
        PEER: torch.compile(layer, fullgraph=True),
        "mlsysc": torch.compile(layer, backend="mlsysc", fullgraph=True),
    }
    # Relative to what the layer adds, since the residual alone is most of the result.
    errors = {name: float((f(*inputs) - exact).norm() / (exact - x).norm()) for name, f in functions.items()}
    # The weights alone are eight times L2, so one set of inputs will do.
    contenders = {name: captured(function, [inputs]) for name, function in functions.items()}
    comparison = timing.compare(contenders, peer=PEER, seconds=seconds)
    return [
        {"name": name, "microseconds": 1e6 * comparison.seconds[name], "ratio": comparison.ratio(name)}
        | {"noise": comparison.noise, "error": errors[name]}
        for name in functions
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=3.0, help="GPU time for the comparison")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    need_gpu()
    torch.manual_seed(0)
    with torch.no_grad():
        rows = measure(options.batch, options.length, options.seconds)
    print(f"{gpus()[0].name}, {options.batch} x {options.length} tokens")
    print("                    us  ratio noise  error beside f32")
    for row in rows:
        print("{name:14}{microseconds:8.0f} {ratio:6.3f} {noise:5.1%}  {error:.2%}".format(**row))
    if options.json:
        options.json.write_text(json.dumps({"gpu": gpus()[0].name, "rows": rows}, indent=1) + "\n")
    eager, _, ours = (row["error"] for row in rows)
    if not ours <= MOST_ERROR * eager:
        sys.exit("error: the result of mlsysc is further from f32 than rounding explains")
    return 0


if __name__ == "__main__":
    sys.exit(main())
