"""What a call asks of the place where it runs: a GPU or the simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mlsysc.runtime.arguments import Operand
from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.arrays.view import Library, View
from mlsysc.runtime.manifest import Launch, Value
from mlsysc.runtime.plan import LaunchPlan

Relaunch: TypeAlias = Callable[[Sequence[Any], int], None]
"""Starts a job again, given a stream and, for each value, a number or the address of its allocation."""


@dataclass(frozen=True)
class Job:
    plan: LaunchPlan
    operands: Sequence[Operand]
    """One for each value of the manifest, all in the device's memory."""
    fresh: frozenset[int]
    """The values whose memory was just allocated, and holds nothing."""
    offsets: Mapping[int, int]
    """The workspace buffers that lie in one allocation, with how many bytes into it each starts."""
    stream: int
    poison: bool
    """Whether to fill fresh memory with NaN, so that an element which no kernel wrote shows."""

    def bases(self) -> list[Any]:
        """What a `Relaunch` takes to run on the same memory."""
        return [
            x.address - self.offsets.get(index, 0) if isinstance(x, View) else x
            for index, x in enumerate(self.operands)
        ]


@dataclass(frozen=True)
class Outcome:
    counters: tuple[Any, ...] = ()
    relaunch: Relaunch | None = None


@dataclass(frozen=True)
class Run:
    """How a call ran."""

    device: str
    """`gpu` or `sim`."""
    description: str
    variant: str
    schedule: str
    copied: tuple[str, ...] = ()
    """The arrays whose strides or alignment no variant could take, and which were copied first."""
    counters: tuple[Any, ...] = ()
    """The simulator's `Counters`, one for each launch."""


class Device(ABC):
    kind: str
    description: str
    sms: int
    shares_workspace = False
    """Whether workspace buffers may reuse each other's memory. The simulator tells them apart."""

    @abstractmethod
    def memory(self, home: Library) -> Library:
        """The caller's library if the device can reach its arrays, or else one that it can."""

    def constant(self, value: Value) -> View:
        """A constant's elements, where the device can read them."""
        return NUMPY.view(np.frombuffer(value.data, value.dtype.numpy).reshape(value.shape))  # type: ignore[arg-type]

    @abstractmethod
    def resident(self, launch: Launch) -> int:
        """How many CTAs of this launch run at once."""

    @abstractmethod
    def run(self, job: Job) -> Outcome:
        """Clear what the manifest wants cleared, and start the launches in order."""
