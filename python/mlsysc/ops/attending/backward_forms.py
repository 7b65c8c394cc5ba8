"""What the gradients of attention are compiled for, and their tiles."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlsysc.ops.attending.forms import SMALL_CARD_BYTES, AttentionForm, AttentionTiling, requested_tile
from mlsysc.ops.heads import padded
from mlsysc.ops.variants import Argument, types_of

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule


@dataclass(frozen=True)
class BackwardTiling:
    by_key: AttentionTiling
    """Its rows are keys, and its steps queries."""
    by_query: AttentionTiling | None
    """Of the pass for dQ. Without one, each tile of keys adds its share to memory."""
    rare: "Schedule"
    """Of the grids that few calls need."""
    dv_apart: bool
    """Whether dK and dV are too wide to be held together."""


@dataclass(frozen=True)
class BackwardForm:
    forward: AttentionForm
    with_d_lse: bool = False
    wanted: tuple[str, ...] = ()
    """The arguments beyond q, k and v that get a gradient."""
    deterministic: bool = False

    @property
    def arguments(self) -> tuple[Argument, ...]:
        form = self.forward
        rows = (None,) * (2 if form.ragged else 3)
        sums = [(name, "f32", rows) for name in ("lse", "d_lse")[: 1 + self.with_d_lse]]
        return (
            *form.arguments,
            form.array("d_out", form.value_width),
            form.array("out", form.value_width),
            *sums,
        )

    def variants(self, target: str, request: str) -> list[BackwardTiling]:
        return [self.choose(None, target, request)]

    def choose(self, sizes: None, target: str, request: str) -> BackwardTiling:
        """The key `tile` is keys x queries x head dimension, for the pass that holds the keys."""
        from mlsysc.dialects.schedule import Schedule
        from mlsysc.dialects.target import find_target

        form, asked, card = self.forward, Schedule.parse(request), find_target(target)
        width = max(padded(form.width), padded(form.value_width))
        is_narrow = width <= 64 and not form.is_busy
        if card.wgmma:
            rows, step = 128, 64 if width <= 128 else 32
            by_query = 128, 128 if is_narrow else step
            if width == 128:  # dK and dV take half the registers, so busy scores must be fewer.
                step = 32 if form.hides else 48 if form.may_be_huge or form.drops or form.ragged else step
        else:
            rows = 32 if width > 128 and card.shared_bytes < SMALL_CARD_BYTES else 64
            by_query = rows, step = rows, 64 if is_narrow else 32 if width <= 128 else 16
        one_pass = self._one_pass_tile() if card.wgmma and asked.get("consumers", 2) == 2 else None
        rows, step = (
            requested_tile(asked, form.width, "keys x queries") if asked.tile else one_pass or (rows, step)
        )

        def schedule(rows: int, step: int, **keys: Any) -> Schedule:
            keys |= {} if card.wgmma else {"mma": "sync"}
            return (
                Schedule(**keys, **form.uneven_keys(asked))
                | asked
                | {"tile": (rows, step, padded(form.width))}
            )

        return BackwardTiling(
            AttentionTiling(rows, step, schedule(rows, step)),
            None if (rows, step) == one_pass else AttentionTiling(*by_query, schedule(*by_query)),
            rare=schedule(64 if width <= 128 else 32, 32, stages=1, warp_specialize=False, epilogue="direct"),
            dv_apart=width > 128,
        )

    def _one_pass_tile(self) -> tuple[int, int] | None:
        """Keys x queries, if the pass that holds the keys should also compute dQ. That takes every register.

        With a bias, variable lengths or dropout it was measured to be no quicker than two passes. With a mask
        that reads arrays it pays only for wide heads, where two passes take just 32 queries at a time.
        """
        form = self.forward
        width = max(form.width, form.value_width)
        if self.deterministic or form.is_prescaled or width > 128:
            return None
        if form.has_bias or form.ragged or form.drops or (form.masks_by_arrays and padded(form.width) < 128):
            return None
        return 128, 128 if width <= 64 else 64

    def kernel(self, tiling: BackwardTiling, target: str, request: str) -> Any:
        from mlsysc.ops.attending.backward import attention_backward

        return attention_backward.specialize(*types_of(self.arguments), form=self, tiling=tiling)
