"""What to give up when a kernel does not fit the machine.

The passes find that out late, and raise `NoRoom`. The compiler then goes back to before `choose-schedule`,
with the next of these steps. It never changes a key that the user gave.
"""

from collections.abc import Iterator
from typing import Any

from mlsysc.dialects import pipe
from mlsysc.errors import CompileError
from mlsysc.passes.kit import Op, Schedule, ancestors, error, request_of, schedule_of

SHARED_MEMORY, REGISTERS, TENSOR_MEMORY = "shared memory", "registers", "tensor memory"
_ALONE = {"warp_specialize": False, "ping_pong": False, "cluster": (1, 1), "pair": False, "occupancy": 1}
"""One role can use its shared memory again once it is done with it, and has the producer's registers."""


class NoRoom(CompileError):
    """A kernel needs more of a resource than there is."""

    kernel: Op
    resource: str
    steps: list[Schedule]
    """The keys that could be tried next, best first."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets only the message, since an op cannot be pickled."""
        return CompileError, self.args


def no_room(op: Op, resource: str, message: str, note: str, stages: int | None = None) -> NoRoom:
    """An error to raise about `op`. `stages` is how many would fit, if that is known."""
    failure = NoRoom(str(error(op, message, note)))
    failure.kernel = next(at for at in (op, *ancestors(op)) if isinstance(at, pipe.KernelOp))
    schedule, request = schedule_of(op), request_of(op)
    steps = (
        {key: value for key, value in step.items() if getattr(schedule, key) != value}
        for step in _steps(schedule, resource, stages)
    )
    failure.resource = resource
    failure.steps = [Schedule(**step) for step in steps if step and not step.keys() & request.keys()]
    return failure


def _steps(schedule: Schedule, resource: str, stages: int | None) -> Iterator[dict[str, Any]]:
    """From the one that costs the least speed."""
    yield {"occupancy": max(schedule.occupancy - 1, 1)}
    if resource == SHARED_MEMORY:
        if schedule.stages > 2:
            yield {"stages": max(min(stages or 0, schedule.stages - 1), 2)}
        yield {"prefetch": False}
        yield _ALONE
        yield {"stages": 1}
    if resource == REGISTERS:
        yield _ALONE
        # More warps each hold less of a tile. But where they all need whole rows, fewer have more room.
        for count in (2, 4, 1):
            yield {"consumers": count, **_ALONE}
    if resource != REGISTERS or schedule.mma == "tcgen05":
        yield {"mma": "sync", **_ALONE}
