"""Time `mlsysc.ops.matmul` beside cuBLAS on layers of real models, drawn at random with their token counts.

    python bench/models.py [--seed 0] [--count 20] [--list]

A ratio is the peer's time over ours: above 1, ours is faster. It needs a GPU and a CUDA build of PyTorch.
"""

import math
import random
import sys
from typing import Any

from products import Case, normal, parser_for, run

# The width; the widths of all query heads and of all key heads; the MLP's width, and its input projections.
MODELS = {
    "gpt2-xl": (1600, 1600, 1600, 6400, 1),
    "bert-large": (1024, 1024, 1024, 4096, 1),
    "vit-huge": (1280, 1280, 1280, 5120, 1),
    "llama2-7b": (4096, 4096, 4096, 11008, 2),
    "llama2-13b": (5120, 5120, 5120, 13824, 2),
    "llama3.2-1b": (2048, 2048, 512, 8192, 2),
    "llama3-8b": (4096, 4096, 1024, 14336, 2),
    "llama3-70b": (8192, 8192, 1024, 28672, 2),
    "qwen2.5-1.5b": (1536, 1536, 256, 8960, 2),
    "qwen2.5-7b": (3584, 3584, 512, 18944, 2),
    "gemma2-9b": (3584, 4096, 2048, 14336, 2),
    "phi3-mini": (3072, 3072, 3072, 8192, 2),
}
MOST_TOKENS = 8192


def layers() -> dict[str, tuple[int, int]]:
    """The N and K of each."""
    return {
        f"{model} {layer}": sizes
        for model, (width, queries, keys, hidden, inputs) in MODELS.items()
        for layer, sizes in {
            "qkv": (queries + 2 * keys, width),
            "out": (width, queries),
            "up": (inputs * hidden, width),
            "down": (width, hidden),
        }.items()
    }


def draw(seed: int, count: int) -> list[tuple[str, int, int, int]]:
    """Token counts are spread evenly over the orders of magnitude, from decoding to long prompts."""
    chance = random.Random(seed)
    chosen = chance.sample(sorted(layers().items()), count)
    return [(name, round(2 ** chance.uniform(0, math.log2(MOST_TOKENS))), n, k) for name, (n, k) in chosen]


def _with_cublas(a: Any, b: Any, out: Any) -> Any:
    import torch

    return torch.mm(a, b, out=out)


def _case(name: str, m: int, n: int, k: int) -> Case:
    return Case(
        "models",
        f"{name} {m}x{n}x{k}",
        2 * m * n * k,
        lambda: {"a": normal(m, k), "b": normal(n, k).T},
        lambda a, b: a.double() @ b.double(),
        _with_cublas,
    )


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20, choices=range(1, len(layers()) + 1), metavar="N")
    parser.add_argument("--list", action="store_true", help="only print the shapes, which needs no GPU")
    options = parser.parse_args()
    cases = [_case(*drawn) for drawn in draw(options.seed, options.count)]
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    return run(cases, options)


if __name__ == "__main__":
    sys.exit(main())
