"""How long a contraction takes under a schedule: a model of waves, bytes and limits.

Times are in microseconds. The rates are those of an H100 under sustained load, and other targets are
taken to have the same proportions. docs/performance.md says how they were fitted.
"""

import math
from dataclasses import dataclass

from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import Target
from mlsysc.passes.analysis.mma import WGMMA_ROWS

SUM_BYTES = 4


@dataclass(frozen=True)
class Sizes:
    """`batch` products of M x K by K x N, with `products` accumulators that share the left operand."""

    batch: int
    m: int
    n: int
    k: int
    operand_bytes: int
    result_bytes: int
    products: int = 1


@dataclass(frozen=True)
class Rates:
    """Bytes or operations in a microsecond, and fixed costs in microseconds."""

    multiply: float = 5.6e6
    """Operations on 16-bit operands, in one SM."""
    shared: float = 2.2e5
    """Bytes that one SM's MMAs read from shared memory."""
    feed: float = 9.0e4
    """Bytes into one SM."""
    l2: float = 5.5e6
    dram: float = 2.8e6
    drain: float = 6.0e4
    """Bytes of results out of one SM."""
    step: float = 0.08
    """The least that one iteration takes."""
    item: float = 0.3
    launch: float = 2.0
    second_launch: float = 1.5
    partial: float = 3.0e6
    """Bytes of partial sums that the second kernel reads."""
    cluster: float = 0.3
    sharpness: float = 4.0
    """Limits that are close to each other hurt together: they combine as this norm, not as a maximum."""


RATES = Rates()


def microseconds(sizes: Sizes, schedule: Schedule, target: Target, rates: Rates = RATES) -> float:
    """The time of one call whose operands start in DRAM."""
    (rows, columns, depth), (down, across) = schedule.tile, schedule.cluster
    tiles = sizes.batch * _round_up(-(-sizes.m // rows), down) * _round_up(-(-sizes.n // columns), across)
    steps, items = -(-sizes.k // (depth * schedule.split_k)), tiles * schedule.split_k
    waves, busy = max(-(-items // target.sms), 1), max(min(items, target.sms), 1)
    partial_tiles = items if schedule.split_k > 1 else 0
    in_sequence: float = waves * steps
    if schedule.stream_k:
        in_sequence, busy, partial_tiles = -(-tiles * steps // target.sms), target.sms, tiles % target.sms + target.sms
        waves += 1

    def limit(*times: float) -> float:
        return float(sum(time**rates.sharpness for time in times) ** (1 / rates.sharpness))

    width = columns * sizes.products
    long, short = (width, rows) if rows < WGMMA_ROWS else (rows, width)  # Few rows are swapped with the columns.
    slice_bytes = depth * sizes.operand_bytes
    fetched = (min(rows, sizes.m) / across + width / down) * slice_bytes
    step = limit(
        long * short * slice_bytes / rates.multiply,
        long / WGMMA_ROWS * (WGMMA_ROWS + short) * slice_bytes / rates.shared,
        (rows + width) * slice_bytes / rates.feed,
        fetched * busy / rates.l2,
        rates.step,
    )
    operands = sizes.batch * (sizes.m + sizes.n * sizes.products) * sizes.k * sizes.operand_bytes
    stored = rows * (width * SUM_BYTES if schedule.split_k > 1 else columns * sizes.result_bytes)
    epilogues = (1 if schedule.ping_pong else waves) * (rates.item + stored / rates.drain)
    traffic = operands + sizes.batch * sizes.m * sizes.n * sizes.result_bytes
    total = rates.launch + limit(in_sequence * step + epilogues, traffic / rates.dram)
    if partial_tiles:
        total += rates.second_launch + partial_tiles * rows * width * SUM_BYTES / rates.partial
    return total + (rates.cluster if down * across > 1 else 0)


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
