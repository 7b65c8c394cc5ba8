"""How long a contraction takes under each of many schedules: a model of waves, bytes and limits.

Times are in microseconds. The rates are those of an H100 under sustained load, and other targets are
taken to have the same proportions. `bench/fit_model.py` fits them.
"""

import functools
from dataclasses import dataclass

import numpy as np

from mlsysc.passes.analysis.mma import WGMMA_ROWS
from mlsysc.passes.heuristic.gemm_traffic import LINE_BYTES, Numbers, Tiling
from mlsysc.passes.tile.partial_sums import SUM_BYTES

CAUTION = 0.025
"""Of schedules that all wait for DRAM, this picks the one that leaves the SMs and L2 most idle."""
EPILOGUE_WORK = 3
"""A fused epilogue beside a plain store. It is an estimate: gelu with a residual measures about 6."""
SETTLING_WAVES = 16
FMA_SLOWDOWN, FMA_READS = 6, 34
"""For multiply-adds. They come from three sizes of tile, and are not fitted with the rest."""
UNSTEADY = 0.5
"""Adds to `wander`. It is an estimate from a few fp8 products, and is not fitted."""


@dataclass(frozen=True)
class FittedRates:
    """Bytes or operations in a microsecond, fixed costs in microseconds, and ratios."""

    multiply: float = 6.88e6
    """Operations on 16-bit operands, in one SM."""
    multiply_power: float = 6.98e7
    """Each of these adds to an MMA's time when all the SMs are busy, and the card is at its power limit."""
    shared_power: float = 2.22e6
    crossbar_power: float = 0.00693
    dram_power: float = 0.0109
    shared: float = 1.94e5
    """Bytes that one SM's MMAs read from shared memory."""
    feed: float = 1.35e5
    """Bytes into one SM."""
    crossbar: float = 7.4e6
    """Bytes from L2 into all the GPCs."""
    left_again: float = 0.35
    """What a byte of each kind of `Requests` costs there, beside one that is asked for first."""
    right_again: float = 0.235
    outside: float = 2.85
    drift: float = 3.37e-6
    """What each byte of K adds to the cost of asking again, as the CTAs fall out of step."""
    wander: float = 0.135
    """What many waves add to it."""
    straddled: float = 0.439
    """What rows that do not start on a line add to it."""
    straddle: float = 0.345
    """What they add to every request."""
    latency: float = 0.568
    """From the release of a slot until it is full again, on an idle card."""
    dram_queue: float = 0.684
    """The share of DRAM's time that an iteration spends in its queue."""
    crossbar_queue: float = 0.093
    dram: float = 2.78e6
    drain: float = 4.94e4
    """Bytes of results out of one SM."""
    narrow: float = 0.023
    """Each extra panel of a result whose width is no multiple of 128 bytes."""
    swapped: float = 0.17
    """The extra of a transposed epilogue, for 64 rows."""
    unhidden: float = 0.0914
    """The share of an epilogue that ping-pong does not hide."""
    launch: float = 1.77
    fill: float = 1.19e5
    """Bytes of the first stage, before which no MMA can start."""
    cluster: float = 0.0192
    second_launch: float = 1.75
    partial: float = 1.22e6
    """Bytes of partial sums that the second kernel reads."""
    exchange_latency: float = 0.125
    exchange: float = 4.97e3
    """Bytes of partial sums from one SM to the others of its cluster."""
    sharpness: float = 14.7
    """Limits that are close to each other hurt together: they combine as this norm, not as a maximum."""


RATES = FittedRates()


def time_of(tiling: Tiling, rates: FittedRates = RATES) -> Numbers:
    """Of one call whose operands start in DRAM."""
    streaming = tiling.dram_bytes / rates.dram
    crossing = _crossbar_bytes(tiling, rates) / rates.crossbar
    queueing = rates.dram_queue * streaming / tiling.in_sequence + rates.crossbar_queue * crossing
    busy = tiling.steps / tiling.in_sequence * tiling.items / tiling.sms
    step = _slowest(
        rates,
        tiling.operations / rates.multiply * _slowdown(tiling)
        + busy * _throttling(tiling, crossing, streaming, rates),
        tiling.read_bytes / rates.shared,
        tiling.fed_bytes / rates.feed,
        crossing,
        rates.latency / np.maximum(tiling.stages - 1, 1) + queueing,
    )
    epilogues = np.where(tiling.ping_pong, 1 + rates.unhidden * tiling.waves, tiling.waves + tiling.stream_k)
    computing = tiling.in_sequence * step + epilogues * _epilogue(tiling, rates)
    caution = CAUTION * tiling.in_sequence * (tiling.operations / rates.multiply + crossing)
    starting = rates.launch + tiling.fed_bytes / rates.fill + rates.cluster * tiling.has_clusters
    partial = tiling.partial_tiles * tiling.rows * tiling.width * SUM_BYTES
    finishing = np.where(partial, rates.second_launch + partial / rates.partial, 0)
    return starting + _slowest(rates, computing, streaming) + caution + finishing


def _slowdown(tiling: Tiling) -> Numbers | int:
    """A smaller tile spends more of its instructions on reading shared memory."""
    return (
        FMA_SLOWDOWN * (1 + FMA_READS / tiling.rows + FMA_READS / tiling.width) if tiling.sizes.by_fma else 1
    )


def _slowest(rates: FittedRates, *times: Numbers) -> Numbers:
    most = functools.reduce(np.maximum, times)
    return np.asarray(most * sum((time / most) ** rates.sharpness for time in times) ** (1 / rates.sharpness))


def _throttling(tiling: Tiling, crossing: Numbers, streaming: Numbers, rates: FittedRates) -> Numbers:
    """What an iteration loses to the power limit when all the SMs are busy. Moving bytes takes power too."""
    in_an_sm = tiling.operations / rates.multiply_power + tiling.read_bytes / rates.shared_power
    return in_an_sm + rates.crossbar_power * crossing + rates.dram_power * streaming / tiling.in_sequence


def _crossbar_bytes(tiling: Tiling, rates: FittedRates) -> Numbers:
    requests, straddling = tiling.requests, tiling.sizes.straddling
    extra = rates.drift * tiling.steps * tiling.row_bytes + rates.straddled * straddling
    settled = 1 - np.exp(-tiling.waves / SETTLING_WAVES)
    extra = extra + (rates.wander + UNSTEADY * tiling.sizes.is_unsteady) * settled
    again = requests.left_again * np.minimum(rates.left_again + extra, 1)
    again = again + requests.right_again * np.minimum(rates.right_again + extra, 1)
    return (requests.first + again) * (1 + rates.straddle * straddling) + rates.outside * requests.outside


def _epilogue(tiling: Tiling, rates: FittedRates) -> Numbers:
    """Where a cluster adds the parts, each CTA sends all its sums, and finishes only its band."""
    whole = tiling.columns * tiling.sizes.result_bytes
    row_bytes = np.where(tiling.parts > 1, tiling.width * SUM_BYTES, whole)
    extra_panels = row_bytes // np.gcd(row_bytes, LINE_BYTES) - row_bytes // LINE_BYTES
    transposing = tiling.is_swapped * rates.swapped * tiling.rows / WGMMA_ROWS
    work = np.where(tiling.sizes.has_epilogue & (tiling.parts == 1), EPILOGUE_WORK, 1)
    storing = work * tiling.rows * row_bytes / rates.drain + extra_panels * rates.narrow + transposing
    exchanging = rates.exchange_latency + tiling.exchanged_bytes / rates.exchange
    return np.where(tiling.senders > 1, exchanging, storing)
