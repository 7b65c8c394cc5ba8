"""A new order of work items: the grid is cut into square patches, and each is finished before the next.

Workers that run at the same time then read few different rows of A and of B, which stay in L2.

    mlsysc run examples/matmul.mlir --load=examples/extensions/patch_order.py \\
        --insert-after=warp-specialize:patch-order --size=520x520x64 --check
"""

from dataclasses import dataclass

from mlir import ir

import mlsysc
from mlsysc.passes import kit


@mlsysc.register_pass("patch-order")
@dataclass(frozen=True)
class PatchOrder:
    """Take the work items patch by patch."""

    side: int = 8

    def run(self, module: ir.Module) -> None:
        kit.reorder_work(module, self.item)

    def item(self, number: kit.V, rows: kit.V, columns: kit.V) -> tuple[kit.V, kit.V]:
        """Patches at the lower and the right edge are smaller, so that every number has an item."""
        top = number // (columns * self.side) * self.side
        height = kit.minimum(rows - top, self.side)
        in_band = number - top * columns
        left = in_band // (height * self.side) * self.side
        width = kit.minimum(columns - left, self.side)
        in_patch = in_band - left * height
        return top + in_patch // width, left + in_patch % width
