"""Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011).

A block of four words costs some forty instructions. A thread's neighbouring elements mostly have
neighbouring offsets, so they share a block. Where that cannot be proved, it is asked at run time.
"""

import functools
from typing import Any

from mlir.dialects import arith

from mlsysc.dialects import tile
from mlsysc.passes.analysis.alignment import may_assume, undecided
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.runs import Runs
from mlsysc.passes.analysis.side_vectors import are_on_row_lengths
from mlsysc.passes.kit import Op, V, constant, convert, if_else, int_type, producer, select
from mlsysc.passes.threads.thread import Thread, fragment, lowers

_ROUNDS, _WORDS = 10, 4
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9 - 2**32, 0xBB67AE85 - 2**32)


def _halves(wide: V) -> list[V]:
    return [convert(wide, int_type()), convert(wide >> 32, int_type())]


def _block(seed: V, counter: V) -> list[V]:
    keys, (a, b) = _halves(seed), _halves(counter)
    c = d = constant(0, int_type())
    for _ in range(_ROUNDS):
        (low_a, high_a), (low_c, high_c) = (
            _halves(V(arith.extui(int_type(64), word)) * factor)
            for word, factor in zip((a, c), _MULTIPLIERS, strict=True)
        )
        a, b, c, d = high_c ^ b ^ keys[0], low_c, high_a ^ d ^ keys[1], low_a
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _word(block: list[V], offset: V) -> V:
    is_odd, is_high = ((convert(offset, int_type()) & bit).differs(0) for bit in (1, 2))
    return select(is_high, select(is_odd, block[3], block[2]), select(is_odd, block[1], block[0]))


def _draw(seeds: list[V], offsets: list[V]) -> list[V]:
    """The words for a run of neighbours, each of which asks whether the block of the one before will do."""
    counters = [offset >> 2 for offset in offsets]
    blocks = [_block(seeds[0], counters[0])]
    for n in range(1, len(offsets)):
        is_same = seeds[n].equals(seeds[n - 1]) & counters[n].equals(counters[n - 1])
        afresh = functools.partial(_block, seeds[n], counters[n])
        blocks.append(if_else(is_same, [int_type()] * _WORDS, lambda: blocks[-1], afresh))
    return list(map(_word, blocks, offsets))


def _draw_block(seeds: list[V], offsets: list[V]) -> list[V]:
    """The same for a run that is known to lie in one block, in order."""
    block = _block(seeds[0], offsets[0] >> 2)
    if len(offsets) == _WORDS:
        return block
    return [_word(block, offset) for offset in offsets]


def _counts_by_blocks(thread: Thread, op: Op, run: int) -> bool:
    """Whether each run has one seed, and offsets that count up from a multiple of its length."""
    if producer(op.offset, arith.SelectOp):  # To an access, a run of -1 is as good as one that counts.
        return False
    conditions = Runs(thread.host, run).are_named_by([op.seed, op.offset])
    if conditions is None or not may_assume(thread.host, conditions):
        return False
    if not are_on_row_lengths(thread.host, op, undecided(thread.host, conditions) or []):
        return False
    thread.parameters.assume(conditions)
    return True


@lowers(tile.RandomOp)
def _random(thread: Thread, op: Op) -> list[Any]:
    seeds, offsets = thread[op.seed], thread[op.offset]
    if not is_tile(op.result):
        return _draw([seeds], [offsets])
    layout = layout_of(op.result)
    run = next(n for n in (_WORDS, 2, 1) if layout.run_length % n == 0)
    draw = _draw_block if _counts_by_blocks(thread, op, run) else _draw
    runs = zip(seeds.reshape(-1, run), offsets.reshape(-1, run), strict=True)
    return [fragment((word for pair in runs for word in draw(*map(list, pair))), layout.local_shape)]
