"""Decides which tensors are in memory. Each of those gets a kernel, which computes all else that it needs.

Tensors are visited last to first, so that every read of one is known when its turn comes. It is then
either inlined at each read, or stored. A kernel ends up as one of:

- elementwise work alone;
- reductions that all keep the same axes, with elementwise work before and after them;
- one dot, or two that share an operand, with elementwise work after them.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mlir import ir

from mlsysc.passes.linalg.expressions import (
    FOLDED_OPERANDS,
    Expr,
    axes_of,
    bits_of,
    find,
    new_axis,
    substitute,
)
from mlsysc.passes.linalg.indices import plain_axes
from mlsysc.passes.linalg.tensors import Tensor, new_axes

MAX_INLINED = 128
"""The most tensors that one kernel inlines. It bounds registers, and keeps compile time linear."""
MAX_READS = 4
"""The most positions at which a kernel recomputes one tensor."""
MAX_PRODUCTS = 2
"""The most dots in a kernel: each keeps an accumulator in registers."""
MAX_ROW = 16384
"""The longest row that one work item keeps in registers."""


@dataclass(eq=False)
class Kernel:
    """Stores `value` at `axes` of `target`, for every position of those axes."""

    target: Tensor
    axes: tuple[Expr, ...]
    value: Expr

    @property
    def location(self) -> ir.Location:
        """Where the op that does most of its work is in the source."""
        folds = _folds(self.value)
        return (
            folds[-1].location
            if folds
            else self.value.location
            if self.value.operands
            else self.target.location
        )


@dataclass(eq=False)
class _Growing:
    """A kernel while tensors are being inlined into it."""

    axes: tuple[Expr, ...]
    inlined: dict[Expr, Expr] = field(default_factory=dict)
    """What each inlined read became. Reads come before those that they led to."""
    factors: set[Expr] = field(default_factory=set)
    """The reads that feed tensor cores, which want them straight from memory."""
    products: list[Expr] = field(default_factory=list)
    rows: frozenset[Expr] | None = None
    """The axes that its reductions keep."""
    folded: dict[tuple[Expr, ...], tuple[Expr, ...]] = field(default_factory=dict)
    """The axes to fold over, by their extents. Folds that share axes share a loop and its loads."""

    def define(self, read: Expr) -> Expr:
        """How the element that `read` names is computed."""
        tensor: Tensor = read.data
        renamed: list[tuple[Expr, Expr]] = []
        folds = _folds(tensor.element)
        if folds and folds[-1].op != "softmax_dot":
            extents = tuple(axis.extent for axis in folds[-1].bound)
            columns = tuple(axis for axis in self.axes if axis.axes - read.axes)
            if extents == tuple(axis.extent for axis in columns) and folds[-1].op == "reduce":
                axes = columns  # As in a normalisation: one tile of the row serves both.
            else:
                axes = self.folded.setdefault(extents, tuple(map(new_axis, extents)))
            renamed = list(zip(folds[-1].bound, axes, strict=True))
        definition = tensor.definition(read.operands, bound=renamed)
        assert definition is not None
        return definition

    def accepts(self, read: Expr) -> bool:
        """Whether computing `read` here is possible, and cheaper than a trip through memory."""
        tensor: Tensor = read.data
        if any(position.reads for position in read.operands) or len(self.inlined) >= MAX_INLINED:
            return False
        if tensor.source is not None:
            return self.accepts_collapsed(read)
        if read in self.factors:
            return False
        return not _folds(tensor.element) or self.accepts_fold(read)

    def accepts_collapsed(self, read: Expr) -> bool:
        """Dividing is free where it picks one of a batch. A dot's factors must keep their other axes."""
        tensor: Tensor = read.data
        divided = [at for at, group in zip(read.operands, tensor.groups, strict=True) if len(group) > 1]
        definition = tensor.definition(read.operands, divide=axes_of(divided) <= self.batch)
        return definition is not None and (
            read not in self.factors or read.axes - definition.axes <= self.batch
        )

    def accepts_fold(self, read: Expr) -> bool:
        outputs, plain = axes_of(self.axes), plain_axes(read.operands)
        if plain is None or not read.axes <= outputs:
            return False
        fold = _folds(self.define(read))[-1]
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
        a, b = (factor.axes & outputs for factor in fold.operands[:2])
        if not (a - b and b - a) or (fold.op == "softmax_dot" and len(plain) < len(axes_of(read.data.axes))):
            return False  # Only one row or column of it is read.
        return all(can_share_a_loop(fold, other) for other in self.products)

    @property
    def batch(self) -> frozenset[Expr]:
        """The axes that both operands of the kernel's product have."""
        if not self.products:
            return frozenset()
        a, b = self.products[0].operands[:2]
        return a.axes & b.axes & axes_of(self.axes)

    def inline(self, read: Expr) -> list[Expr]:
        """Compute `read` here. Gives the reads that this takes."""
        definition = self.inlined[read] = self.define(read)
        for fold in _folds(definition):
            if fold.op == "reduce":
                self.rows = read.axes
                continue
            self.products.append(fold)
            for factor in fold.operands[fold.op == "softmax_dot" : 2]:
                self.factors.update(find(factor, "read"))
        # The outermost product decides which axes are the batch.
        self.products.sort(key=lambda product: product.op != "softmax_dot")
        reads = find(definition, "read")
        if read in self.factors:
            self.factors.update(reads)
        return reads

    def value(self) -> Expr:
        """The stored element, in terms of tensors that are in memory."""
        root = next(iter(self.inlined))
        resolved: dict[Expr, Expr] = {}
        for read, definition in reversed(self.inlined.items()):
            resolved[read] = substitute(definition, resolved)
        return resolved[root]


