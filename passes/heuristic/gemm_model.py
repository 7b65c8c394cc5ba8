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
L2_BYTES = 50 * 2**20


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

    multiply: float = 6.81e6
    """Operations on 16-bit operands, in one SM."""
    shared: float = 3.5e5
    """Bytes that one SM's MMAs read from shared memory."""
    feed: float = 1.76e5
    """Bytes into one SM."""
    l2: float = 2.52e7
    dram: float = 3.41e6
    drain: float = 7.1e5
    """Bytes of results out of one SM."""
    item: float = 0.0918
    launch: float = 1.97
    second_launch: float = 1.32
    partial: float = 1.33e6
    """Bytes of partial sums that the second kernel reads."""
    cluster: float = 0.232
    straddle: float = 3.08
    """What a row costs L2 when it does not start on a line."""
    narrow: float = 0.012
    """Each extra panel of a result whose width is no multiple of 128 bytes."""
    multiply_power: float = 1.33e9
    """Like `multiply` and `shared`, for the whole card at its power limit. The two times add up."""
    shared_power: float = 3.28e8
    staggered: float = 1.12
    """Stream-K's workers are at different places along K, and so share less in L2."""
    reread: float = 0.0698
    """What an operand costs extra when several clusters read it, from both halves of L2."""
    crowd: float = 0.224
    """How much DRAM slows down when all the SMs stream from it at once."""
    swapped: float = 0.265
    """The extra of a transposed epilogue, for 64 rows."""
    coupling: float = 1.02
    """In a cluster, each CTA waits for the slowest."""
    outside: float = 1.31e5
    """Bytes of zeros that TMA fills in at an edge, in one SM."""
    drifting: float = 8.5e6
    """Bytes from L2 when there are several waves and the operands do not fit in it."""
    sharpness: float = 2.73
    """Limits that are close to each other hurt together: they combine as this norm, not as a maximum."""


RATES = Rates()


def microseconds(sizes: Sizes, schedule: Schedule, target: Target, rates: Rates = RATES) -> float:
    """The time of one call whose operands start in DRAM."""
    (rows, columns, depth), (down, across) = schedule.tile, schedule.cluster
    tiles = sizes.batch * _round_up(-(-sizes.m // rows), down) * _round_up(-(-sizes.n // columns), across)
    steps, items = -(-sizes.k // (depth * schedule.split_k)), tiles * schedule.split_k
    waves, busy = -(-items // target.sms), min(items, target.sms)
    in_sequence, partial_tiles = float(waves * steps), items if schedule.split_k > 1 else 0
    if schedule.stream_k:
        in_sequence, partial_tiles = (
            tiles * steps / target.sms * rates.staggered,
            tiles % target.sms + target.sms,
        )
        waves, busy = waves + 1, target.sms

    step, powered = _step(sizes, schedule, items, busy, rates)
    computing = in_sequence * step + (1 if schedule.ping_pong else waves) * _epilogue(sizes, schedule, rates)
    streaming = _dram_bytes(sizes, schedule, rates) / rates.dram * (1 + rates.crowd * busy / target.sms)
    total = rates.launch + _slowest(rates, computing, items * steps * powered, streaming)
    row_bytes = sizes.k * sizes.operand_bytes
    if waves > 1 and sizes.batch * (sizes.m + sizes.n * sizes.products) * row_bytes > L2_BYTES:
        total = max(
            total, tiles * (rows / across + columns * sizes.products / down) * row_bytes / rates.drifting
        )
    if down * across > 1:
        total = total * rates.coupling + rates.cluster
    if partial_tiles:
        total += (
            rates.second_launch + partial_tiles * rows * columns * sizes.products * SUM_BYTES / rates.partial
        )
    return total


def _slowest(rates: Rates, *times: float) -> float:
    return float(sum(time**rates.sharpness for time in times) ** (1 / rates.sharpness))


def _step(sizes: Sizes, schedule: Schedule, items: int, busy: int, rates: Rates) -> tuple[float, float]:
    """One iteration of one CTA: how long it takes, and its time at the card's power limit."""
    (rows, columns, depth), (down, across) = schedule.tile, schedule.cluster
    width, row_bytes = columns * sizes.products, depth * sizes.operand_bytes
    long, short = (width, rows) if rows % WGMMA_ROWS else (rows, width)  # As after `swap-operands`.
    operations = long * short * row_bytes
    read = long / WGMMA_ROWS * (WGMMA_ROWS + short) * row_bytes
    fetched = (min(rows, sizes.m) / across + width / down) * row_bytes
    fetched *= rates.straddle if sizes.k * sizes.operand_bytes % LINE_BYTES else 1
    limits = operations / rates.multiply, read / rates.shared, fetched * busy / rates.l2
    padding = (-sizes.m % rows + -sizes.n % columns * sizes.products) * row_bytes
    edges = padding / rates.outside * min(1, busy / max(items, 1))
    time = _slowest(rates, *limits, (rows + width) * row_bytes / rates.feed + edges)
    return time, operations / rates.multiply_power + read / rates.shared_power


def _epilogue(sizes: Sizes, schedule: Schedule, rates: Rates) -> float:
    rows, columns, _ = schedule.tile
    row_bytes = columns * (sizes.products * SUM_BYTES if schedule.split_k > 1 else sizes.result_bytes)
    extra_panels = row_bytes // math.gcd(row_bytes, LINE_BYTES) - row_bytes // LINE_BYTES
    transposing = rates.swapped * rows / WGMMA_ROWS if rows % WGMMA_ROWS else 0
    return rates.item + rows * row_bytes / rates.drain + extra_panels * rates.narrow + transposing


def _dram_bytes(sizes: Sizes, schedule: Schedule, rates: Rates) -> float:
    (rows, columns, _), (down, across) = schedule.tile, schedule.cluster
    total: float = sizes.m * sizes.n * sizes.result_bytes
    for extent, readers in (
        (sizes.m, -(-sizes.n // (columns * across))),
        (sizes.n * sizes.products, -(-sizes.m // (rows * down))),
    ):
        total += extent * sizes.k * sizes.operand_bytes * (1 + rates.reread * (1 - 1 / readers))
    return sizes.batch * total


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
