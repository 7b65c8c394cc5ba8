"""What a product with a quantised weight is compiled for, and its tiles at each number of tokens."""

import functools
import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import refusal
from mlsysc.ops.quantized.checkpoints import BITS
from mlsysc.ops.quantized.packing import BLOCK
from mlsysc.ops.variants import Argument, types_of

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule

OUTPUTS = 128
"""Rows of the weight in a tile: one MMA for each of two warpgroups."""
TOKENS = (16, 32, 64, 128, 192, 256)
FEW_TOKENS = 32
SPLITS = (1, 2, 3, 4, 6, 8)
SIZES = (16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)
"""The numbers of tokens that get a schedule. Any other takes that of the next one up, or of the last."""
_HALF_SM_BYTES, _SCALE_BYTES, _MOST_EXCHANGED_BYTES = 110 * 1024, 1024, 16 * 1024
# Rough cycles of one SM, which only rank the schedules.
_DRAM_BYTES_PER_CYCLE, _L2_BYTES_PER_CYCLE, _PEER_BYTES_PER_CYCLE, _PRODUCTS_PER_CYCLE = 13, 30, 3, 2048
_STEP_CYCLES, _ITEM_CYCLES, _LAUNCH_CYCLES, _EXCHANGE_CYCLES = 400, 2000, 3000, 300


@dataclass(frozen=True)
class QuantizedForm:
    arguments: tuple[Argument, ...]
    """x first. A weight's arrays are named `weight.words`, `gate.scales` and so on."""
    format: str
    n: int
    result: str
    activation: str | None = None
    in_place: bool = False
    """Whether the result overwrites the residual."""

    def shape_of(self, name: str) -> Any:
        return next((shape for each, _, shape in self.arguments if each == name), None)

    def variants(self, target: str, request: str) -> "list[Schedule]":
        return list(dict.fromkeys(_schedule(self, size, target, request) for size in SIZES))

    def choose(self, tokens: int, target: str, request: str) -> "Schedule":
        """Experts go by half as many tokens again as the average one has."""
        experts = self.shape_of("offsets")
        each = 1.5 * tokens / experts[0] if experts else tokens
        return _schedule(self, next((size for size in SIZES if each <= size), SIZES[-1]), target, request)

    def kernel(self, schedule: "Schedule", target: str, request: str) -> Any:
        from mlsysc.ops.quantized.kernels import quantized_matmul

        return quantized_matmul.specialize(*types_of(self.arguments), form=self, schedule=schedule)


@functools.lru_cache(maxsize=4096)
def _schedule(form: QuantizedForm, size: int, target: str, request: str) -> "Schedule":
    """The tile and the split of K that take the fewest cycles, counting whole waves."""
    from mlsysc.dialects.schedule import Schedule
    from mlsysc.dialects.target import find_target
    from mlsysc.passes.heuristic.gemm_traffic import resident_ctas

    asked, card = Schedule.parse(request), find_target(target)
    if asked.tile and (asked.tile[2] != BLOCK or asked.tile[0] % 8 or asked.tile[1] % 16):
        raise refusal(
            f"a quantised product cannot use {Schedule(tile=asked.tile)}",
            f"a tile is tokens x outputs x {BLOCK}, with multiples of 8 tokens and 16 outputs",
        )
    (experts, steps, *_), products = form.shape_of("weight.words"), 1 + bool(form.shape_of("gate.words"))
    widest = (256 if card.wgmma else 128 if card.tensor_columns else 64) // products
    # Halved tiles fill the card with fewer parts, where two CTAs share an SM.
    halves = card.wgmma and experts * -(-form.n // OUTPUTS) < card.sms
    tiles = [
        (tokens, OUTPUTS // 2 if halves and tokens * products <= FEW_TOKENS else OUTPUTS, BLOCK)
        for tokens in TOKENS
        if tokens <= widest
    ]
    may_split = size < SIZES[-1] and not form.shape_of("offsets") and not asked.stream_k
    splits = [asked.split_k] if "split_k" in asked else SPLITS if may_split else [1]

    def occupancy(tokens: int) -> int:
        """With few tokens, unpacking takes longer than the MMAs, and more warps hide more of its latency."""
        return 2 if card.wgmma and tokens * products <= FEW_TOKENS and asked.get("occupancy", 2) == 2 else 1

    def exchanged(tokens: int, outputs: int) -> int:
        return 4 * tokens * outputs * products

    def in_cluster(tokens: int, outputs: int, parts: int) -> bool:
        fits = outputs % (8 * parts) == 0 and exchanged(tokens, outputs) <= _MOST_EXCHANGED_BYTES
        return card.wgmma and 1 < parts <= SPLITS[-1] and fits and asked.get("cluster_sum", True)

    def cycles(option: tuple[tuple[int, int, int], int]) -> float:
        (tokens, outputs, _), parts = option
        items, weights = experts * -(-size // tokens) * -(-form.n // outputs), outputs * BLOCK * products
        step = weights * max(BITS[form.format] / 8 / _DRAM_BYTES_PER_CYCLE, tokens / _PRODUCTS_PER_CYCLE)
        sums = 2 * 4 * parts * size * form.n * products / card.sms / _L2_BYTES_PER_CYCLE
        sms = int(resident_ctas(card.sms, parts)) if in_cluster(tokens, outputs, parts) else card.sms
        turns = -(-items * parts // sms)
        together = min(turns, occupancy(tokens))
        item = -(-steps // parts) * (step + _STEP_CYCLES / together) + _ITEM_CYCLES / together
        if in_cluster(tokens, outputs, parts):
            return float(
                turns * (item + _EXCHANGE_CYCLES + exchanged(tokens, outputs) / _PEER_BYTES_PER_CYCLE)
            )
        return float(turns * item + (parts > 1) * (_LAUNCH_CYCLES + sums))

    tile, parts = min(itertools.product([asked.tile] if asked.tile else tiles, splits), key=cycles)
    schedule = Schedule(
        tile=tile,
        split_k=parts if parts > 1 else None,
        cluster_sum=in_cluster(tile[0], tile[1], parts) or None,
    )
    if occupancy(tile[0]) == 1:
        return schedule
    stage = products * (tile[1] * BLOCK * BITS[form.format] // 8 + _SCALE_BYTES) + 2 * tile[0] * BLOCK
    room = _HALF_SM_BYTES - schedule.cluster_sum * exchanged(*tile[:2])
    return schedule | {"occupancy": 2, "stages": asked.get("stages", max(room // stage, 2))}
