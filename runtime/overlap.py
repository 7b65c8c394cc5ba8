"""Which arrays of a call may share memory.

An array that kernels write shares memory with no other, and not with itself. The one exception is that
it may be exactly an argument which the manifest names in `may_alias`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlsysc.errors import LaunchError
from mlsysc.runtime.arrays.view import View
from mlsysc.runtime.manifest import Value

# The exact question is NP-hard. Slices of one array need a few steps; past this many, assume the worst.
_MAX_WORK = 10_000


def check_overlaps(uses: Sequence[tuple[str, Value, View]], first_out: int) -> None:
    """`uses` has the array arguments, and from `first_out` on the entries of `out=`."""
    for position, (name, value, view) in enumerate(uses):
        if not (value.written or position >= first_out):
            continue
        if not view.writable:
            raise LaunchError(f"{name} is read-only, but the program writes it")
        if overlaps_itself(view):
            raise LaunchError(f"{name} is written, but its elements share memory.\nnote: pass a dense array")
        for other_position, (other_name, other, other_view) in enumerate(uses):
            if other_position == position or not overlap(view, other_view):
                continue
            allowed = other.index in (value.index, *value.may_alias) or value.index in other.may_alias
            if not (allowed and identical(view, other_view)):
                remedy = f"exactly {other_name} or a separate array" if allowed else "a separate array"
                raise LaunchError(f"{name} is written, but it overlaps {other_name}.\nnote: pass {remedy}")


def identical(a: View, b: View) -> bool:
    steps = zip(a.shape, a.byte_strides, b.byte_strides, strict=False)
    same_place = (a.address, a.shape, a.dtype.size) == (b.address, b.shape, b.dtype.size)
    return same_place and all(extent <= 1 or x == y for extent, x, y in steps)


def overlap(a: View, b: View) -> bool:
    first, second = a.span(), b.span()
    if max(first.start, second.start) >= min(first.stop, second.stop):
        return False
    try:
        return bool(np.shares_memory(a.words(), b.words(), max_work=_MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(view: View) -> bool:
    """Two elements coincide if, along some axis, the first slice meets the rest; earlier axes can be 0."""
    if view.is_empty or view.is_dense():
        return False
    for axis, (extent, stride) in enumerate(zip(view.shape, view.byte_strides, strict=True)):
        inner, strides = view.shape[axis + 1 :], view.byte_strides[axis:]
        first = replace(view, shape=(1, *inner), byte_strides=strides)
        rest = replace(first, shape=(extent - 1, *inner), address=view.address + stride)
        if overlap(first, rest):
            return True
    return False
