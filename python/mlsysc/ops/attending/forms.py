"""What forward attention is compiled for, and its tiles at each size."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from mlsysc.compiler.messages import refusal
from mlsysc.ops.attending.user_functions import UserFunction
from mlsysc.ops.checks import FP8
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER
from mlsysc.ops.variants import Argument, types_of

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule
    from mlsysc.dialects.target import Target

LEAST_SCALE = 2.0**-100
"""Between this and its reciprocal, a scale goes into the exponential's own multiplication."""
DECODING_ROWS, FEW_ROWS = 16, 64
DECODING_CTAS_PER_SM = 3
"""As many as the registers hold. Work items are counted to fill whole waves of them."""
_BESIDE_STAGES_BYTES, _IN_STAGES_BYTES = 8 * 1024, 24 * 1024
SMALL_CARD_BYTES = 128 * 1024
_LONG_KEYS, _FOUR_TILES = 1024, 1000
_ANCHORED_KEYS, _ANCHORED_SCORES = 192, 50_000_000
"""With fewer, anchoring saves less time than its second kernel takes to start."""


class Lengths(NamedTuple):
    """What chooses a tiling. The defaults are an ordinary large call."""

    heads: int = 1024
    """Of the keys, in the whole batch."""
    queries: int = 1024
    keys: int = 1024


@dataclass(frozen=True)
class AttentionTiling:
    """A work item has `rows` queries, and takes `step` keys at a time."""

    rows: int
    step: int
    schedule: "Schedule"
    packed: int = 1
    """The heads that share a tile."""
    items: int = 0
    """If there are fewer work items than this, they split their keys."""
    surveys: bool = True
    """Whether blocks that arrays hide are listed beforehand. Otherwise all are visited."""
    lazy: bool = False
    fp8_scores: bool = False
    fp8_weights: bool = False
    anchored: bool = False
    """Whether rows keep their first peak. A second grid then redoes the tiles whose sums overflow."""

    @property
    def repairing(self) -> "Schedule":
        """Of that grid, which must start quickly and compile quickly."""
        plain = f"{HELPER},warp_specialize=0,persistent=0,occupancy=1,stages=1,prefetch=0,epilogue=direct"
        return self.schedule | self.schedule.parse(plain)


