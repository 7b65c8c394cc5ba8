"""Turns dots into MMAs whose accumulators are rings in tensor memory.

    %sum = scf.for ... iter_args(%acc = %zero) { scf.yield (tile.dot %a, %b, %acc) }
becomes
    %empty = pipe.acquire %sums
    scf.for ... { pipe.mma_into %empty accumulate %not_first, %a_buffer, %b_buffer }
    pipe.commit %sums
    %sum = pipe.read (pipe.wait %sums); pipe.release %sums

An accumulator that the loop also changes between its MMAs stays in one slot, which is handed back and forth.
Any other dot gets a fresh slot each time. A computed operand is written to a ring of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ROLE
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.mma import fits_tcgen05, on_tensor_cores
from mlsysc.passes.analysis.rings import (
    acquire,
    declare_ring,
    role_of,
    wait,
)
from mlsysc.passes.analysis.scales import GROUP, scaled_operands
from mlsysc.passes.analysis.shared_map import tensor_columns
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS, buffer_columns
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    ancestor_in,
    before,
    constant,
    constant_value,
    erase,
    erase_dead_ops,
    error,
    int_type,
    move,
    parent,
    producer,
    register_pass,
    replace,
    request_of,
    schedule_of,
    target_of,
    terminator,
    users,
    walk,
    when,
)
from mlsysc.passes.tensor_memory.operands import start_mma


@register_pass("tensor-mma", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class TensorMma:
    """Run dots on tensor cores that accumulate in tensor memory, where their shapes allow."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if not target_of(kernel).tensor_columns or schedule_of(kernel).get("mma", "tcgen05") != "tcgen05":
                continue
            dots = walk(kernel, tile.DotOp)
            # A dot that names a role moves there later, and stays in registers.
            fitting = [dot for dot in dots if _fits(dot) and ROLE not in dot.attributes]
            # The warpgroups of a role each keep to one block of rows.
            fitting = [dot for dot in fitting if dot.a.type.shape[0] == fitting[0].a.type.shape[0]]
            if dots and not fitting and not walk(kernel, pipe.MmaIntoOp):
                _give_up(kernel, dots[0])
            products: list[_Product] = []
            for dot in fitting:
                if all(dot != product.dot for product in products) and _has_room(kernel, dot):
                    products += _place_accumulator(dot, fitting)
            for product in products:
                start_mma(product.dot, product.sums, product.accumulate)
            for product in reversed(products):
                erase(product.dot)
            erase_dead_ops(kernel)
            for op in walk(kernel, tile.DequantizeOp):
                raise error(
                    op, f"a block-scaled MMA needs a consumer for each {BLOCK_ROWS} rows", "leave the key out"
                )


def _fits(dot: Op) -> bool:
    (m, k), n, element = dot.a.type.shape, dot.b.type.shape[1], dot.a.type.element_type
    if isinstance(element, ir.IntegerType) and not target_of(dot).tensor_integers:
        return False
    return on_tensor_cores(element, target_of(dot), schedule_of(dot).tf32) and fits_tcgen05(
        m, n, k, element, role_of(dot).warps.value
    )


def _has_room(kernel: Op, dot: Op) -> bool:
    """A dot for which no columns are left stays in registers, unless the user chose its form."""
    needed = buffer_columns(pipe.tensor_buffer_type(dot.result.type.shape, dot.result.type.element_type))
    is_wanted = not {"mma", "tile"}.isdisjoint(request_of(kernel)) or scaled_operands(dot) is not None
    return is_wanted or tensor_columns(kernel) + needed <= target_of(kernel).tensor_columns


def _give_up(kernel: Op, dot: Op) -> None:
    if "mma" in request_of(kernel):
        raise error(
            dot,
            f"mma=tcgen05 needs a consumer for each {BLOCK_ROWS} rows, 16 to 256 columns in steps of 16, "
            "and a multiple of 32 bytes of K",
            "change the tile, or leave the key out",
        )
    record(kernel, mma="sync")


@dataclass(frozen=True)
class _Product:
    """A dot whose result has been taken over by the slot `sums`."""

    dot: Op
    sums: list[ir.Value]
    """The accumulator, and room for the scales if there are any."""
    accumulate: ir.Value


def _place_accumulator(dot: Op, fitting: list[Op]) -> list[_Product]:
    """Give a ring to a dot, and to those that go on adding to its result."""
    chain = [dot]
    while len(uses := users(chain[-1].result)) == 1 and uses[0] in fitting and parent(uses[0]) == parent(dot):
        if uses[0].acc != chain[-1].result or uses[0].operation.block != dot.operation.block:
            break
        chain.append(uses[0])
    type = dot.result.type
    buffers = [pipe.tensor_buffer_type(type.shape, type.element_type)]
    if scale_bytes := max(map(_scale_bytes, chain)):
        buffers.append(pipe.tensor_buffer_type([type.shape[0], scale_bytes], int_type(8)))
    ring = declare_ring(dot, "sums", buffers)
    position = _carried_position(chain)
    if position is None:
        sums, accumulate = _sum_once(chain, ring)
    elif (
        users(parent(dot).inner_iter_args[position]) == [dot]
        and dot.acc == parent(dot).inner_iter_args[position]
    ):
        sums, accumulate = _sum_over_loop(chain, ring, position)
    else:
        sums, accumulate = _update_in_place(chain, ring, position)
    with before(dot):
        always = constant(1, int_type(1))
    return [_Product(link, sums, accumulate if link == dot else always) for link in chain]


