"""Time the mixture-of-experts example, whose weights are in block-scaled fp8, from 1 token to 4096.

    python bench/moe.py [--tokens 64]... [--json FILE]

The layer has the sizes of Qwen3-30B-A3B. The peer is the same layer in bf16 on `torch._grouped_mm`, eager and
without host synchronisation. It reads twice the bytes, so the ratio includes what fp8 gains.
"""

import argparse
import json
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from products import captured, need_gpu, normal
from torch import Tensor

from mlsysc.runtime import gpus, timing

EXAMPLE = Path(__file__).parent.parent / "examples" / "moe.py"
EXPERTS, TOP, WIDTH, HIDDEN = 128, 8, 2048, 768
TOKENS = (1, 16, 128, 1024, 4096)
BLOCK = 128
SETS = 8
"""Each routes differently, so that few tokens do not find their experts in L2."""
MOST_ERROR = 0.06
"""The activations are rounded to fp8 twice."""


def weights(n: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """In fp8, their scales, and the same values in bf16."""
    values = normal(EXPERTS, n, k, dtype="float8_e4m3fn")
    scales = (0.5 + torch.rand(EXPERTS, n // BLOCK, k // BLOCK, device="cuda")) / k**0.5
    wide = values.float() * scales.repeat_interleave(BLOCK, 1).repeat_interleave(BLOCK, 2)
    return values, scales, wide.bfloat16()


def with_torch(x: Tensor, router: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
    logits, chosen = torch.mm(x, router.T, out_dtype=torch.float32).topk(TOP)
    experts, order = chosen.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(EXPERTS, device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // TOP], inner.mT, offs=ends).chunk(2, 1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, outer.mT, offs=ends)
    rows = torch.empty_like(rows).index_copy_(0, order, rows)
    return torch.bmm(logits.softmax(1).bfloat16()[:, None], rows.view(-1, TOP, WIDTH))[:, 0]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tokens", action="append", type=int, help="repeatable")
    parser.add_argument("--seconds", type=float, default=0.5, help="GPU time for each number of tokens")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    need_gpu()
    torch.manual_seed(0)
    router, inner, outer = (
        normal(EXPERTS, WIDTH) / WIDTH**0.5,
        weights(2 * HIDDEN, WIDTH),
        weights(WIDTH, HIDDEN),
    )
    ours = runpy.run_path(str(EXAMPLE))["MixtureOfExperts"](router, *inner[:2], *outer[:2], TOP)

    def peer(x: Tensor) -> Tensor:
        return with_torch(x, router, inner[2], outer[2])

    rows: list[dict[str, Any]] = []
    print(gpus()[0].name, "tokens       us TFLOP/s  peer us  ratio noise  error", sep="\n")
    for tokens in options.tokens or TOKENS:
        sets = [[normal(tokens, WIDTH)] for _ in range(SETS)]
        expected = peer(*sets[0]).float()
        if not (error := float((ours(*sets[0]) - expected).norm() / expected.norm())) < MOST_ERROR:
            sys.exit(f"error: at {tokens} tokens, the result is {error:.1%} from the peer's")
        contenders = {"ours": captured(ours, sets), "peer": captured(peer, sets)}
        comparison = timing.compare(contenders, peer="peer", seconds=options.seconds)
        time, peer_time = comparison.seconds["ours"], comparison.seconds["peer"]
        row = {"tokens": tokens, "microseconds": 1e6 * time, "peer_microseconds": 1e6 * peer_time}
        row |= {"tflops": 6 * tokens * TOP * WIDTH * HIDDEN / time / 1e12, "ratio": peer_time / time}
        rows.append(row | {"noise": comparison.noise, "error": error})
        figures = (
            "{tokens:6} {microseconds:8.1f} {tflops:7.0f} {peer_microseconds:8.1f} {ratio:6.2f} {noise:5.1%}"
        )
        print(figures.format(**rows[-1]), f"{error:6.1%}", flush=True)
    if options.json:
        options.json.write_text(json.dumps({"gpu": gpus()[0].name, "rows": rows}, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
