"""Lets an accumulator stay in flight from one MMA to the next, and from one iteration to the next.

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
from mlsysc.passes.kit import (
    Op,
    after,
    before,
    defined_in,
    erase,
    move,
    parent,
    producer,
    terminator,
    users,
    walk,
)


def chain_mmas(loop: Op) -> None:
    """An MMA that only adds to the result of the one before it need not wait for that."""
    for mma in [op for op in loop.body.operations if isinstance(op, pipe.MmaOp)]:
        done = producer(mma.acc, pipe.MmaWaitOp)
        if done is None or len(users(done.result)) != 1 or done.operation.block != mma.operation.block:
            continue
        ops = list(mma.operation.block.operations)
        between = ops[ops.index(done) + 1 : ops.index(mma)]
        releases = [op for op in between if isinstance(op, pipe.ReleaseOp)]
        refilled = {
            op.ring for outer in between for op in (outer, *walk(outer)) if isinstance(op, pipe.AcquireOp)
        }
        if any(op.regions for op in between) or any(op.ring in refilled for op in releases):
            continue
        mma.operands[2] = done.token
        erase(done)
        with after(users(mma.result)[0]):  # What the first MMA reads stays until the second has ended.
            move(releases)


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
    while len(uses := users(value)) == 1 and parent(op := uses[0]) == loop:
        if op == terminator(loop.body):
            return chain if op.operands[position] == value else []
        if isinstance(op, pipe.MmaOp) and op.acc == value:
            chain.append(op)
        elif not isinstance(op, pipe.MmaWaitOp):
            break
        value = op.result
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
        if isinstance(done := users(mma.result)[0], pipe.MmaWaitOp):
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
