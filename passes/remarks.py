"""Remarks tell the user, at a line of the source, which optimisation was given up and why.

They are kept on the kernel, from where they reach the manifest, `--remarks` and the explain page.
"""

from mlsysc.dialects import pipe, tile
from mlsysc.passes.kit import Op, ancestors
from mlsysc.passes.kit.errors import place
from mlsysc.passes.manifest import add_notes, notes_of


def place_of(op: Op) -> str:
    """`file:line:col` of an op, or of the nearest op around it that has one."""
    return next(filter(None, (place(at.location) for at in (op, *ancestors(op)))), "")


def remark(op: Op, message: str) -> None:
    """Say something of `op`, which is a kernel or is inside one."""
    kernel = next(at for at in (op, *ancestors(op)) if isinstance(at, tile.GridOp | pipe.KernelOp))
    earlier, said = notes_of(kernel).get("remarks", []), {"place": place_of(op), "message": message}
    if said not in earlier:
        add_notes(kernel, remarks=[*earlier, said])
