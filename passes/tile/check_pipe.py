"""What `check-tile` demands of a `pipe.kernel`, which someone may have written or edited by hand."""

import difflib

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import MEANINGS
from mlsysc.passes.analysis.rings import RingUse, fills_in, rings_of, role_of
from mlsysc.passes.kit import Op, enclosing, error, producer, users, walk

_OUTSIDE_ROLES = (pipe.RingOp, pipe.RoleOp, pipe.BufferOp)


def check_attributes(op: Op) -> None:
    """Refuse a `pipe.*` attribute that the dialect does not declare, since no pass would read it."""
    for name in (name for name in op.attributes if name.startswith("pipe.") and name not in MEANINGS):
        nearest = difflib.get_close_matches(name, MEANINGS, n=1)
        raise error(op, f"unknown attribute {name}", f"did you mean {nearest[0]}?" if nearest else None)


def check_kernel(kernel: Op) -> None:
    """Refuse ops that are out of place, and rings whose ops do not pair up."""
    for op in walk(kernel):
        if isinstance(op, pipe.KernelOp) or (isinstance(op, pipe.WorkOp) and enclosing(op, pipe.WorkOp)):
            raise error(op, f"{op.operation.name} cannot be inside another")
        is_ours = op.operation.name.startswith(("tile.", "pipe.")) and not isinstance(op, _OUTSIDE_ROLES)
        if is_ours or any(isinstance(result.type, ir.RankedTensorType) for result in op.results):
            role_of(op)
        if "ring" in dir(type(op)) and not producer(op.ring, pipe.RingOp):
            raise error(op, "a ring must be used by its own name, not passed through another op")
    commits = {fill.commit for fill in fills_in(kernel)}
    for commit in walk(kernel, pipe.CommitOp):
        if commit not in commits:
            raise error(commit, "this commit has no acquire before it in its block")
    for ring in rings_of(kernel):
        for op in users(ring.result):
            if isinstance(op, pipe.ReleaseOp) and role_of(op) not in RingUse.of(ring).consumers:
                raise error(op, "only a role that waits on a ring can release it")