def _folds(element: Expr | None) -> list[Expr]:
    """The folds in an expression, the outermost last."""
    return [] if element is None else find(element, *FOLDED_OPERANDS)


def can_share_a_loop(new: Expr, old: Expr) -> bool:
    """Whether two folds are dots with one operand in common, and alike in the other."""

    def shape(dot: Expr) -> set[tuple[frozenset[Expr], str]]:
        return {(factor.axes, str(factor.type)) for factor in dot.operands[:2]}

    shared = set(new.operands[:2]) & set(old.operands[:2])
    return new.op == old.op == "dot" and bool(shared) and shape(new) == shape(old)


def _narrowed_products(tensors: Sequence[Tensor]) -> set[Tensor]:
    """Narrow tensors that a product flows into alone: storing one beats storing the product itself."""
    sources = {
        tensor: {read.data for read in find(tensor.element, "read")}
        for tensor in tensors
        if tensor.element is not None and not tensor.is_free
    }
    readers = Counter(source for group in sources.values() for source in group)
    epilogues: set[Tensor] = set()
    for tensor, group in sources.items():
        folds = _folds(tensor.element)
        follows = not folds and any(source in epilogues and readers[source] == 1 for source in group)
        if follows or (folds and folds[-1].op != "reduce"):
            epilogues.add(tensor)
    return {tensor for tensor in epilogues if bits_of(tensor.type) < 32 and not _folds(tensor.element)}


def fuse(tensors: Sequence[Tensor], outputs: Collection[Tensor]) -> list[Kernel]:
    """The kernels that store `outputs`, in launch order."""
    reads: defaultdict[Tensor, dict[tuple[_Growing, Expr], None]] = defaultdict(dict)
    stored = set(outputs)
    narrowed = _narrowed_products(tensors)
    kernels: dict[Tensor, _Growing] = {}

    def inline(kernel: _Growing, read: Expr) -> None:
        for needed in kernel.inline(read):
            reads[needed.data][kernel, needed] = None

    def is_worth_inlining(tensor: Tensor, uses: Collection[tuple[_Growing, Expr]]) -> bool:
        if tensor.source is None:
            limit = 1 if _folds(tensor.element) or tensor in narrowed else MAX_READS
            if len(uses) > limit or len({kernel for kernel, _ in uses}) > 1:
                return False
        if tensor in narrowed and not all(_could_hold_a_product(*use) for use in uses):
            return False
        return all(kernel.accepts(read) for kernel, read in uses)

    for tensor in reversed(tensors):
        uses = reads.pop(tensor, {})
        if tensor.argument is not None or not (uses or tensor in stored):
            continue
        with tensor.location:
            if tensor not in stored and is_worth_inlining(tensor, uses):
                for use in uses:
                    inline(*use)
            elif tensor.source is not None:
                stored.add(tensor.source)  # In memory, a collapsed tensor is only a view.
            else:
                kernel = kernels[tensor] = _Growing(new_axes(tensor.sizes))
                inline(kernel, tensor.read(kernel.axes))
    return [Kernel(tensor, kernel.axes, kernel.value()) for tensor, kernel in reversed(kernels.items())]


def _could_hold_a_product(kernel: _Growing, read: Expr) -> bool:
    return kernel.rows is None and read.axes == axes_of(kernel.axes) and plain_axes(read.operands) is not None
