"""What the tile programs of several ops share."""

from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value

Index = Value | int

HELPER = "cluster=1x1,ping_pong=0,scheduler=static"
"""The schedule of a grid without products."""


def require_filled(*arrays: Array) -> None:
    """An op deals with empty arrays before it launches, which spares its kernels a variant without TMA."""
    for array in arrays:
        for size in array.shape:
            lang.require(size > 0, "the arrays of this kernel cannot be empty")


def times(left: Any, right: Any) -> Any:
    """A product, with no op for a factor of one."""
    for one, other in ((left, right), (right, left)):
        if not isinstance(one, Value) and one == 1:
            return other
    return left * right
