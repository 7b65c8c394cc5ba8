"""Map a launch's arrays into global memory, and pack its parameters."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .arguments import Pointer, TensorMap, Unwritten
from .config import integer, launch_error
from .decoder import encode
from .memory import MAX_ACCESS_BYTES, Region, global_base, round_up
from .program import Program
from .syntax import Variable, ptx_error
from .tensormap import ELEMENT_TYPES, MAP_BYTES, MAX_RANK, Tensor
from .values import TYPES, Array

MAX_PARAMETER_BYTES = 32764


@dataclass(eq=False)
class _Mapped:
    """One argument's array, with the host addresses of its extent."""

    name: str
    array: Array
    unwritten: Unwritten | None
    low: int
    high: int
    offset: int = 0  # Of its first element in its region.
    address: int = 0  # Of its first element on the device.

    def bytes_in(self, flags: Array) -> Array:
        """The entries of a per-byte array of its region that belong to each of its elements."""
        array = self.array
        return np.ndarray((*array.shape, array.itemsize), np.uint8, flags, self.offset, (*array.strides, 1))


def _describe(members: list[_Mapped], offset: int) -> str:
    for member in members:
        array, rest = member.array, offset - member.offset
        index = [0] * array.ndim
        for axis in sorted(range(array.ndim), key=lambda axis: -array.strides[axis]):
            if array.strides[axis] > 0 and array.shape[axis] > 1:
                index[axis], rest = divmod(rest, array.strides[axis])
        if 0 <= rest < array.itemsize and all(0 <= i < n for i, n in zip(index, array.shape, strict=True)):
            return f"{member.name}{index}"
    return f"byte {offset - members[0].offset} of {members[0].name}"


class Binding:
    """The global memory and the parameters of one launch."""

    def __init__(self, program: Program, args: Sequence[Any], names: Sequence[str], check: bool) -> None:
        self.check = check
        self.regions = [self._variable(variable) for variable in program.globals]
        self._tracked: list[tuple[Array, Array]] = []
        parameters = program.kernel.parameters
        if len(args) != len(parameters):
            listed = ", ".join(f"{p.name}: {_type_name(p)}" for p in parameters)
            raise launch_error(
                f"kernel {program.kernel.name} takes {len(parameters)} arguments ({listed}), not {len(args)}"
            )
        if program.parameter_bytes > MAX_PARAMETER_BYTES:
            raise ptx_error(
                parameters[0].line, f"a kernel has at most {MAX_PARAMETER_BYTES} bytes of parameters"
            )
        names = names or [f"argument {index}" for index in range(len(args))]
        mapped = [_array_of(arg, str(name)) for arg, name in zip(args, names, strict=True)]
        unwritten = {member.unwritten for member in mapped if member and member.unwritten}
        self.unwritten_bytes = sum(x._defined.size - int(np.count_nonzero(x._defined)) for x in unwritten)
        self._map([member for member in mapped if member])

        data = np.zeros(round_up(program.parameter_bytes, MAX_ACCESS_BYTES), np.uint8)
        for parameter, arg, name, member in zip(parameters, args, names, mapped, strict=True):
            raw = _pack(parameter, arg, member, f"{name} ({parameter.name}: {_type_name(parameter)})")
            data[program.offsets[parameter] :][: len(raw)] = np.frombuffer(raw, np.uint8)
        describe = "byte {} of the parameters".format
        self.parameters = Region("param", data, 0, program.parameter_bytes, describe, "the parameters")
        self.parameters.writable = False

    def _variable(self, variable: Variable) -> Region:
        data = np.zeros(round_up(variable.size, MAX_ACCESS_BYTES), np.uint8)
        parts = [encode(number, TYPES[variable.type]) for number in variable.initial]
        if None in parts:
            raise ptx_error(variable.line, f"the initializer of {variable.name} is not .{variable.type}")
        raw = b"".join(filter(None, parts))
        data[: len(raw)] = np.frombuffer(raw, np.uint8)
        region = Region(
            "global", data, 0, variable.size, f"byte {{}} of {variable.name}".format, variable.name
        )
        region.writable = variable.space != "const"
        if self.check:
            region.track_races()
        return region

    def _map(self, mapped: list[_Mapped]) -> None:
        """Arrays whose extents overlap share a region, so that they alias as on the host."""
        groups: list[list[_Mapped]] = []
        end = 0
        for member in sorted((member for member in mapped if member.array.size), key=lambda m: m.low):
            if member.low >= end:
                groups.append([])
            groups[-1].append(member)
            end = max(end, member.high)
        groups += [[member] for member in mapped if not member.array.size]
        # Numbering by argument keeps device addresses independent of the host's allocator.
        for group in sorted(groups, key=lambda group: min(map(mapped.index, group))):
            self.regions.append(self._region(sorted(group, key=mapped.index)))

    def _region(self, members: list[_Mapped]) -> Region:
        low, high = min(member.low for member in members), max(member.high for member in members)
        # Rounding outwards stays inside the same pages, and no access may use those bytes.
        origin = low - low % MAX_ACCESS_BYTES
        size = round_up(high - origin, MAX_ACCESS_BYTES)
        data = np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(origin)), np.uint8)
        for member in members:
            member.offset = member.array.ctypes.data - origin if member.array.size else 0
            member.address = global_base(len(self.regions)) + member.offset
        name = " and ".join(dict.fromkeys(member.name for member in members))
        region = Region("global", data, low - origin, high - origin, partial(_describe, members), name)

        writable = [member for member in members if member.array.flags.writeable and member.array.size]
        if not writable:
            region.writable = high == low
            return region
        if not any(member.array.flags.forc and member.array.nbytes == high - low for member in writable):
            region.writable = np.zeros(size, np.uint8)
            for member in writable:
                member.bytes_in(region.writable)[...] = 1
        if self.check:
            region.track_races()
        for member in writable:
            if member.unwritten and self.check:
                if region.defined is None:
                    region.defined = np.ones(size, np.uint8)
                self._tracked.append((member.unwritten._defined, member.bytes_in(region.defined)))
                member.bytes_in(region.defined)[...] = member.unwritten._defined
            elif member.unwritten:
                member.unwritten._defined[...] = 1  # An unchecked launch may write any of it.
        return region

    def finish(self) -> None:
        """Let each `Unwritten` remember what this launch wrote."""
        for remembered, defined in self._tracked:
            remembered[...] = defined


