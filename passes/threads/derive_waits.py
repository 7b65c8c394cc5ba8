"""Counts, for each wait on an MMA, how many later MMAs may still be running.

    %next = pipe.mma ...
    pipe.release %ring after(%previous)
becomes
    %next = pipe.mma ...
    pipe.mma_wait %previous {pending = 1}
    pipe.release %ring

MMAs finish in the order of their issue, so the count is the fewest MMAs that are issued between the
token and the wait, on any path.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import COMPLETE
from mlsysc.passes.analysis.dependence import branches
from mlsysc.passes.kit import Op, before, blocks_of, body, erase, int_type, register_pass, terminator, walk

Ages = dict[ir.Value, int]
"""The fewest MMAs issued since each token. A token that cannot be in flight is absent."""
MOST_PENDING = 7


@register_pass("derive-waits", after="map-work", before="lower-rings")
@dataclass(frozen=True)
class DeriveWaits:
    """Turn tokens into wait counts."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            for release in walk(role, pipe.ReleaseOp):
                if release.after:
                    with before(release):
                        for token in reversed(list(release.after)):
                            pipe.mma_wait(pipe.tile_type(token.type), token)
                        pipe.release(release.ring, [])
                    erase(release)
            _follow(body(role), {})


def _follow(block: ir.Block, ages: Ages) -> Ages:
    for op in block.operations:
        if isinstance(op, pipe.MmaOp):
            ages = {token: min(age + 1, MOST_PENDING) for token, age in ages.items()} | {op.result: 0}
        elif isinstance(op, pipe.MmaWaitOp):
            ages = _count(op, ages)
        elif isinstance(op, scf.IfOp):
            ends = [
                _renamed(_follow(branch, ages), terminator(branch).operands, op.results)
                for branch in branches(op)
            ]
            ages = _fewest(ends[0], ends[1] if len(ends) > 1 else ages)
        elif isinstance(op, scf.ForOp):
            ages = _follow_loop(op, ages)
        else:
            for inner in blocks_of(op):
                ages = _fewest(ages, _follow(inner, ages))
    return ages


def _count(wait: Op, ages: Ages) -> Ages:
    """Mark a wait, and give the tokens that are still in flight after it."""
    pending = ages.get(wait.token, MOST_PENDING)
    wait.attributes["pending"] = ir.IntegerAttr.get(int_type(64), pending)
    if wait.token not in ages:
        wait.attributes[COMPLETE] = ir.UnitAttr.get()
        return ages
    if COMPLETE in wait.attributes:
        del wait.attributes[COMPLETE]
    return {token: age for token, age in ages.items() if age < pending}


def _follow_loop(loop: Op, ages: Ages) -> Ages:
    entry, settled = _renamed(ages, loop.initArgs, loop.inner_iter_args), None
    while entry != settled:
        again = _renamed(_follow(loop.body, entry), terminator(loop.body).operands, loop.inner_iter_args)
        settled, entry = entry, _fewest(entry, again)
    return _renamed(entry, loop.inner_iter_args, loop.results)


def _renamed(ages: Ages, old: list[ir.Value], new: list[ir.Value]) -> Ages:
    kept = {token: age for token, age in ages.items() if token not in list(new)}
    return kept | {to: ages[value] for value, to in zip(old, new, strict=True) if value in ages}


def _fewest(left: Ages, right: Ages) -> Ages:
    return left | {token: min(age, left.get(token, age)) for token, age in right.items()}
