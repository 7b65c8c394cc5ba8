"""Moves the ops that a user marked with `pipe.role` into roles of their own.

    %e = math.exp %s {pipe.role = "powers"}
becomes
    pipe.role "powers" { %s = read "mail"; %e = math.exp %s; write %e to "mail1" }
    pipe.role "main"    { write %s to "mail"; %e = read "mail1" }

Both ends of each exchange stand where the value is made, so the roles wait for each other in the order of the
original program, and cannot deadlock. Indices and constants are computed again instead.
"""

import math

from mlir import ir
from mlir.dialects import scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ROLE
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.accesses import READS, WRITES
from mlsysc.passes.analysis.dependence import controls, sources
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.overlap import may_meet
from mlsysc.passes.analysis.rings import acquire, buffer_for, declare_ring, only_element, wait
from mlsysc.passes.analysis.running_ahead import Ahead
from mlsysc.passes.kit import (
    Op,
    before,
    body,
    defined_in,
    erase,
    error,
    inputs,
    owner,
    parent,
    producer,
    shape_of,
    walk,
)
from mlsysc.passes.roles.slicing import copy_slice

MAIL_SLOTS = 2
LIGHT_ELEMENTS = 64 * WARPGROUP_WARPS * WARP_SIZE
"""One warpgroup is enough for tiles up to this size."""


def split_marked(role: Op) -> None:
    """Give each name on the ops of `role` a role before it. Copies are left to `warp_specialize.py`."""
    marked = [op for op in walk(role) if ROLE in op.attributes and not isinstance(op, pipe.AcquireOp)]
    ahead = Ahead(parent(role))
    homes = {op: _name_on(op, role, ahead) for op in marked}
    for op in marked:
        del op.attributes[ROLE]
    for op in marked:
        for result in op.results:
            _mail(result, homes, role)
    for op in marked:
        for value in dict.fromkeys(inputs(op)):
            is_foreign = defined_in(value, role) and producer(value) not in homes
            if is_foreign and not ahead.can_repeat([value], op):
                _mail(value, homes, role)
    for name in dict.fromkeys(filter(None, homes.values())):
        _move_out(role, name, [op for op in walk(role) if homes.get(op) == name])
    for op in reversed([op for op in walk(role) if homes.get(op)]):
        erase(op)


def _name_on(op: Op, role: Op, ahead: Ahead) -> str:
    name = op.attributes[ROLE]
    if not isinstance(name, ir.StringAttr) or not name.value:
        raise error(op, f"{ROLE} must be a name, not {name}")
    if isinstance(op, scf.ForOp | scf.IfOp | scf.YieldOp | tile.YieldOp) or op.operation.name.startswith(
        "pipe."
    ):
        note = (
            "put it on an op that computes, loads or stores, or on a pipe.acquire; mark a dot in the tile IR"
        )
        raise error(op, f"{op.operation.name} cannot have a {ROLE}", note)
    if not ahead.can_repeat(controls(op), op):
        raise error(
            op, f"this op cannot have a {ROLE}: whether it runs depends on tiles, or on memory that changes"
        )
    for other in walk(role, *READS, *WRITES) if isinstance(op, (*READS, *WRITES)) else []:
        if (ROLE not in other.attributes or other.attributes[ROLE] != name) and may_meet(op, other):
            raise error(op, f"this op cannot have a {ROLE}: another role may touch the same elements")
    return str(name.value)


def _home_of(op: Op, homes: dict[Op, str]) -> str:
    """An op inside a reduction goes with it. The original role is the empty name."""
    return homes.get(op) or homes.get(parent(op), "")


def _mail(value: ir.Value, homes: dict[Op, str], role: Op) -> None:
    """Send a value to each other role that uses it."""
    maker, ahead = producer(value), Ahead(parent(role))
    sender = "" if maker is None else homes.get(maker, "")
    uses = [(use.owner.opview, use.operand_number) for use in value.uses]
    for receiver in dict.fromkeys(_home_of(user, homes) for user, _ in uses):
        if receiver == sender:
            continue
        start = (
            ir.InsertionPoint.after(maker) if maker else ir.InsertionPoint.at_block_begin(body(owner(value)))
        )
        with start, value.location:
            known = set(walk(role))
            whole = ir.RankedTensorType.get(
                shape_of(value) or [1], getattr(value.type, "element_type", value.type)
            )
            sent = value if is_tile(value) else tensor.splat(whole, value, [])
            ring = declare_ring(owner(sent), "mail", [buffer_for(whole)], MAIL_SLOTS)
            pipe.write(sent, acquire(ring)[0])
            pipe.commit(ring)
            homes |= {op: sender for op in walk(role) if op not in known}
            received = pipe.read(whole, wait(ring)[0])
            pipe.release(ring, [])
            received = received if is_tile(value) else only_element(received)
            homes |= {op: receiver for op in walk(role) if op not in known and op not in homes}
        if receiver and not ahead.can_repeat(controls(producer(received)), producer(received)):
            raise error(
                uses[0][0], f"this op cannot have a {ROLE}: the other role cannot follow its operand's loop"
            )
        for user, position in uses:
            if _home_of(user, homes) == receiver:
                user.operands[position] = received


def _move_out(role: Op, name: str, ops: list[Op]) -> None:
    largest = max((math.prod(shape_of(v)) for op in ops for v in op.results if is_tile(v)), default=1)
    warps = WARPGROUP_WARPS if largest <= LIGHT_ELEMENTS else role.warps.value
    needed = sources(value for op in ops for value in (*inputs(op), *controls(op)))
    with before(role), ir.InsertionPoint(pipe.RoleOp(name, warps).regions[0].blocks.append()):
        copy_slice(body(role), ops, (value for value in needed if defined_in(value, role)))
