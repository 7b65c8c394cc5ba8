"""A function as a list of tensors, each defined by an expression for its elements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir

from mlsysc.dialects.tile import AtomicKind
from mlsysc.passes.kit import Op, Schedule
from mlsysc.passes.linalg.expressions import (
    Expr,
    current_location,
    make,
    narrowest,
    new_axis,
    number,
    product,
    substitute,
)
from mlsysc.passes.linalg.indices import Groups, unflatten
from mlsysc.passes.linalg.supported import NotATiling

MAX_FREE_SIZE = 48
"""The largest expression that is repeated at every use for costing nothing."""


@dataclass(frozen=True)
class Store:
    """Writes `value` at `index` of `target`, for every position of `axes`. What falls outside is dropped."""

    target: Tensor
    axes: tuple[Expr, ...]
    index: tuple[Expr, ...]
    value: Expr
    combine: AtomicKind | None = None
    """How it meets what is there already, where several positions may have one index."""


@dataclass(frozen=True, eq=False)
class OpSchedule:
    """The schedule that the source gives to `op`."""

    schedule: Schedule
    op: Op


@dataclass(eq=False)
class Tensor:
    """The element at `axes` is `element`.

    With none, this is an argument, a constant, `source` collapsed, or the target of `update` after it.
    """

    sizes: tuple[Expr, ...]
    type: ir.Type
    axes: tuple[Expr, ...] = ()
    element: Expr | None = None
    argument: int | None = None
    source: Tensor | None = None
    groups: Groups = ()
    constant: ir.Attribute | None = None
    update: Store | None = None
    """How to make this from another tensor by writing a part of it. It may have an `element` as well."""
    is_pinned: bool = False
    """Whether readers must name this tensor, even if it is only a view of another."""
    is_local: bool = False
    """Whether it belongs to one iteration of a loop, and so is only a formula that no kernel can store."""
    request: OpSchedule | None = None
    tiles: dict[Expr, int] = field(default_factory=dict)
    """The steps in which the source's own loops take its axes, or those that it folds."""
    views: dict[Groups, Tensor] = field(default_factory=dict)
    is_one_row: bool = False
    """Whether this is a product with one row that the tensor cores are to compute."""
    location: ir.Location = field(default_factory=current_location)

    @property
    def shape(self) -> tuple[Expr, ...]:
        """The sizes, such that those known to be equal are the same object."""
        return tuple(size.canonical for size in self.sizes)

    @property
    def is_given(self) -> bool:
        """Whether it is in memory before any kernel runs."""
        return self.argument is not None or self.constant is not None

    @property
    def base(self) -> Tensor:
        """The tensor whose memory this one has."""
        return self if self.source is None else self.source.base

    @property
    def is_free(self) -> bool:
        """Whether this is a view, perhaps widened or padded, or a small function of the position alone."""
        element = self.element
        if element is None or self.is_pinned or element.size > MAX_FREE_SIZE or element.walks:
            return False
        inner = narrowest(element)
        while inner.op == "arith.select" and not (inner.operands[0].reads or inner.operands[2].reads):
            inner = narrowest(inner.operands[1])
        return not any(part.reads for part in (inner.operands if inner.op == "read" else [inner]))

    @property
    def permutation(self) -> tuple[Tensor, list[int]] | None:
        """If this only reorders the dimensions of a tensor: that one, and which of ours each of its is."""
        read = self.element
        if read is None or read.op != "read" or self.is_pinned or self.is_local or self.update is not None:
            return None
        if Counter(read.operands) != Counter(self.axes):
            return None
        units = (at for at, axis in enumerate(self.axes) if axis.op != "axis")
        order = [self.axes.index(at) if at.op == "axis" else next(units) for at in read.operands]
        return (read.data, order) if tuple(self.shape[at] for at in order) == read.data.shape else None

    def at(self, index: Sequence[Expr]) -> Expr:
        """The element at `index`. Tensors that are free never appear in it."""
        index = [number(0) if size.number == 1 else at for at, size in zip(index, self.shape, strict=True)]
        is_inlined = self.is_local or self.source or self.is_free
        definition = self.definition(index, divide=False) if is_inlined else None
        return self.read(index) if definition is None else definition

    def read(self, index: Sequence[Expr]) -> Expr:
        """The element at `index`, as a read of this very tensor."""
        return make("read", index, self.type, self)

    def definition(
        self, index: Sequence[Expr], divide: bool = True, bound: Sequence[tuple[Expr, Expr]] = ()
    ) -> Expr | None:
        """How the element at `index` is computed, with bound axes renamed as the pairs in `bound` say."""
        if self.element is not None:
            places = {axis: at for axis, at in zip(self.axes, index, strict=True) if axis.op == "axis"}
            return substitute(self.element, places | dict(bound))
        if self.source is None:
            return None
        expanded = [number(0)] * len(self.source.sizes)
        for position, group in zip(index, self.groups, strict=True):
            parts = unflatten(position, [self.source.sizes[at] for at in group], divide)
            if parts is None:
                return None
            expanded[group[0] : group[-1] + 1] = parts
        return self.source.at(expanded)


