"""The instructions that signal or wait, as the records that a trace holds of them."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from mlsysc.compiler.estimate.instructions import Instruction
from mlsysc.compiler.estimate.memory import UNSEEN, Parameters, array_at
from mlsysc.runtime.sim import syntax
from mlsysc.runtime.sim.decoder import Decoder
from mlsysc.runtime.sim.memory import SHARED_OFFSET_MASK
from mlsysc.runtime.sim.values import B16, B64, U32, Type, first_lane

CLUSTER_BARRIER = -1
"""Its number among the named barriers."""


class Action(Enum):
    RUN = auto()
    """A block of other instructions."""
    INITIALIZE = auto()
    ARRIVE = auto()
    ARRIVE_AFTER_COPIES = auto()
    DELIVER = auto()
    """Bytes that a peer stores."""
    WAIT = auto()
    MEET = auto()
    FETCH = auto()
    SEND = auto()
    COMMIT = auto()
    DRAIN = auto()


class Event(NamedTuple):
    position: int
    action: Action
    details: tuple[Any, ...] = ()


Recorder = Callable[[Any, int], list[Event]]
"""Takes a warp and its active lanes."""
_Reader = Callable[[Any, int], int]
_QUEUES = {"wgmma": "the tensor cores", "cp.async.bulk": "a TMA store", "cp.async": "cp.async"}
MMAS, BULK_STORES, COPIES = _QUEUES.values()
_GROUPS = re.compile(r"(wgmma|cp\.async\.bulk|cp\.async)\.(commit_group|wait_group|wait_all)")


class Recording:
    """Builds the `Recorder` of one instruction."""

    def __init__(self, each: Instruction, decoder: Decoder, parameters: Parameters) -> None:
        self.each, self.d, self.parameters = each, decoder, parameters
        self.opcode, self.operands = each.opcode, each.source.operands

    def recorder(self) -> Recorder:
        opcode = self.opcode
        if found := _GROUPS.match(opcode):
            return self._group(_QUEUES[found[1]], found[2])
        if opcode.startswith("barrier.cluster.wait"):
            return self._always(self._event(Action.MEET, CLUSTER_BARRIER, 0, True))
        if opcode.startswith("st.async"):
            barriers, size = self._barriers(), self.each.lane_bytes
            return lambda warp, lanes: [
                self._event(Action.DELIVER, barriers(warp, lanes)[0], size * lanes.bit_count())
            ]
        if opcode.startswith("bar") and "cluster" not in opcode:
            return self._named_barrier()
        if not self.each.addresses or "prefetch" in opcode or "inval" in opcode:
            return self._always(self._event(Action.RUN))
        return self._bulk_copy() if ".bulk" in opcode else self._mbarrier()

    def _event(self, action: Action, *details: Any) -> Event:
        return Event(self.each.position, action, details)

    def _always(self, *events: Event) -> Recorder:
        return lambda warp, lanes: list(events)

    def _number(self, operand: syntax.Operand, type: Type = U32) -> _Reader:
        slot = self.d.source(operand, type)
        return lambda warp, lanes: int(warp.get(slot, type.dtype).item(first_lane(lanes)))

    def _barriers(self) -> Callable[[Any, int], list[int]]:
        """The offset that each lane names. A signal to a peer stands for the peer's to this CTA."""
        address = self.d.address(self.each.addresses[-1])
        return lambda warp, lanes: list((address(warp, lanes) & SHARED_OFFSET_MASK).tolist())

    def _group(self, queue: str, verb: str) -> Recorder:
        commit = self._event(Action.COMMIT, queue)
        drain = self._event(
            Action.DRAIN, queue, getattr(self.operands[0], "value", 0) if self.operands else 0
        )
        return self._always(
            *{"commit_group": [commit], "wait_group": [drain], "wait_all": [commit, drain]}[verb]
        )

    def _named_barrier(self) -> Recorder:
        operands = self.operands[1:-1] if ".red" in self.opcode else self.operands
        name, threads = map(self._number, [*operands, syntax.Number(0)][:2])
        waits = "arrive" not in self.opcode
        return lambda warp, lanes: [self._event(Action.MEET, name(warp, lanes), threads(warp, lanes), waits)]

    def _mbarrier(self) -> Recorder:
        opcode, barriers = self.opcode, self._barriers()
        following = self.operands[self.operands.index(self.each.addresses[0]) + 1 :]
        is_token = "_wait" in opcode and "parity" not in opcode
        amount = self._number(following[0] if following else syntax.Number(1), B64 if is_token else U32)

        def record(warp: Any, lanes: int) -> list[Event]:
            offsets, number = barriers(warp, lanes), amount(warp, lanes)
            if "_wait" in opcode:
                return [self._event(Action.WAIT, offsets[0], number % 2)]
            if opcode.startswith("cp.async"):
                return [
                    self._event(Action.ARRIVE_AFTER_COPIES, offsets[0], len(offsets) * ("noinc" in opcode))
                ]
            if "init" in opcode:
                return [self._event(Action.INITIALIZE, offset, number) for offset in offsets]
            count, size = ("arrive" in opcode, number) if "expect_tx" in opcode else (number, 0)
            return [self._event(Action.ARRIVE, offset, count, size) for offset in offsets]

        return record

    def _bulk_copy(self) -> Recorder:
        is_store, is_tiled = "bulk_group" in self.opcode, ".tensor" in self.opcode
        far, barriers = self.d.address(self.each.addresses[not is_store]), self._barriers()
        numbers = [operand for operand in self.operands if not isinstance(operand, syntax.Address)]
        length = self._number(syntax.Number(0) if is_tiled else numbers.pop(0))
        mask = self._number(
            numbers["im2col" in self.opcode] if "multicast" in self.opcode else syntax.Number(1), B16
        )

        def record(warp: Any, lanes: int) -> list[Event]:
            where = int(far(warp, lanes).item(0))
            if is_tiled:
                array, size, inside = self.parameters.boxes.get(where & SHARED_OFFSET_MASK, (UNSEEN, 0, 0))
            else:
                array, size, inside = array_at(where), length(warp, lanes), length(warp, lanes)
            if is_store:
                return [self._event(Action.SEND, array, inside, size)] * lanes.bit_count()
            delivered = size * mask(warp, lanes).bit_count()
            return [self._event(Action.FETCH, array, inside, delivered, x) for x in barriers(warp, lanes)]

        return record
