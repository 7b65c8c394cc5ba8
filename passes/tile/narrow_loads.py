"""Loads a part of a tile by itself, so that it need not be cut out in registers.

    %x = tile.load %a[%i, %j] -> tensor<64x128xf16>
    %y = tile.slice %x axis 1 from 64 step 1 -> tensor<64x64xf16>
becomes
    %y = tile.load %a[%i, %j + 64] -> tensor<64x64xf16>

The part can then be a dot's operand in shared memory, as the matrices of a batched dot are. A load is cut
only if all that uses it is such a slice, so nothing is read twice unless the slices overlap.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.kit import Op, V, before, clone, element_bytes, erase, register_pass, replace, users, walk

SECTOR_BYTES = 32
"""A narrower row would waste some of each access to memory."""


@register_pass("narrow-loads", after="check-tile", before="map-work")
@dataclass(frozen=True)
class NarrowLoads:
    """Turn the slices of a loaded tile into loads."""

    def run(self, module: ir.Module) -> None:
        pending = walk(module, tile.LoadOp)
        while pending:
            load = pending.pop()
            if (slices := users(load.result)) and all(map(_is_window, slices)):
                pending += [_load_part(load, op) for op in slices]
                erase(load)


def _is_window(op: Op) -> bool:
    if not isinstance(op, tile.SliceOp) or op.step.value != 1:
        return False
    part: Op = op.result.type
    return op.axis.value < part.rank - 1 or part.shape[-1] * element_bytes(part) >= SECTOR_BYTES


def _load_part(load: Op, part: Op) -> Op:
    dim = len(load.offsets) - part.result.type.rank + part.axis.value
    with before(load):
        offset = V(load.offsets[dim]) + part.start.value
        narrow = clone(load, {})
    narrow.operands[1 + dim] = offset
    narrow.result.set_type(part.result.type)
    replace(part, [narrow.result])
    return narrow
