"""The threads of one role: who am I, and how do we wait for each other."""

from dataclasses import dataclass, replace

from mlir.dialects import nvvm

from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.rings import roles_of
from mlsysc.passes.kit import Op, V, constant, int_type, parent
from mlsysc.passes.threads import ptx

ALL_LANES = -1


def i32(number: int) -> V:
    return constant(number, int_type())


def thread_in_cta() -> V:
    return V(nvvm.read_ptx_sreg_tid_x(int_type()))


def warp_in_cta() -> V:
    """The shuffle tells ptxas that all lanes get the same, so that it can use uniform registers."""
    warp = thread_in_cta() // WARP_SIZE
    return V(nvvm.shfl_sync(int_type(), i32(ALL_LANES), warp, i32(0), i32(WARP_SIZE - 1), nvvm.ShflKind.idx))


def elected() -> V:
    """True in one lane of the warp, always the same. All its lanes must ask."""
    return V(nvvm.elect_sync(int_type(1)))


def sync_warp() -> None:
    nvvm.bar_warp_sync(i32(ALL_LANES))


def first_warp(role: Op) -> int:
    roles = roles_of(parent(role))
    return sum(other.warps.value for other in roles[: roles.index(role)])


@dataclass(frozen=True)
class Team:
    """A thread's place in its role. Build it at the top of the role."""

    warps: int
    barrier: int
    """The named barrier of the role. Barrier 0 is the whole CTA's."""
    warp: V
    lane: V
    role: Op
    is_solo: bool = False
    """Whether just one thread of a warp runs the role."""
    issuers: int = 0
    """How many of its threads start MMAs on tensor memory."""

    @staticmethod
    def of(role: Op) -> "Team":
        barrier = 1 + roles_of(parent(role)).index(role)
        warp, lane = warp_in_cta() - first_warp(role), thread_in_cta() % WARP_SIZE
        return Team(role.warps.value, barrier, warp, lane, role)

    def block(self, blocks: int) -> V:
        """Which of this many blocks of rows in tensor memory the thread works on."""
        if blocks == 1:
            return i32(0)
        return self.warp if self.is_solo else self.warp // WARPGROUP_WARPS % blocks

    def afresh(self) -> "Team":
        """The same place, as a new value. Addresses are then derived again, and not kept from earlier."""
        return replace(self, lane=ptx.pin(self.lane) % WARP_SIZE)

    @property
    def threads(self) -> int:
        return self.warps * WARP_SIZE

    def sync(self) -> None:
        nvvm.barrier(None, barrier_id=i32(self.barrier), number_of_threads=i32(self.threads))
