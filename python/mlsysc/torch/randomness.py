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
# Philox-2x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
MULTIPLIER, KEY_STEP, ROUNDS = 0xD256D193, 0x9E3779B9, 10
_WORD = 2**32 - 1


def new_seed(device: torch.device) -> Tensor:
    return torch.ops.aten.randint.low(*SEED_RANGE, [], dtype=torch.int64, device=device)


def fraction_bits(dtype: torch.dtype) -> int:
    """No more than the type holds, so that no fraction rounds up to 1."""
    return 1 - round(math.log2(max(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps)))


def _fractions(seed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> list[Tensor]:
    """What the table's entries compute, for a graph that leaves these ops to PyTorch."""
    position = torch.arange(math.prod(shape), device=seed.device).view(shape)
    key, left, right = seed, position & _WORD, (seed ^ position) >> 32
    for _ in range(ROUNDS):
        product = left * MULTIPLIER
        left, right, key = ((product >> 32) ^ key ^ right) & _WORD, product & _WORD, key + KEY_STEP
    bits = fraction_bits(dtype)
    return [(word >> (32 - bits)).float() * 2.0**-bits for word in (left, right)]


def _distribution(function: Callable[..., Tensor]) -> Any:
    schema = "(Tensor seed, SymInt[] shape, ScalarType dtype) -> Tensor"
    op = torch.library.custom_op(f"mlsysc::{function.__name__}", function, mutates_args=(), schema=schema)
    op.register_fake(lambda seed, shape, dtype: seed.new_empty(shape, dtype=dtype))
    return op


@_distribution
def uniform(seed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return _fractions(seed, shape, dtype)[0].to(dtype)


@_distribution
def normal(seed: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """By Box and Muller's transform."""
    distance, angle = _fractions(seed, shape, torch.float32)
    return ((2 * (1 - distance).log()).abs().sqrt() * (angle * math.tau).cos()).to(dtype)