def _scale_bytes(dot: Op) -> int:
    """What each lane holds of the scales of a block's rows and of all the columns: every 32nd of them."""
    operands = scaled_operands(dot)
    if operands is None:
        return 0
    return int((BLOCK_ROWS + dot.b.type.shape[1]) // WARP_SIZE * operands[0].scales.type.shape[1] * GROUP)


def _carried_position(chain: list[Op]) -> int | None:
    """Which of its values a loop carries the chain's result in, if only ops up to the chain look at that."""
    loop, uses = parent(chain[0]), list(chain[-1].result.uses)
    if not isinstance(loop, scf.ForOp) or len(uses) != 1 or uses[0].owner.opview != terminator(loop.body):
        return None
    readers = [ancestor_in(loop.body, op) for op in users(loop.inner_iter_args[uses[0].operand_number])]
    is_used_before = readers and all(op == chain[0] or op.is_before_in_block(chain[0]) for op in readers)
    return uses[0].operand_number if is_used_before else None


def _take(ring: ir.Value, is_unset: V | None = None, initial: ir.Value | None = None) -> V:
    """Build the wait for an accumulator and its read. Where no MMA has run, it is `initial` or zero."""
    full = wait(ring)[0]
    buffer = ir.ShapedType(full.type)
    type = ir.RankedTensorType.get(buffer.shape, buffer.element_type)
    if is_unset is not None and constant_value(is_unset) != 0:
        with when(is_unset):
            pipe.write(constant(0, type) if initial is None else initial, full)
    return V(pipe.read(type, full))


def _plus(product: V, initial: ir.Value) -> V:
    return product if constant_value(initial) == 0 else product + initial


def _sum_once(chain: list[Op], ring: ir.Value) -> tuple[list[ir.Value], ir.Value]:
    with before(chain[0]):
        sums, never = acquire(ring), constant(0, int_type(1))
    with after(chain[-1]):
        pipe.commit(ring)
        product = _take(ring)
        pipe.release(ring, [])
        chain[-1].result.replace_all_uses_with(_plus(product, chain[0].acc))
    return sums, never


def _sum_over_loop(chain: list[Op], ring: ir.Value, position: int) -> tuple[list[ir.Value], ir.Value]:
    loop = parent(chain[0])
    initial = loop.initArgs[position]
    with before(loop):
        sums = acquire(ring)
    with before(chain[0]):
        accumulate = V(loop.induction_variable).differs(loop.lowerBound)
    with after(loop):
        pipe.commit(ring)
        product = _take(ring, V(loop.upperBound) <= loop.lowerBound)
        pipe.release(ring, [])
        total = _plus(product, initial)
    _stop_carrying(loop, position, initial, total)
    return sums, accumulate


def _update_in_place(chain: list[Op], ring: ir.Value, position: int) -> tuple[list[ir.Value], ir.Value]:
    """The slot goes to the consumer once before the first MMA, so that every iteration is alike."""
    loop = parent(chain[0])
    initial, readers = loop.initArgs[position], users(loop.inner_iter_args[position])
    first = next(
        op for op in loop.body.operations if op in [ancestor_in(loop.body, user) for user in readers]
    )
    with before(loop):
        acquire(ring)
        pipe.commit(ring)
    with before(first):
        current = _take(ring, V(loop.induction_variable).equals(loop.lowerBound), initial)
    with before(chain[0]):
        loop.inner_iter_args[position].replace_all_uses_with(current)
        pipe.write(chain[0].acc, producer(current).buffer)
        pipe.release(ring, [])
        sums, always = acquire(ring), constant(1, int_type(1))
    with after(chain[-1]):
        pipe.commit(ring)
    with after(loop):
        total = _take(ring, V(loop.upperBound) <= loop.lowerBound, initial)
        pipe.release(ring, [])
    _stop_carrying(loop, position, current, total)
    return sums, always


def _stop_carrying(loop: Op, position: int, inside: ir.Value, result: ir.Value) -> None:
    """Replace `loop` by one that carries a value less, with stand-ins for that value inside and after it."""

    def others(values: Sequence[ir.Value]) -> list[ir.Value]:
        return [value for n, value in enumerate(values) if n != position]

    def with_stand_in(values: Sequence[ir.Value], stand_in: ir.Value) -> list[ir.Value]:
        return [*list(values)[:position], stand_in, *list(values)[position:]]

    with before(loop):
        narrower = type(loop)(loop.lowerBound, loop.upperBound, loop.step, others(loop.initArgs))
        for name in loop.attributes:
            narrower.attributes[name] = loop.attributes[name]
        arguments = [narrower.induction_variable, *with_stand_in(narrower.inner_iter_args, inside)]
        for old, new in zip(loop.body.arguments, arguments, strict=True):
            old.replace_all_uses_with(new)
        with ir.InsertionPoint(narrower.body):
            move(list(loop.body.operations)[:-1])
            scf.YieldOp(others(terminator(loop.body).operands))
    replace(loop, with_stand_in(narrower.results, result))
