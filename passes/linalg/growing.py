"""A kernel while tensors are being inlined into it, and which tensors it can take.

A kernel ends up as one of:

- elementwise work alone, perhaps with one scan in it or one recurrence at its end;
- reductions that all keep the same axes, with elementwise work before and after them;
- one dot, or two that share an operand, with elementwise work after them.
"""

from dataclasses import dataclass, field, replace

from mlsysc.passes.linalg.costs import (
    LARGE_BYTES,
    MAX_ROW,
    MOST_REPEATING_ROWS,
    TensorCosts,
    bytes_of,
    count,
    is_short_sum,
)
from mlsysc.passes.linalg.expressions import (
    Expr,
    all_of,
    axes_of,
    choose,
    compare,
    find,
    folds_in,
    new_axis,
    number,
    postorder,
    with_operands,
)
from mlsysc.passes.linalg.indices import extent_of, plain_axes
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.tensors import Store, Tensor

MAX_INLINED = 128
"""The most tensors that one kernel inlines. It bounds registers, and keeps compile time linear."""
MAX_PRODUCTS = 2
"""The most dots that one result is made from: each keeps an accumulator in registers."""
MAX_STORES = 8
IN_ORDER = ("scan", "recurrence")
"""These walk along an axis, so each has a kernel with no other fold."""
ALIGNED_ELEMENTS = 8
ONE_TILE = 128
"""A factor is loaded only once if the other factor has at most this many rows or columns."""


