"""Lets an accumulator stay in flight from one iteration to the next.

    %sum = scf.for ... iter_args(%acc = %zero) {
      %token = pipe.mma ..., %acc
      %next = pipe.mma_wait %token
      pipe.release %ring
      scf.yield %next
    }
becomes
    %last = scf.for ... iter_args(%previous = pipe.ready %zero) {
      %token = pipe.mma ..., %previous
      pipe.release %ring after(%token)
      scf.yield %token
    }
    %sum = pipe.mma_wait %last
"""

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.rings import ops_on, slot_users
from mlsysc.passes.kit import Op, after, before, defined_in, erase, parent, producer, terminator, users, walk


def carry_tokens(loop: Op, rings: list[ir.Value]) -> None:
    """Carry the accumulators of `loop` as tokens, if its MMAs do nothing but accumulate from `rings`."""
    mmas = walk(loop, pipe.MmaOp)
    chains = [_chain(loop, position) for position in range(len(loop.results))]
    if not mmas or {mma for chain in chains for mma in chain} != set(mmas):
        return
    if not all(_reads_only(mma, loop, rings) for mma in mmas):
        return
    for position, chain in enumerate(chains):
        if chain:
            _carry(loop, position, chain)
    for ring in rings:
        (release,), (slot,) = ops_on(ring, pipe.ReleaseOp), ops_on(ring, pipe.WaitOp)
        tokens = [mma.result for mma in mmas if mma in slot_users(slot)]
        with before(release):
            pipe.release(ring, tokens)
        erase(release)


def _chain(loop: Op, position: int) -> list[Op]:
    """The MMAs that a carried tile goes through, if nothing else looks at it on the way."""
    chain, value = list[Op](), loop.inner_iter_args[position]
    while len(uses := users(value)) == 1 and parent(uses[0]) == loop:
        mma = uses[0]
        if mma == terminator(loop.body):
            return chain if mma.operands[position] == value else []
        if not isinstance(mma, pipe.MmaOp) or mma.acc != value or len(waits := users(mma.result)) != 1:
            break
        if not isinstance(waits[0], pipe.MmaWaitOp) or parent(waits[0]) != loop:
            break
        chain.append(mma)
        value = waits[0].result
    return []


def _reads_only(mma: Op, loop: Op, rings: list[ir.Value]) -> bool:
    """Whether the operands stay untouched until a release of one of `rings`, or until the loop has ended."""

    def is_kept(operand: ir.Value) -> bool:
        slot = producer(operand, pipe.WaitOp)
        return not defined_in(operand, loop) or (slot is not None and slot.ring in rings)

    return is_kept(mma.a) and is_kept(mma.b)


def _carry(loop: Op, position: int, chain: list[Op]) -> None:
    result, token_type = loop.results[position], chain[0].result.type
    tile_type = result.type
    for mma in chain:
        (done,) = users(mma.result)
        done.result.replace_all_uses_with(mma.result)
        erase(done)
    with before(loop):
        loop.operands[len(loop.operands) - len(loop.results) + position] = pipe.ready(
            token_type, loop.initArgs[position]
        )
    loop.inner_iter_args[position].set_type(token_type)
    result.set_type(token_type)
    with after(loop):
        done = pipe.MmaWaitOp(tile_type, result)
    result.replace_all_uses_except(done.result, done.operation)
