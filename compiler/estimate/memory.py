"""The arrays of a launch as addresses with no contents, and how much of them a warp's access takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsysc.runtime import plan
from mlsysc.runtime.manifest import Manifest
from mlsysc.runtime.sim.counters import BANK_BYTES, BANKS, extra_wavefronts
from mlsysc.runtime.sim.memory import REGION_SHIFT, global_base
from mlsysc.runtime.sim.program import Program
from mlsysc.runtime.sim.values import UNSIGNED, Array

SECTOR_BYTES, LINE_BYTES = 32, 128
ASSUMED_INTEGERS = 16
"""Loaded integers are taken to be below this, as those of random inputs are."""
UNSEEN = -1
"""Stands for the array of an access whose address depends on data."""


@dataclass(frozen=True)
class Call:
    """A program's values, as far as the estimate knows them."""

    manifest: Manifest
    shapes: Sequence[tuple[int, ...]]
    arguments: Sequence[Any]
    """A number, a NumPy array, or None where only the shape is known."""

    def size(self, value: int) -> int:
        return math.prod(self.shapes[value]) * self.manifest.values[value].dtype.size

    def load(self, addresses: Array, size: int) -> Array:
        """What some lanes load."""
        value = array_at(addresses.item(0))
        given = self.arguments[value] if 0 <= value < len(self.arguments) else None
        if not isinstance(given, np.ndarray) or not given.size or given.nbytes % size:
            return (addresses // size * 2654435761 >> 7) % ASSUMED_INTEGERS
        words = given.reshape(-1).view(UNSIGNED[size])
        return words.take((addresses - global_base(value)) // size, mode="clip")


def array_at(address: int) -> int:
    return (address >> REGION_SHIFT) - 1


class Parameters:
    """The bytes of a launch's parameters, and its tensor maps by their offsets there."""

    def __init__(self, call: Call, launch: plan.PlannedLaunch, program: Program) -> None:
        self.data = bytearray(program.parameter_bytes)
        self.boxes: dict[int, tuple[int, int, int]] = {}
        """The array, the bytes of a box, and how many of those can lie inside the array."""
        for formal, actual in zip(program.kernel.parameters, launch.params, strict=True):
            offset, raw = program.offsets[formal], b""
            if isinstance(actual, plan.Integer):
                raw = actual.number.to_bytes(formal.size, "little", signed=True)
            elif isinstance(actual, plan.Pointer):
                address = (
                    global_base(actual.value) + actual.offset * call.manifest.values[actual.value].dtype.size
                )
                raw = address.to_bytes(formal.size, "little")
            elif isinstance(actual, plan.TensorMap):
                size, box = call.manifest.values[actual.value].dtype.size, actual.spec.box
                self.boxes[offset] = (
                    actual.value,
                    math.prod(box) * size,
                    math.prod(box if actual.spec.im2col else map(min, box, actual.shape)) * size,
                )
            else:
                raw = np.array(
                    call.arguments[actual.value], call.manifest.values[actual.value].dtype.numpy
                ).tobytes()
            self.data[offset : offset + len(raw)] = raw


def shared_wavefronts(addresses: Array, lanes: int, size: int) -> int:
    """The cycles for which an access holds shared memory."""
    least = -(-len(set(addresses.tolist())) * size // (BANKS * BANK_BYTES))
    return least + extra_wavefronts(addresses.tobytes(), lanes, size)


def units_touched(addresses: Array, unit: int) -> set[int]:
    """The sectors or the lines of an access."""
    return set((addresses // unit).tolist())
