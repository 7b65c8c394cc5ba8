"""The last layer of a language model and its loss, with no memory of their own for the logits.

The gradient of the weight is [vocabulary, hidden], so until it is known, its array can hold the logits of
`hidden` tokens. The forward pass takes that many tokens at a time, and finds their losses and the gradient
of `x`. The backward pass takes a few rows of the vocabulary at a time. It computes their logits again,
except for the tokens that came last, and puts the gradient where those were. So no gradient is ever added
up in 16 bits.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from mlsysc.ops.checks import HALVES, empty_result, mistake, shaped, view_of, with_axes
from mlsysc.ops.places import ScheduleLike
from mlsysc.ops.variants import Argument, Placement, types_of
from mlsysc.runtime.dtypes import DTYPES

REDUCTIONS = ("mean", "sum", "none")
WORKSPACE_BYTES = 48 * 2**20
"""For the logits of some rows of the vocabulary, unless the fewest rows need more."""
FEWEST_ROWS = 256
MOST_TOKENS = 8192
"""In one launch that stores no logits. This bounds the partial sums."""


def linear_cross_entropy(
    x: Any,
    weight: Any,
    labels: Any,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    return_gradients: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """The cross-entropy of the logits `x @ weight.T`, in f32, for `x[..., hidden]` and `labels[...]`.

    With `return_gradients`, it gives `(loss, dx, d_weight)`; for `reduction="none"`, those of the sum.
    """
    work = Loss(x, weight, labels, ignore_index, target, schedule, device)
    check_reduction(reduction)
    shape = tuple(labels.shape) if reduction == "none" else ()
    if out is not None:
        shaped("out", out, ("f32",), shape)
    found = work.forward(return_gradients)
    loss, scales = work.reduce(found.losses, reduction == "mean")
    loss = found.losses.reshape(shape) if reduction == "none" else loss
    if out is not None:
        out[...], loss = loss, out
    if not return_gradients:
        return loss
    work.backward(found.lse, scales, found.dx, found.kept)
    return loss, found.dx.reshape(x.shape), found.kept


def check_reduction(reduction: Any) -> None:
    if reduction not in REDUCTIONS:
        raise mistake(f"reduction is {reduction!r}", f"it can be {', '.join(map(repr, REDUCTIONS))}")


@dataclass(frozen=True)
class LossForm:
    """One of the functions of kernels.py, which has one variant."""

    name: str
    arguments: tuple[Argument, ...]

    def variants(self, target: str, request: str) -> list[None]:
        return [None]

    def choose(self, sizes: None, target: str, request: str) -> None:
        return None

    def kernel(self, variant: None, target: str, request: str) -> Any:
        from mlsysc.ops.cross_entropy import kernels

        return getattr(kernels, self.name).specialize(
            *types_of(self.arguments), tile=kernels.tile_for(target, request)
        )


class Forward(NamedTuple):
    losses: Any
    lse: Any
    dx: Any
    """Of each token's own loss."""
    kept: Any
    """The gradients of the first tokens' logits, in the array that the weight's gradient will take."""


class Loss:
    """One call, checked. The tokens have one axis here."""

    x: Any
    weight: Any
    labels: Any
    dtype: str
    ignored: int
    place: Placement

    def __init__(
        self,
        x: Any,
        weight: Any,
        labels: Any,
        ignore_index: int,
        target: str | None,
        schedule: ScheduleLike,
        device: str | None,
    ) -> None:
        inputs = view_of("x", x, HALVES)
        rows = with_axes("weight", weight, (inputs.dtype.name,), ("vocabulary", "hidden"))
        if inputs.shape[-1:] != rows.shape[1:] or rows.is_empty:
            raise mistake(
                f"x has shape {inputs.shape}, and weight has {rows.shape}",
                "they must be [..., hidden] and [vocabulary, hidden], with neither size 0",
            )
        shaped("labels", labels, ("i32", "i64"), inputs.shape[:-1])
        if not isinstance(ignore_index, Integral) or not -(2**63) <= int(ignore_index) < 2**63:
            raise mistake(f"ignore_index is {ignore_index!r}", "it must be an integer that fits in 64 bits")
        self.x, self.weight, self.labels = x.reshape(-1, rows.shape[1]), weight, labels.reshape(-1)
        self.dtype, self.ignored = inputs.dtype.name, int(ignore_index)
        self.place = Placement(target, schedule, device, inputs.device)

    def _run(self, kernel: str, *arguments: Any) -> Any:
        """The first size of each array stays open."""
        views = (
            None if isinstance(each, int) else view_of(kernel, each, tuple(DTYPES)) for each in arguments
        )
        types = tuple(
            ("", view.dtype.name, (None, *view.shape[1:])) if view else ("", "i64", None) for view in views
        )
        return self.place.run(LossForm(kernel, types), None, arguments)

    def forward(self, with_gradients: bool) -> Forward:
        tokens, hidden = self.x.shape
        losses, lse = (empty_result(self.x, (tokens,), "f32") for _ in range(2))
        dx, kept = (
            empty_result(each, tuple(each.shape), self.dtype) if with_gradients else None
            for each in (self.x, self.weight)
        )
        step = hidden if with_gradients else MOST_TOKENS
        for first in reversed(range(0, tokens, step)):
            x, labels, *results = (
                None if each is None else each[first : first + step]
                for each in (self.x, self.labels, losses, lse, dx)
            )
            gradients = (results[2], kept) if with_gradients else ()
            self._run("of_tokens", x, self.weight, labels, self.ignored, *results[:2], *gradients)
        return Forward(losses, lse, dx, kept)

    def reduce(self, losses: Any, is_mean: bool) -> Any:
        """The loss, and its derivative by each token's."""
        return self._run("reduce", losses, self.labels, self.ignored, int(is_mean))

    def backward(self, lse: Any, scales: Any, dx: Any, kept: Any, of_weight: bool = True) -> None:
        """Turn `dx` and `kept` into the gradients of `sum(scales * losses)`."""
        if not len(lse):
            kept[...] = 0
            return
        shares, factor = self._run("rescale", scales, self.labels, self.ignored, dx)
        rows = max(WORKSPACE_BYTES // (2 * len(lse) * FEWEST_ROWS), 1) * FEWEST_ROWS
        for first in range(0, len(kept) if of_weight else 0, rows):
            own = slice(first, first + rows)
            self._run(
                "of_vocabulary", self.x, self.weight[own], self.labels, first, lse, shares, factor, kept[own]
            )
