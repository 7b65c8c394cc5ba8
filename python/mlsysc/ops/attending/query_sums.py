"""The f32 sums of dQ, to which each tile of keys adds its share, and the grid that rounds them.

They are kept in the order of an MMA's registers. Each warp then has its own rows and each thread a run of 32
bytes, so a share goes through shared memory with no barrier, no move and no bank conflict.
"""

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER, Index, require_filled

_WARPS, _WARP_ROWS, _COLUMNS = 8, 16, 32
_SHARED_COLUMNS = 64
"""What each warpgroup has of a tile with too few rows to share."""
_ORDER = 4, 3, 0, 5, 2, 7, 6, 1, 8
"""Of the axes in `QuerySums._digits`. The first five make the rows, and the others the columns."""


class QuerySums:
    """For tiles of `step` queries."""

    def __init__(self, q: Array, step: int) -> None:
        down = step // _WARP_ROWS
        across = _WARPS // down
        self._step, self.width = step, padded(q.shape[3]) if across == 1 else across * _SHARED_COLUMNS
        self._extents = *q.shape[:2], lang.cdiv(q.shape[2], step)
        self._shape = step * self.width // _COLUMNS, _COLUMNS
        # A query is a warp, a register and a lane; a column a warp, three registers, a lane and a register.
        self._digits = down, 2, 8, across, self.width // across // _COLUMNS, 2, 2, 4, 2
        self._sums = lang.empty((*self._extents, *self._shape), lang.f32)
        require_filled(self._sums)

    def clear(self, b: Index, h: Index, first: Value, count: int) -> None:
        """As much of a tile as `count` queries take."""
        each = self.width // _COLUMNS
        corner = b, h, first // self._step, first % self._step * each, 0
        self._sums.store(corner, lang.zeros((count * each, _COLUMNS)))

    def add(self, b: Index, h: Index, first: Value, share: Value) -> None:
        share = share.reshape(*self._digits).transpose(*_ORDER).reshape(*self._shape)
        self._sums.store((b, h, first // self._step, 0, 0), share, combine="add")

    @lang.function
    def round_into(self, dq: Array, scale: Value) -> None:
        for b, h, tile in lang.grid(*self._extents, prefer=f"{HELPER},consumers=2"):
            sums = (self._sums.load((b, h, tile, 0, 0), self._shape) * scale).to(dq.dtype)
            sums = sums.reshape(*(self._digits[axis] for axis in _ORDER))
            sums = sums.transpose(*map(_ORDER.index, range(len(_ORDER))))
            dq.store((b, h, tile * self._step, 0), sums.reshape(self._step, self.width))
