"""What the estimate knows of a card beyond the rates of one SM, which are in `dialects/rates.py`.

The latencies of L2, DRAM and TMA and the rate of DRAM are from `bench/estimates/micro.py` on an H200. Those
marked as fitted are from `bench/estimates/fit.py`, on an H100's calibration pairs. The rest are guesses. The
two cards differ only in DRAM, whose rate for the H100 is scaled by the ratio of their data sheets.
"""

from dataclasses import dataclass, field, replace

from mlsysc.dialects.rates import Rates


@dataclass(frozen=True)
class Card:
    """Latencies are in cycles."""

    name: str
    dram_gigabytes: float
    """In a second."""
    rates: Rates = field(default_factory=Rates)
    sms: int = 132
    megahertz: float = 1980
    dram_share: float = 0.957
    """Of that rate, which kernels reach. Fitted."""
    l2_capacity: float = 30e6
    """What stays in L2 from one launch to the next."""
    port_bytes: float = 49.8
    """Between one SM and L2, in a cycle. Fitted."""
    l2_bytes: float = 10000
    """Between all the SMs and L2, in a cycle. Neighbouring SMs share what they both ask for."""
    store_cost: float = 2.74
    """Of a byte that goes to L2, beside one that comes from it. Fitted."""
    l2_latency: float = 280
    dram_latency: float = 660
    tma_latency: float = 90
    """More than a load's."""
    congestion: float = 0.369
    """What a card whose memory is fully busy adds to those latencies, as a share. Fitted."""
    cluster_latency: float = 400
    cta_latency: float = 344
    """From the exit of a CTA to the start of the next. Fitted."""
    launch_microseconds: float = 1.12
    """Fitted."""
    unhidden: float = 0.168
    """The share of a phase's dependent latency that its other instructions do not fill. Fitted."""
    extra_instructions: float = 0.0595
    """What ptxas adds to the PTX's, as a share. Fitted."""
    crowding: float = 0.166
    """The share of the slower units' time in which a scheduler issues nothing else. Fitted."""
    stalling: float = 0.424
    """The share of it in which the warp that uses them issues nothing else. Fitted."""
    turn: float = 1.1
    """How many instructions each other warp of a scheduler issues between two of one's own. Fitted."""
    interference: float = 0.378
    """What other warps on its scheduler add to a phase, even where no unit is full. Fitted."""
    line_cycles: float = 2.05
    """Of the path to L2, for each line that a thread's store touches. Fitted."""
    lone_cycles: float = 2.07
    """Between two instructions of one warp. Fitted."""
    mma_queue: float = 420
    """The cycles of wgmma that a warp can start before it stalls. Fitted."""
    tail: float = 0.0862
    """What each doubling of a request's lines adds to its latency, since the slowest counts. Fitted."""
    sharing: float = 0.283
    """With a share s of misses, a request waits for DRAM with the chance s to this power. Fitted."""
    event_cycles: float = 7.26
    """Of a signal, or a wait that passes. Fitted."""
    tensor_power: float = 0.545
    """What each unit at full load adds to the cycle time, less `spare_power`. Fitted, but for L2 and DRAM."""
    issue_power: float = 0.165
    l2_power: float = 0.1
    dram_power: float = 0.1
    spare_power: float = 0.0861


_H200 = Card("H200", dram_gigabytes=4300)
CARDS = {"h100": replace(_H200, name="H100", dram_gigabytes=3000), "h200": _H200}
