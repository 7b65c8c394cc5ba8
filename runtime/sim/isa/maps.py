"""Tensor maps that a kernel makes for itself (PTX ISA 9.7.9.28 and 9.7.13.16)."""

from typing import Any

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..tensormap import LAYOUT, MAP_BYTES
from ..values import ALL_LANES, LANE, WARP_SIZE
from .loadstore import from_registers, load, store

_FIELDS: dict[str, Any] = dict(LAYOUT.fields or {})


@instruction("tensormap.replace.tile")
def replace(d: Decoder) -> Run:
    space, name = d.space(), d.choice(*_FIELDS)
    d.choice("b1024")
    field, offset, *_ = _FIELDS[name]
    type = d.type(f"b{8 * field.base.itemsize}")
    where, *axis, value = d.operands(3 if field.shape else 2)
    offset += type.size * d.immediate(axis[0], range(field.shape[0])) if axis else 0
    address, slot = d.address(where), d.source(value, type)

    def run(warp: Warp, lanes: int) -> None:
        data, _, _ = from_registers(warp, [slot], type.size, lanes)
        store(warp, space, address(warp, lanes) + offset, lanes, data, "tensormap.replace")

    return run


@instruction("tensormap.cp_fenceproxy")
def publish(d: Decoder) -> Run:
    d.together()
    d.modifiers.clear()
    dest, source, size = d.operands(3)
    target, origin = d.address(dest), d.address(source)
    word = d.immediate(size, [MAP_BYTES]) // WARP_SIZE

    def run(warp: Warp, lanes: int) -> None:
        within = word * LANE.astype(np.int64)
        data, *_ = load(
            warp, "shared", origin(warp, lanes)[0] + within, ALL_LANES, word, "copy of a tensor map"
        )
        store(warp, "global", target(warp, lanes)[0] + within, ALL_LANES, data, "copy of a tensor map")

    return run
