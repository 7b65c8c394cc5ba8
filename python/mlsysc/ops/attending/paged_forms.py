"""What decoding from a paged cache is compiled for, and its tiles."""

import math
from dataclasses import dataclass
from typing import Any

from mlsysc.ops.attending.forms import (
    DECODING_CTAS_PER_SM,
    DECODING_ROWS,
    FEW_ROWS,
    AttentionTiling,
    decoding_keys,
)
from mlsysc.ops.heads import padded
from mlsysc.ops.variants import Argument, types_of
from mlsysc.runtime.dtypes import DTYPES

_NARROW_VALUES = 128
"""The columns of a latent result that one work item holds, without warpgroups to share them."""


@dataclass(frozen=True)
class PagedForm:
    arguments: tuple[Argument, ...]
    """q, then `k_cache` and `v_cache` or else the latent `cache`, and then the rest."""
    page_size: int
    group: int
    value_width: int
    causal: bool = True
    with_lse: bool = False

    @property
    def is_latent(self) -> bool:
        return self.arguments[1][0] == "cache"

    def variants(self, target: str, request: str) -> list[AttentionTiling]:
        has_tokens = len(self.arguments[0][2] or ()) > 3
        return list(dict.fromkeys(self.choose(n, target, request) for n in (1, FEW_ROWS)[: 1 + has_tokens]))

    def choose(self, tokens: int, target: str, request: str) -> AttentionTiling:
        """A tile's rows are `packed` heads of a group, padded to a power of two, for each of some tokens."""
        from mlsysc.dialects.schedule import Schedule
        from mlsysc.dialects.target import find_target

        card, asked, (_, dtype, shape) = find_target(target), Schedule.parse(request), self.arguments[1]
        width, members = (shape and shape[-1]) or 0, 1 << (self.group - 1).bit_length()
        if self.is_latent and card.wgmma:
            rows, step, items = FEW_ROWS, math.gcd(self.page_size, 64), card.sms
            is_wide = self.value_width > 256
            keys: dict[str, Any] = {"consumers": 1 + is_wide, "ping_pong": is_wide, "epilogue": "direct"}
        else:
            rows = DECODING_ROWS if tokens * members <= DECODING_ROWS or self.is_latent else FEW_ROWS
            size, widest = DTYPES[dtype].size, max(width, self.value_width)
            # With 64 keys, a cache that must be widened can be wgmma's left operand, which is in registers.
            step = math.gcd(self.page_size, 16 if widest > 128 else 64 if size == 1 and card.wgmma else 32)
            keys = decoding_keys(card, step * 2 * widest * size)
            ctas, has_window = DECODING_CTAS_PER_SM, any(name == "window" for name, *_ in self.arguments)
            # Conversions and small steps are bound by their instructions, so they need many warps. The
            # edges of a window need too many registers for that, if they are converted.
            is_busy = not has_window if size == 1 else step == 16
            if card.tensor_columns:
                keys["mma"] = "sync"
            elif card.wgmma and rows == DECODING_ROWS and widest <= 128 and is_busy:
                ctas += size > 1
                keys |= {"occupancy": ctas, "overlap": size > 1}
            items = 2 * ctas * card.sms
        return AttentionTiling(rows, step, Schedule(**keys) | asked, min(members, rows), items)

    def kernel(self, tiling: AttentionTiling, target: str, request: str) -> Any:
        from mlsysc.ops.attending.paged import paged_attention

        is_narrow = self.is_latent and tiling.rows == DECODING_ROWS
        columns = math.gcd(self.value_width, _NARROW_VALUES) if is_narrow else padded(self.value_width)
        return paged_attention.specialize(
            *types_of(self.arguments), form=self, tiling=tiling, columns=columns
        )
