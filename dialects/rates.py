"""How fast one SM of each target is. The planner and `mlsysc estimate` share these figures.

They are in cycles, from NVIDIA's table of instruction throughputs, from Luo et al., "Dissecting the NVIDIA
Hopper Architecture through Microbenchmarking" (arXiv 2501.12084), and from `bench/estimates/micro.py`. Only
Hopper's have been compared with a card.
"""

from dataclasses import dataclass, replace

from mlsysc.dialects.target import Target


@dataclass(frozen=True)
class Rates:
    """What one SM does in a cycle, and how many cycles a result takes."""

    tensor_flops: float = 4096
    """Of 16-bit operands, on the widest MMA. Narrower operands are faster in proportion."""
    sync_share: float = 0.63
    """The part of that which mma.sync reaches."""
    issue_lanes: float = 128
    """Instructions of single threads, of any kind. f32 arithmetic can use them all."""
    integer_lanes: float = 64
    """Integer arithmetic, logic, comparisons, maxima and conversions in pairs."""
    special_lanes: float = 16
    """Exponentials, logarithms, reciprocals and roots."""
    shared_bytes: float = 128
    l2_bytes: float = 35
    dram_bytes: float = 13
    shuffle_latency: float = 29
    """Of a shuffle, or a read of shared memory."""
    arithmetic_latency: float = 4.1
    special_latency: float = 17
    sync_latency: float = 24
    """Of one mma.sync."""
    barrier_latency: float = 40
    mma_latency: float = 64
    """From the end of an asynchronous MMA's work until a waiting thread goes on."""
    load_latency: float = 900
    """From the start of a copy from DRAM until its first bytes can be read."""
    megahertz: float = 1750


_HOPPER = Rates()


def rates_of(target: Target) -> Rates:
    """Hopper's figures, with the tensor cores that the target has."""
    if target.tensor_columns:
        return replace(_HOPPER, tensor_flops=8192, sync_share=0.25)
    return _HOPPER if target.wgmma else replace(_HOPPER, tensor_flops=2048, sync_share=1)