@dataclass(frozen=True)
class AttentionForm:
    dtype: str
    width: int
    value_width: int
    result: str
    group: int = 1
    """Query heads for each head of keys."""
    causal: bool | str = False
    score: UserFunction | None = None
    mask: UserFunction | None = None
    with_lse: bool = False
    positive_scale: bool = True
    extras: tuple[Argument, ...] = ()
    """The arguments that follow q, k, v, the scale and the number of keys."""
    aligned_bias: bool = False
    """Whether the bias is a matrix whose rows start at multiples of 16 bytes."""

    @cached_property
    def _types(self) -> dict[str, str]:
        return {name: dtype for name, dtype, _ in self.extras}

    @property
    def ragged(self) -> bool:
        """Whether the sequences lie end to end, as [tokens, heads, dim]."""
        return "query_starts" in self._types

    @property
    def has_bias(self) -> bool:
        return "bias" in self._types

    @property
    def adds_bias(self) -> bool:
        return self._types.get("bias", "i1") != "i1"

    @property
    def loads_bias(self) -> bool:
        """Whether every block needs a tile of it. Any other bias is gathered."""
        return self.adds_bias and self.aligned_bias

    @property
    def hides(self) -> bool:
        return self.mask is not None or self.has_bias

    @property
    def masks_by_arrays(self) -> bool:
        return self.has_bias or bool(self.mask and self.mask.arrays)

    @property
    def is_prescaled(self) -> bool:
        return self.score is not None or self.adds_bias or not self.positive_scale

    @property
    def may_be_huge(self) -> bool:
        """Whether a position can be given a score like the lowest f32, as a way to mask it."""
        return self.adds_bias or bool(self.score and self.score.uses)

    @property
    def drops(self) -> bool:
        return "seed" in self._types

    @property
    def is_busy(self) -> bool:
        """Whether the work on each score needs registers of its own."""
        return self.score is not None or self.hides or self.drops

    @property
    def wide_dtype(self) -> str:
        """The type of factors that are not multiplied as fp8."""
        return "bf16" if self.dtype in FP8 else self.dtype

    def array(self, name: str, width: int) -> Argument:
        return name, self.dtype, (*[None] * (2 if self.ragged else 3), width)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        arrays = self.array("q", self.width), self.array("k", self.width), self.array("v", self.value_width)
        return (*arrays, ("scale", "f32", None), ("keys", "index", None), *self.extras)

    def variants(self, target: str, request: str) -> list[AttentionTiling]:
        sizes = [Lengths(queries=n) for n in (*range(1, FEW_ROWS + 2), 1024, 2**20)] + [Lengths(1, FEW_ROWS)]
        sizes += [Lengths(queries=n, keys=1) for n in (1024, 2**20)]
        return list(dict.fromkeys(self.choose(each, target, request) for each in sizes))

    def choose(self, sizes: Lengths, target: str, request: str) -> AttentionTiling:
        """The key `tile` is queries x keys x head dimension. Any request gets tiles for long sequences."""
        from mlsysc.dialects.schedule import Schedule
        from mlsysc.dialects.target import find_target

        asked, card = Schedule.parse(request), find_target(target)
        anchored = self._has_range and asked.get("anchor", card.wgmma and self._is_worth_anchoring(sizes))
        rows, step = self._tile(card, sizes.queries, anchored)
        if asked.tile:
            rows, step = requested_tile(asked, self.width)
        elif not request:
            needed = sizes.queries * self.group
            is_lopsided = 2 * sizes.heads * -(-needed // rows) <= card.sms and sizes.keys >= _LONG_KEYS
            if sizes.queries <= DECODING_ROWS // self._packed(DECODING_ROWS) and not self.ragged:
                rows, step = DECODING_ROWS, 32 if max(self.width, self.value_width) > 64 else 64
            elif (needed <= FEW_ROWS or is_lopsided) and not self.ragged:
                rows, step = FEW_ROWS, min(step, 64)
        return self._tiling(rows, step, anchored and rows > FEW_ROWS, card, asked)

    @property
    def _has_range(self) -> bool:
        """Whether weights have the range of f32, and the first keys' scores tell of the others'."""
        return self.wide_dtype == "bf16" and not self.is_prescaled

    def _is_worth_anchoring(self, sizes: Lengths) -> bool:
        """Wide heads have too few scores for their products to gain by it."""
        scores = sizes.heads * self.group * sizes.queries * sizes.keys // (1 + bool(self.causal))
        return sizes.keys >= _ANCHORED_KEYS and scores >= _ANCHORED_SCORES and self.value_width <= 128

    def _tile(self, card: "Target", queries: int, anchored: bool) -> tuple[int, int]:
        """The scores, their weights and the results must fit in the registers together."""
        width = max(padded(self.width), padded(self.value_width))
        if card.tensor_columns:
            return 128, 128 if width <= 128 and not self.loads_bias else 64
        if not card.wgmma:
            return (128, 32 if width > 64 and self.is_busy else 64) if width <= 128 else (64, 32)
        if self.drops and width > 96 and not self.loads_bias:  # Each weight's hash takes registers too.
            return 128, {128: 96, 192: 64, 256: 32}[width]
        if self.width > 192 or self.value_width > 128 or self.loads_bias:
            return 128, 48 if self.value_width > 192 and self.masks_by_arrays else 64
        # Narrow heads are bound by the exponentials, which a third warpgroup keeps busy. It pads more.
        is_long = queries >= (3072 if self.causal else 1536) // self.group
        if width <= 64 and not is_long and self.dtype not in FP8 and self.score is None and not self.drops:
            # Four warpgroups, in one CTA or two, also hide each other's first and last steps.
            fills = not (self.causal or self.hides or self.ragged) and -queries % 256 <= queries // 32
            return 256 if fills and queries >= _FOUR_TILES else 128, 64
        if width > 96 or self.is_busy or not is_long:
            return 128, 128
        if width <= 64 and anchored and not self.ragged:
            return 256, 64
        return 192, 128 if width <= 64 else 96

    def _packed(self, rows: int) -> int:
        """As many heads of a group as divide the rows."""
        if self.loads_bias and rows > FEW_ROWS:
            return 1
        if rows > FEW_ROWS:
            return self.group if rows % self.group == 0 else 1
        return min(self.group & -self.group, rows & -rows)

    def uneven_keys(self, asked: "Schedule") -> dict[str, Any]:
        """Where arrays say how much work each tile has, the hardware deals the tiles as SMs fall free."""
        is_uneven = self.ragged or bool(self.mask and self.mask.arrays)
        return {"persistent": False} if is_uneven and not asked.keys() & {"ctas", "scheduler"} else {}

    def _tiling(
        self, rows: int, step: int, anchored: bool, card: "Target", asked: "Schedule"
    ) -> AttentionTiling:
        from mlsysc.dialects.schedule import Schedule

        width, is_fp8 = max(padded(self.width), padded(self.value_width)), self.dtype in FP8
        keys: dict[str, Any] = {"stages": 2 if width > 96 and not is_fp8 else 3}
        if rows <= DECODING_ROWS:
            keys = decoding_keys(
                card, step * (padded(self.width) + padded(self.value_width)) * (1 if is_fp8 else 2)
            )
        elif rows <= FEW_ROWS:
            keys["epilogue"] = "direct"
        elif rows == 256 and step <= 64 and width <= 64 and card.wgmma:
            keys |= {"consumers": 4, "warp_specialize": True, "ping_pong": False}
        elif rows == 128:
            if step <= 64 and width <= 64 and card.wgmma and not (self.loads_bias or asked.tile):
                keys |= {"occupancy": 2, "lazy_rescale": False}
            # Taking turns pays where the vector work is long: with a score function, or on a wide result.
            # It also does where no branch interrupts that work.
            is_straight = anchored and step > 64 and not (self.is_busy or is_fp8)
            if (self.score is not None or self.value_width > 128 or is_straight) and card.wgmma:
                keys["ping_pong"] = True
            # One warpgroup spills on wide heads. With little shared memory, it would also be alone on its SM.
            if card.shared_bytes < SMALL_CARD_BYTES and width >= 64:
                keys["consumers"] = 2
        # The second accumulator must fit, and a transposed copy of v has no bounds to keep padding out.
        fp8_weights = (
            is_fp8 and (card.wgmma or bool(card.tensor_columns)) and rows > FEW_ROWS and not anchored
        )
        fp8_weights = fp8_weights and self.value_width <= 128 and not (self.ragged or self.masks_by_arrays)
        may_split = rows <= FEW_ROWS and not self.ragged
        uneven = self.uneven_keys(asked)
        if (
            uneven
            and card.wgmma
            and not (self.ragged or may_split or asked.keys() & {"persistent", "cluster"})
        ):
            uneven = {"scheduler": "counter", "longest_first": False}  # Masks leave many short items.
        keys |= {**uneven, **asked, "tile": (rows, step, padded(self.width))}
        return AttentionTiling(
            *(rows, step, Schedule(**keys), self._packed(rows)),
            items=may_split * card.sms * (DECODING_CTAS_PER_SM if rows <= DECODING_ROWS else 1),
            surveys=rows > DECODING_ROWS,
            lazy=Schedule(**keys).lazy_rescale,
            fp8_scores=is_fp8 and card.fp8,
            fp8_weights=fp8_weights,
            anchored=anchored,
        )

    def kernel(self, tiling: AttentionTiling, target: str, request: str) -> Any:
        from mlsysc.ops.attending.forward import attention

        return attention.specialize(*types_of(self.arguments), form=self, tiling=tiling)


def plain_form(dtype: str, width: int, **settings: Any) -> AttentionForm:
    """With one type and one head dimension throughout."""
    return AttentionForm(dtype, width, width, dtype, **settings)


def requested_tile(asked: "Schedule", width: int, axes: str = "queries x keys") -> tuple[int, int]:
    rows, step, depth = asked.tile
    if depth not in (width, padded(width)) or rows % 16 or step % 16:
        raise refusal(
            f"attention cannot use tile={rows}x{step}x{depth}",
            f"a tile is {axes} x {width}, with the first two multiples of 16",
        )
    return rows, step


def decoding_keys(card: "Target", stage_bytes: int) -> dict[str, Any]:
    """Decoding is bound by memory, so several small CTAs share an SM, each with its own copies in flight."""
    room = card.shared_bytes // DECODING_CTAS_PER_SM - _BESIDE_STAGES_BYTES
    stages = min(max(room // stage_bytes, 2), max(_IN_STAGES_BYTES // stage_bytes, 3))
    return {"stages": stages, "warp_specialize": False, "consumers": 1, "epilogue": "direct"}
