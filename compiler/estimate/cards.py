"""What the estimate knows of a card beyond the rates of one SM, which are in `dialects/rates.py`.

Latencies and DRAM's rate are from `bench/estimates/micro.py`. Those marked as fitted were adjusted on the
calibration cases of `bench/estimates/cases.py`.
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
    l2_capacity: float = 30e6
    """What stays in L2 from one launch to the next."""
    port_bytes: float = 90
    """Between one SM and L2, in a cycle. Fitted."""
    l2_bytes: float = 7000
    """Between all the SMs and L2, in a cycle. Fitted."""
    store_cost: float = 1.5
    """Of a byte that goes to L2, beside one that comes from it. Fitted."""
    l2_latency: float = 280
    dram_latency: float = 660
    tma_latency: float = 90
    """More than a load's."""
    congestion: float = 0.5
    """What a card whose memory is fully busy adds to those latencies, as a share. Fitted."""
    cluster_latency: float = 400
    cta_latency: float = 400
    """From the exit of a CTA to the start of the next. Fitted."""
    launch_microseconds: float = 1.5
    """Fitted."""
    unhidden: float = 0.3
    """The share of a phase's dependent latency that its other instructions do not fill. Fitted."""
    event_cycles: float = 8
    """Of a signal, or a wait that passes. Fitted."""
    tensor_power: float = 0.5
    """The next four say what each unit at full load adds to the cycle time, less `spare_power`. Fitted."""
    issue_power: float = 0.1
    l2_power: float = 0.1
    dram_power: float = 0.1
    spare_power: float = 0.25


_H200 = Card("H200", dram_gigabytes=4300)
CARDS = {"h100": replace(_H200, name="H100", dram_gigabytes=3000), "h200": _H200}