def new_axes(sizes: Sequence[Expr]) -> tuple[Expr, ...]:
    """A fresh position in each dimension."""
    return tuple(map(new_axis, sizes))


def true_axes(positions: Sequence[Expr]) -> tuple[Expr, ...]:
    """Without the zeros that stand for dimensions of size one."""
    return tuple(position for position in positions if position.op == "axis")


def collapsed(source: Tensor, groups: Groups) -> Tensor:
    """`source` with groups of its dimensions joined."""
    sizes = tuple(product(source.shape[at] for at in group) for group in groups)
    if source.source is not None and source.groups:
        groups = tuple(sum((source.groups[at] for at in group), ()) for group in groups)
        source = source.source
    return Tensor(sizes, source.type, source=source, groups=groups)


def joined_view(source: Tensor, groups: Groups) -> Tensor:
    """Like `collapsed`, but the same object each time, so that equal reads of it are one."""
    view = collapsed(source, groups)
    assert view.source is not None
    return view.source.views.setdefault(view.groups, view)


def copy_of(tensor: Tensor) -> Tensor:
    """Another tensor with the same elements."""
    axes = new_axes(tensor.sizes)
    return Tensor(tensor.sizes, tensor.type, axes, tensor.at(axes))


@dataclass(frozen=True)
class Check:
    """A condition on the arguments."""

    condition: Expr
    message: str
    location: ir.Location = field(default_factory=current_location)


@dataclass(eq=False)
class Output:
    """A tensor that the caller sees: a result of the type `result`, or the new contents of `argument`."""

    tensor: Tensor
    result: ir.MemRefType | None = None
    argument: Tensor | None = None


@dataclass
class Function:
    """Tensors come after those that they read. `returned` holds results, and memrefs by their position."""

    tensors: list[Tensor] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    returned: list[Output | int] = field(default_factory=list)
    requests: dict[Op, OpSchedule] = field(default_factory=dict)
    loops: int = 0
    """While it is being read, how many loops with an axis for their iteration are open."""
    steps: dict[Expr | int, int] = field(default_factory=dict)
    """The steps of those loops: along a folded axis, or along a dimension that is counted from the end."""

    def add(self, tensor: Tensor) -> Tensor:
        """Append `tensor`."""
        self.tensors.append(tensor)
        return tensor

    def define(self, sizes: Sequence[Expr], axes: Sequence[Expr], element: Expr) -> Tensor:
        """Append the tensor whose element at `axes` is `element`."""
        tensor = Tensor(tuple(sizes), element.type, tuple(axes), element, is_local=self.loops > 0)
        return tensor if tensor.is_local else self.add(tensor)

    def permuted(self, changed: Tensor, view: Tensor) -> Tensor:
        """What `view`, which has a `permutation`, is after the tensor that it shows has become `changed`.

        An update is made to that tensor, and not to its view, so that it can be made in place.
        """
        assert view.element is not None
        return self.define(view.sizes, view.axes, changed.at(view.element.operands))

    def scatter(
        self,
        base: Tensor,
        axes: Sequence[Expr],
        index: Sequence[Expr],
        value: Expr,
        combine: AtomicKind | None = None,
    ) -> Tensor:
        """Append what `base` is after `value` has been written at `index`, for every position of `axes`."""
        if self.loops:
            raise NotATiling("it has a scatter")
        if (permutation := base.permutation) is not None:
            source, order = permutation
            return self.permuted(
                self.scatter(source, axes, [index[at] for at in order], value, combine), base
            )
        update = Store(base, true_axes(axes), tuple(index), value, combine)
        return self.add(Tensor(base.sizes, base.type, update=update))
