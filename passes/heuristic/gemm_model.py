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
LINE_BYTES = 128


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

    multiply: float = 7.18e6
    """Operations on 16-bit operands, in one SM."""
    shared: float = 2.82e5
    """Bytes that one SM's MMAs read from shared memory."""
    feed: float = 2e5
    """Bytes into one SM."""
    l2: float = 2.48e7
    dram: float = 3.1e6
    drain: float = 5.09e5
    """Bytes of results out of one SM."""
    step: float = 0.018
    """The least that one iteration takes."""
    item: float = 0.0275
    launch: float = 2.06
    second_launch: float = 1.18
    partial: float = 1.51e6
    """Bytes of partial sums that the second kernel reads."""
    cluster: float = 0.845
    straddle: float = 3.77
    """What a row costs L2 when it does not start on a line."""
    narrow: float = 0.161
    """Each extra panel of a result whose width is no multiple of 128 bytes."""
    multiply_power: float = 1.07e9
    """Like the three rates above, for the whole card at its power limit. These times add up."""
    shared_power: float = 3.33e8
    l2_power: float = 4.05e8
    staggered: float = 1.1
    """Stream-K's workers are at different places along K, and so share less in L2."""
    reread: float = 0.114
    """What an operand costs extra when several clusters read it, from both halves of L2."""
    crowd: float = 0.0975
    """How much DRAM slows down when all the SMs stream from it at once."""
    sharpness: float = 3.14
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
        in_sequence, busy = -(-tiles * steps // target.sms), target.sms
        partial_tiles = tiles % target.sms + target.sms
        in_sequence *= rates.staggered
        waves += 1

    def limit(*times: float) -> float:
        return float(sum(time**rates.sharpness for time in times) ** (1 / rates.sharpness))

    width = columns * sizes.products
    long, short = (
        (width, rows) if rows < WGMMA_ROWS else (rows, width)
    )  # Few rows are swapped with the columns.
    slice_bytes = depth * sizes.operand_bytes
    fetched = (min(rows, sizes.m) / across + width / down) * slice_bytes
    fetched *= rates.straddle if sizes.k * sizes.operand_bytes % LINE_BYTES else 1
    operations, read = long * short * slice_bytes, long / WGMMA_ROWS * (WGMMA_ROWS + short) * slice_bytes
    step = limit(
        operations / rates.multiply,
        read / rates.shared,
        (rows + width) * slice_bytes / rates.feed,
        fetched * busy / rates.l2,
        rates.step,
    )
    powered = (
        items
        * steps
        * (operations / rates.multiply_power + read / rates.shared_power + fetched / rates.l2_power)
    )
    left, right = (
        sizes.batch * n * sizes.k * sizes.operand_bytes for n in (sizes.m, sizes.n * sizes.products)
    )
    readers = -(-sizes.n // (columns * across)), -(-sizes.m // (rows * down))
    operands = sum(
        size * (1 + rates.reread * (1 - 1 / max(n, 1)))
        for size, n in zip((left, right), readers, strict=True)
    )
    stored = rows * (width * SUM_BYTES if schedule.split_k > 1 else columns * sizes.result_bytes)
    row_bytes = columns * sizes.result_bytes
    panels = row_bytes // math.gcd(row_bytes, LINE_BYTES) - row_bytes // LINE_BYTES
    epilogues = (1 if schedule.ping_pong else waves) * (
        rates.item + stored / rates.drain + panels * rates.narrow
    )
    traffic = operands + sizes.batch * sizes.m * sizes.n * sizes.result_bytes
    total = rates.launch + limit(
        in_sequence * step + epilogues, powered, traffic / rates.dram * (1 + rates.crowd * busy / target.sms)
    )
    if partial_tiles:
        total += rates.second_launch + partial_tiles * rows * width * SUM_BYTES / rates.partial
    return total + (rates.cluster if down * across > 1 else 0)


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
