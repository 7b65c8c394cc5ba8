"""Programs from torch-mlir agree with the PyTorch functions that they were exported from.

The other tests compare with our own evaluator, which could share a misreading of the IR with the compiler.
"""

from pathlib import Path

import pytest

import mlsysc

INPUTS = Path(__file__).resolve().parents[1] / "inputs"
SHAPES = {
    "mm": [(256, 192), (192, 320)],
    "bmm": [(3, 128, 64), (3, 64, 136)],
    "linear_gelu": [(256, 192), (320, 192), (320,)],
    "swiglu_mlp": [(128, 128), (384, 128), (384, 128), (128, 384)],
    "sdpa": [(1, 2, 128, 64)] * 3,
}
# The programs round to f16 up to four times on the way, each time by at most 2^-11 of the value.
RTOL = 4 * 2**-11


def exported_from(torch, name):
    f = torch.nn.functional
    return {
        "mm": torch.mm,
        "bmm": torch.bmm,
        "linear_gelu": lambda x, w, b: f.gelu(f.linear(x, w, b)),
        "swiglu_mlp": lambda x, g, u, d: f.linear(f.silu(f.linear(x, g)) * f.linear(x, u), d),
        "sdpa": lambda q, k, v: f.scaled_dot_product_attention(q, k, v, is_causal=True),
    }[name]


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", SHAPES)
def test_matches_pytorch(name, device):
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(0)
    arguments = [(torch.randn(shape, generator=generator) / 2).half() for shape in SHAPES[name]]
    expected = exported_from(torch, name)(*(argument.double() for argument in arguments))

    result = mlsysc.compile(INPUTS / f"{name}.mlir", target="sm_90a")(*arguments, device=device)

    assert result.dtype == torch.float16
    # Where a sum cancels, its error follows the size of its terms, so that of a typical result.
    typical = expected.square().mean().sqrt().item()
    torch.testing.assert_close(result.double(), expected, rtol=RTOL, atol=RTOL * typical)