@dataclass(eq=False)
class Growing:
    """`kernel` has its stores in terms of reads, some of which are `inlined`."""

    kernel: Kernel
    turn: int
    """Kernels are launched in the order of their turns."""
    costs: TensorCosts
    inlined: dict[Expr, Expr] = field(default_factory=dict)
    """What each inlined read became."""
    factors: set[Expr] = field(default_factory=set)
    """The reads that feed tensor cores, which want them straight from memory."""
    products: list[Expr] = field(default_factory=list)
    rows: frozenset[Expr] | None = None
    """The axes that its reductions keep."""
    folded: dict[tuple[Expr, ...], tuple[Expr, ...]] = field(default_factory=dict)
    """The axes to fold over, by their extents. Folds that share axes share a loop and its loads."""
    takes_folds: bool = True

    @property
    def outputs(self) -> frozenset[Expr]:
        return frozenset(self.kernel.axes)

    @property
    def batch(self) -> frozenset[Expr]:
        """The axes that both operands of the kernel's product have."""
        if not self.products:
            return frozenset()
        a, b = self.products[0].operands[:2]
        return a.axes & b.axes & self.outputs

    def renamed(self, read: Expr) -> dict[Expr, Expr]:
        """The kernel's axes for those that the tensor of `read` folds."""
        folds = folds_in(read.data.element)
        if not folds or folds[-1].op == "softmax_dot":
            return {}
        extents = tuple(axis.extent for axis in folds[-1].bound)
        columns = tuple(axis for axis in self.kernel.axes if axis not in read.axes)
        is_norm = folds[-1].op == "reduce" and self.rows in (None, read.axes)
        if is_norm and extents == tuple(axis.extent for axis in columns):
            axes = columns  # One tile of the row serves both the sum and what follows.
        else:
            axes = self.folded.setdefault(extents, tuple(map(new_axis, extents)))
        return dict(zip(folds[-1].bound, axes, strict=True))

    def define(self, read: Expr) -> Expr:
        """How the element that `read` names is computed."""
        tensor: Tensor = read.data
        definition = tensor.definition(read.operands, bound=list(self.renamed(read).items()))
        assert definition is not None
        inside = [
            compare("ult", *pair) for pair in zip(read.operands, tensor.shape, strict=True) if pair[0].reads
        ]
        return choose(all_of(inside), definition, number(0, read.type))

    def accepts(self, read: Expr) -> bool:
        """Whether computing `read` here is possible, and does not slow the rest of the kernel."""
        tensor: Tensor = read.data
        if len(self.inlined) >= MAX_INLINED or not self.agrees_with(tensor):
            return False
        if tensor.source is not None:
            return self.accepts_collapsed(read)
        if tensor.element is None or _is_overlapping(read):
            return False
        if find(tensor.element, *IN_ORDER):
            return self.accepts_scan(read)
        if read in self.factors:
            return tensor.is_free or (self.loads_once(read) and self.costs.is_light_prologue(tensor))
        return not folds_in(tensor.element) or self.accepts_fold(read)

    def agrees_with(self, tensor: Tensor) -> bool:
        """Ops that ask for different schedules need different kernels."""
        own = tensor.request
        return own is None or all(own.schedule == other.schedule for other in self.kernel.requests)

    def loads_once(self, factor: Expr) -> bool:
        others = [axis.extent for axis in self.outputs - factor.axes]
        return all(product.op == "dot" for product in self.products) and count(others) <= ONE_TILE

    def accepts_collapsed(self, read: Expr) -> bool:
        """Dividing is cheap where it picks rows. A dot's factors must keep their axes, but for the batch."""
        tensor: Tensor = read.data
        if any(position.reads for position in read.operands):
            return False
        divided = [at for at, group in zip(read.operands, tensor.groups, strict=True) if len(group) > 1]
        picks_rows = (
            read not in self.factors and not self.products and read.operands[-1:] != tuple(divided[-1:])
        )
        is_computed = not self.costs.is_in_memory(tensor.base) and not tensor.base.is_free
        divide = axes_of(divided) <= self.batch or (picks_rows and is_computed)
        definition = tensor.definition(read.operands, divide=divide)
        return definition is not None and (
            read not in self.factors or read.axes - definition.axes <= self.batch
        )

    def accepts_scan(self, read: Expr) -> bool:
        """Elementwise work on the whole result of a scan can follow it, tile by tile."""
        tensor: Tensor = read.data
        if (
            (tensor.element is not None and find(tensor.element, "recurrence"))
            or not self.takes_folds
            or self.products
            or self.rows is not None
        ):
            return False
        is_whole = (
            plain_axes(read.operands) is not None and tuple(map(extent_of, read.operands)) == tensor.shape
        )
        is_plain = all(store.target.update is None for store in self.kernel.stores)
        return is_whole and is_plain and read.axes == self.outputs

    def accepts_fold(self, read: Expr) -> bool:
        outputs, plain = self.outputs, plain_axes(read.operands)
        if plain is None or not read.axes <= outputs or not self.takes_folds:
            return False
        fold = folds_in(self.define(read))[-1]
        if fold.op in IN_ORDER:
            return False
        if self.rows and is_short_sum(fold):  # As in a norm before a product with one row.
            return (
                not self.kernel.is_one_row and count(axis.extent for axis in outputs) <= MOST_REPEATING_ROWS
            )
        if fold.op == "reduce":
            if self.products or self.rows not in (None, read.axes):
                return False
            # Were the whole result one work item's, it had better be small.
            parallel = bool(read.axes) or all(
                (axis.extent.number or MAX_ROW + 1) <= MAX_ROW for axis in outputs
            )
            return read.axes == outputs or (parallel and set(fold.bound) == outputs - read.axes)
        if self.rows is not None or read.axes != outputs or len(self.products) == MAX_PRODUCTS:
            return False
        if self.cuts_aligned_rows(read):
            return False
        a, b = (factor.axes & outputs for factor in fold.operands[:2])
        if not (a - b and b - a) or (fold.op == "softmax_dot" and len(plain) < len(axes_of(read.data.axes))):
            return False  # Only one row or column of it is read.
        return all(can_share_a_loop(fold, other) for other in self.products)

    def cuts_aligned_rows(self, product: Expr) -> bool:
        """Whether a large product was padded so that TMA can store it. A plain copy then cuts the rows."""
        own, whole = self.kernel.axes[-1].extent.number, product.data.shape[-1].number
        is_padded = own and whole and whole % ALIGNED_ELEMENTS == 0 < whole - own < ALIGNED_ELEMENTS
        return bool(is_padded) and bytes_of(product.data) >= LARGE_BYTES

    def can_store(self, read: Expr) -> bool:
        """Whether the kernel computes each element of a tensor just once as `read`."""
        tensor: Tensor = read.data
        if plain_axes(read.operands) is None or tuple(map(extent_of, read.operands)) != tensor.shape:
            return False
        if len(self.kernel.stores) == MAX_STORES or not read.axes <= self.outputs:
            return False
        if read.axes == self.outputs:
            return True
        fold = read if folds_in(tensor.element) else self.costs.origin_at(read)
        return fold is not None and self.rows in (None, read.axes) and self.accepts_fold(fold)

    def store(self, read: Expr) -> None:
        """Store the tensor of `read` as well."""
        axes = tuple(axis for axis in self.kernel.axes if axis in read.axes)
        self.kernel.stores.append(Store(read.data, axes, read.operands, read))
        if axes != self.kernel.axes:
            self.rows = read.axes

    def inline(self, read: Expr) -> list[Expr]:
        """Compute `read` here. Gives the reads that this takes."""
        tensor, kernel = read.data, self.kernel
        places = dict(zip(tensor.axes, read.operands, strict=False)) | self.renamed(read)
        kernel.tiles |= {places[axis]: step for axis, step in tensor.tiles.items() if axis in places}
        kernel.requests += [tensor.request] if tensor.request else []
        kernel.is_one_row |= tensor.is_one_row
        definition = self.inlined[read] = self.define(read)
        self.takes_folds &= not find(definition, *IN_ORDER)
        for fold in find(definition, "reduce", "dot", "softmax_dot"):
            if fold.op == "reduce":
                self.rows = read.axes if self.rows is None else self.rows
                self.factors.update(find(fold, "read") if tensor.is_one_row else ())
                continue
            self.products.append(fold)
            for factor in fold.operands[fold.op == "softmax_dot" : 2]:
                self.factors.update(find(factor, "read"))
        # The outermost product decides which axes are the batch.
        self.products.sort(key=lambda product: product.op != "softmax_dot")
        reads = find(definition, "read")
        if read in self.factors and (tensor.source is not None or tensor.is_free):
            self.factors.update(reads)
        return reads

    def finished(self) -> Kernel:
        """The kernel, in terms of tensors that are in memory."""
        done: dict[Expr, Expr] = {}

        def parts(expr: Expr) -> tuple[Expr, ...]:
            return (self.inlined[expr],) if expr in self.inlined else expr.operands

        for expr in postorder(self.kernel.roots, parts):
            operands = [done[part] for part in parts(expr)]
            done[expr] = operands[0] if expr in self.inlined else with_operands(expr, operands)
        stores = [
            replace(store, index=tuple(done[at] for at in store.index), value=done[store.value])
            for store in self.kernel.stores
        ]
        return replace(self.kernel, stores=stores)


def _is_overlapping(read: Expr) -> bool:
    """Whether `read` slides a window, and so would compute each element many times."""
    slides = any(len(at.axes) > 1 and not at.reads and plain_axes([at]) is None for at in read.operands)
    return slides and count(axis.extent for axis in read.axes) > 2 * count(read.data.shape)


def can_share_a_loop(new: Expr, old: Expr) -> bool:
    """Whether two folds are dots with one operand in common, and alike in the other."""

    def shape(dot: Expr) -> set[tuple[frozenset[Expr], str]]:
        return {(factor.axes, str(factor.type)) for factor in dot.operands[:2]}

    shared = set(new.operands[:2]) & set(old.operands[:2])
    return new.op == old.op == "dot" and bool(shared) and shape(new) == shape(old)
