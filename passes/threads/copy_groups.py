"""The protocol of a ring that one role fills by cp.async and reads itself: groups, and the role's barrier."""

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import LATER_GROUPS
from mlsysc.passes.analysis.rings import Fill, RingUse
from mlsysc.passes.kit import Op, V, int_type, parent, walk, when
from mlsysc.passes.polish.group_copies import MOST_LATER_GROUPS
from mlsysc.passes.threads.protocols import Protocol
from mlsysc.passes.threads.ptx import pointer_type
from mlsysc.passes.threads.team import Team, i32

_HISTORY_MASK = (1 << MOST_LATER_GROUPS + 1) - 1


class GroupProtocol(Protocol):
    """Bit N of a ring's history says that it filled, and has not waited for, the Nth youngest group.

    `cp.async.wait_group` takes a constant, so a wait checks against the history that its hint is safe. A bit
    that falls off the end only makes a wait look at a younger group, and so wait for more.
    """

    def __init__(self, use: RingUse, everyone: list["GroupProtocol"]) -> None:
        super().__init__(use)
        self.everyone = everyone
        """The kernel's grouped rings. A thread's groups are in one queue, whichever ring they fill."""
        everyone.append(self)
        self._history = llvm.alloca(pointer_type(), i32(1), int_type())
        llvm.store(i32(0), self._history)
        self._synchronised = {fill.acquire for fill in use.fills if _follows_barrier(fill.acquire)}

    def history(self) -> V:
        return V(llvm.load(int_type(), self._history))

    def acquire(self, team: Team, op: Op) -> None:
        if op not in self._synchronised:
            team.sync()

    def commit(self, team: Team, fill: Fill) -> None:
        nvvm.cp_async_commit_group()
        for ring in self.everyone:
            if ring.use.producer == self.use.producer:
                llvm.store(ring.history() << 1 & _HISTORY_MASK | int(ring is self), ring._history)

    def wait(self, team: Team, op: Op) -> None:
        later = op.attributes[LATER_GROUPS].value if LATER_GROUPS in op.attributes else 0
        history = self.history()
        if later:
            with when(history < 1 << later):
                nvvm.cp_async_wait_group(0)
        nvvm.cp_async_wait_group(later)
        zeros = V(llvm.intr_ctlz(history | 1, False))
        llvm.store(history & (i32(_HISTORY_MASK) >> zeros), self._history)
        team.sync()

    def release(self, team: Team) -> None:
        """Nothing: the barrier before the next copy shows that everyone has read the slot."""


def _follows_barrier(acquire: Op) -> bool:
    """Whether the role has surely met at a barrier since it last released a slot of this ring."""
    op = acquire
    while True:
        ops = list(op.operation.block.operations)
        for earlier in reversed(ops[: ops.index(op)]):
            if _releases(earlier, acquire.ring):
                return False
            if isinstance(earlier, pipe.AcquireOp) and earlier.ring == acquire.ring:
                return True
            if isinstance(earlier, pipe.WaitOp) and RingUse.of(earlier.ring.owner.opview).is_grouped:
                return True
        op = parent(op)
        if not isinstance(op, scf.IfOp):
            return False


def _releases(op: Op, ring: ir.Value) -> bool:
    return any(isinstance(inner, pipe.ReleaseOp) and inner.ring == ring for inner in (op, *walk(op)))
