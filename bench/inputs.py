"""Time torch-mlir's linear_gelu and sdpa, enlarged to a model's sizes, beside the same work by mlsysc.ops.

    python bench/inputs.py [--json inputs.json]

A ratio is the time of the op over that of the compiled function. It needs a GPU and a CUDA build of PyTorch.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lang import Case, normal, run

import mlsysc

INPUTS = Path(__file__).parent.parent / "test" / "inputs"
TOKENS, WIDTH = 8192, 4096
BATCH, HEADS, LENGTH, DIM = 4, 16, 4096, 128


def resized(text: str, sizes: dict[int, int]) -> str:
    """`text` with other sizes in its types and reshapes, as torch-mlir would export it for those."""

    def resize(shape: re.Match[str]) -> str:
        return re.sub(r"\d+", lambda size: str(sizes.get(int(size[0]), size[0])), shape[0])

    return re.sub(r"(?<=tensor<)(\d+x)+|(?<=output_shape )\[.*?\]", resize, text)


def linear_gelu() -> str:
    return resized((INPUTS / "linear_gelu.mlir").read_text(), {256: TOKENS, 192: WIDTH, 320: WIDTH})


def sdpa() -> str:
    text = resized((INPUTS / "sdpa.mlir").read_text(), {128: LENGTH, 64: DIM})
    text = text.replace("<2x", f"<{BATCH * HEADS}x").replace("<1x2x", f"<{BATCH}x{HEADS}x")
    text = text.replace("[1, 2, ", f"[{BATCH}, {HEADS}, ")
    return re.sub(r"0\.3535\d+", repr(DIM**-0.25), text)


def cases() -> Iterator[Case]:
    import torch
    from torch.nn import functional

    def matmul(x: Any, w: Any, b: Any, out: Any) -> Any:
        return mlsysc.ops.matmul(x, w.T, bias=b, activation="gelu", out=out)

    def attention(q: Any, k: Any, v: Any, out: Any) -> Any:
        return mlsysc.ops.attention(q, k, v, causal="top_left", out=out)

    arguments = [normal(*shape, dtype=torch.float16) for shape in ((TOKENS, WIDTH), (WIDTH, WIDTH), (WIDTH,))]
    arguments[1] *= WIDTH**-0.5
    reference = functional.gelu(functional.linear(*(x.double() for x in arguments)))
    yield Case("linear_gelu", linear_gelu(), arguments, reference, "ops.matmul", matmul)

    arguments = [normal(BATCH, HEADS, LENGTH, DIM, dtype=torch.float16) for _ in range(3)]
    entries = zip(*(x.double() for x in arguments), strict=True)
    reference = torch.stack([functional.scaled_dot_product_attention(*x, is_causal=True) for x in entries])
    yield Case("sdpa", sdpa(), arguments, reference, "ops.attention", attention)


if __name__ == "__main__":
    sys.exit(run(cases, __doc__))
