"""What can be passed to a kernel besides arrays and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .config import launch_error
from .values import POISON_BYTE, Array


class Unwritten:
    """An array whose contents mean nothing until a kernel writes them, such as a result.

    The array is filled with poison now. Pass this object in its place, to any number of launches.
    """

    def __init__(self, array: Array) -> None:
        if not isinstance(array, np.ndarray) or not array.flags.writeable or array.dtype.hasobject:
            raise launch_error("sim.Unwritten takes a writable NumPy array")
        self.array = array
        self._defined = np.zeros((*array.shape, array.itemsize), np.uint8)
        array[...] = np.full(array.itemsize, POISON_BYTE, np.uint8).view(array.dtype)[0]

    def missing(self) -> Array:
        """Which elements no checked launch has written."""
        return np.asarray(self._defined.min(axis=-1) == 0)


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address `offset` elements past an array's first."""

    array: Array | Unwritten
    offset: int = 0


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tensor map for TMA, passed by value.

    `box`, `shape` and `strides` are in elements and in NumPy's order; the last two default to the
    array's. `swizzle` is 0, 32, 64 or 128 bytes. Elements outside the shape read as zero.

    `im2col` is the lower corner, the upper corner and the steps, each for the axes between the first and the
    last. The box's last two extents are then its pixels and its channels.
    """

    array: Array | Unwritten
    box: Sequence[int]
    swizzle: int = 0
    offset: int = 0
    shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    im2col: Sequence[Sequence[int]] | None = None
