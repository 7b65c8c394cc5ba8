"""Random ops as pure functions of a seed, which PyTorch's generator draws at each call.

So they fuse with their neighbours, `torch.manual_seed` repeats them, and a CUDA graph draws anew at each
replay. As under Inductor, the numbers are not those of eager PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

SEED_RANGE = -(2**63), 2**63 - 1
# Philox4x32-10, as in `tile.random`.
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_WORD = 2**32 - 1


def new_seed(device: torch.device) -> Tensor:
    return torch.ops.aten.randint.low(*SEED_RANGE, [], dtype=torch.int64, device=device)


def fraction_bits(dtype: torch.dtype) -> int:
    """No more than the type holds, so that no fraction rounds up to 1."""
    return 1 - round(math.log2(max(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps)))


def _fractions(seed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """What the table's entries compute, for a graph that leaves these ops to PyTorch."""
    count, bits = math.prod(shape), fraction_bits(dtype)
    counter = torch.arange(-(-count // 4), device=seed.device)
    a, b, c, d, keys = counter & _WORD, counter >> 32, counter * 0, counter * 0, [seed, seed >> 32]
    for _ in range(_ROUNDS):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        words = (second >> 32) ^ b ^ keys[0], second, (first >> 32) ^ d ^ keys[1], first
        a, b, c, d = (word & _WORD for word in words)
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return (torch.stack([a, b, c, d], 1).flatten()[:count].view(shape) >> (32 - bits)).float() * 2.0**-bits


def _distribution(function: Callable[..., Tensor]) -> Any:
    schema = "(Tensor seed, SymInt[] shape, ScalarType dtype) -> Tensor"
    op = torch.library.custom_op(f"mlsysc::{function.__name__}", function, mutates_args=(), schema=schema)
    op.register_fake(lambda seed, shape, dtype: seed.new_empty(shape, dtype=dtype))
    return op


@_distribution
def uniform(seed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _fractions(seed, shape, dtype).to(dtype)


@_distribution
def normal(seed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """By Box and Muller's transform."""
    distance, angle = _fractions(seed, [*shape, 2], torch.float32).unbind(-1)
    return ((2 * (1 - distance).log()).abs().sqrt() * (angle * math.tau).cos()).to(dtype)
