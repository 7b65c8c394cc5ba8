"""Time `mlsysc.ops.grouped_matmul` beside `torch._grouped_mm`, in bf16.

    python bench/grouped.py [--only equal] [--schedule default --schedule cluster=1x2]

The groups are equal, or as they fall when each token picks one at random. A ratio above 1 means faster.
"""

import functools
import itertools
import sys
from typing import Any

import numpy as np
from products import Case, normal, parser_for, run

# Groups, tokens, N, K and how the tokens are shared.
SUITE = [
    (16, 16384, 4096, 4096, "equal"),
    (16, 16384, 4096, 4096, "random"),
    (64, 8192, 2048, 2048, "random"),
    (64, 512, 2048, 2048, "random"),
]


def _arrays(groups: int, tokens: int, n: int, k: int, sharing: str) -> dict[str, Any]:
    import torch

    drawn = np.random.default_rng(0).multinomial(tokens, [1 / groups] * groups)
    sizes = np.full(groups, tokens // groups) if sharing == "equal" else drawn
    offsets = torch.tensor(np.cumsum(sizes), dtype=torch.int32, device="cuda")
    return {"a": normal(tokens, k), "b": normal(groups, n, k).mT, "offsets": offsets}


def _reference(a: Any, b: Any, offsets: Any) -> Any:
    import torch

    spans = itertools.pairwise([0, *offsets.tolist()])
    return torch.cat(
        [a[start:end].double() @ own.double() for (start, end), own in zip(spans, b, strict=True)]
    )


def _with_torch(a: Any, b: Any, offsets: Any, out: Any) -> Any:
    import torch

    return torch._grouped_mm(a, b, offs=offsets)


CASES = [
    Case(
        "grouped",
        f"{groups} {sharing} groups {tokens}x{n}x{k}",
        2 * tokens * n * k,
        functools.partial(_arrays, groups, tokens, n, k, sharing),
        _reference,
        _with_torch,
    )
    for groups, tokens, n, k, sharing in SUITE
]

if __name__ == "__main__":
    sys.exit(run(CASES, parser_for(__doc__).parse_args()))