def _type_name(parameter: Variable) -> str:
    return f"{parameter.size} bytes" if parameter.is_array else f".{parameter.type}"


def _array_of(arg: Any, name: str) -> _Mapped | None:
    holder = arg.array if isinstance(arg, Pointer | TensorMap) else arg
    unwritten = holder if isinstance(holder, Unwritten) else None
    array = unwritten.array if unwritten else holder
    if not isinstance(array, np.ndarray):
        if holder is not arg:
            raise launch_error(f"{name} must hold a NumPy array, not {type(holder).__name__}")
        return None
    if array.dtype.hasobject or not array.dtype.isnative:
        raise launch_error(f"{name} has dtype {array.dtype}, which a GPU cannot read")
    low, high = byte_bounds(array) if array.size else (0, 0)
    return _Mapped(name, array, unwritten, low, high)


def _pack(parameter: Variable, arg: Any, member: _Mapped | None, what: str) -> bytes:
    type = TYPES[parameter.type]
    if isinstance(arg, TensorMap) and member:
        if parameter.size != MAP_BYTES:
            raise launch_error(f"{what} is given a tensor map, which needs a parameter of {MAP_BYTES} bytes")
        return _tensor(arg, member, what).encode()
    if isinstance(arg, bytes) and len(arg) == parameter.size:
        return arg
    if (
        isinstance(arg, np.generic)
        and arg.dtype.kind in "fV"
        and arg.itemsize == parameter.size
        and (type.kind in "fb" or arg.itemsize == 1)
    ):
        return arg.tobytes()
    if member or arg is None:
        if parameter.size != 8 or type.kind == "f":
            hint = "; wrap it in sim.TensorMap" if parameter.size == MAP_BYTES else ""
            raise launch_error(f"{what} is given a pointer, which needs a 64-bit integer parameter{hint}")
        offset = integer(arg.offset, f"the offset of {what}") if isinstance(arg, Pointer) else 0
        address = member.address + offset * member.array.itemsize if member else 0
        return (address % 2**64).to_bytes(8, "little")
    number = arg.item() if isinstance(arg, np.generic) else arg
    if isinstance(number, int | float) and parameter.size in (1, 2, 4, 8):
        bits = 8 * parameter.size
        if isinstance(number, int) and type.kind != "f":
            if not -(1 << bits - 1) <= number < 1 << bits:
                raise launch_error(f"{what} cannot hold {number}")
            return (number % (1 << bits)).to_bytes(parameter.size, "little")
        if type.kind in "fb" and parameter.size > 1 and (isinstance(number, float) or abs(number) < 2**64):
            return np.array(float(number), f"f{parameter.size}").tobytes()
    raise launch_error(f"{what} cannot take {arg!r:.60}")


def _tensor(arg: TensorMap, member: _Mapped, what: str) -> Tensor:
    array = member.array

    def axes(values: Any, field: str) -> tuple[int, ...]:
        if not isinstance(values, tuple | list):
            raise launch_error(f"the {field} of {what} must be a tuple of integers")
        return tuple(integer(value, f"the {field} of {what}") for value in reversed(values))

    shape, box = axes(array.shape if arg.shape is None else arg.shape, "shape"), axes(arg.box, "box")
    strides = array.strides[::-1]
    if arg.strides is not None:
        strides = tuple(stride * array.itemsize for stride in axes(arg.strides, "strides"))
    fault: str | None
    if not 1 <= len(shape) <= MAX_RANK or not len(shape) == len(box) == len(strides):
        fault = f"its shape, strides and box must have one rank, from 1 to {MAX_RANK}"
    elif strides[0] != array.itemsize and shape[0] > 1:
        fault = f"its last axis has a stride of {strides[0]} bytes, and must be contiguous"
    elif array.itemsize not in (1, 2, 4, 8):
        fault = f"its elements have {array.itemsize} bytes"
    else:
        known = (TYPES[name] for name in ELEMENT_TYPES if TYPES[name].dtype == array.dtype)
        address = member.address + integer(arg.offset, f"the offset of {what}") * array.itemsize
        type = next(known, TYPES[f"u{8 * array.itemsize}"])
        swizzle = integer(arg.swizzle or 0, f"the swizzle of {what}")
        pixels = tuple(axes(each, "corners and steps") for each in arg.im2col or ())
        tensor = Tensor(address % 2**63, type, shape, (type.size, *strides[1:]), box, swizzle, im2col=pixels)
        if not (fault := tensor.fault()):
            return tensor
    raise launch_error(f"{what} is not a valid tensor map: {fault}")
