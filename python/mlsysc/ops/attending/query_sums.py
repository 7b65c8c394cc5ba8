"""The f32 sums of dQ, to which each tile of keys adds its share, and the grid that rounds them."""

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER, Index, require_filled

_WARPS, _WARP_ROWS, _COLUMNS = 8, 16, 32
_SHARED_COLUMNS = 64
"""What each warpgroup has of a tile with too few rows to share."""
_ORDER = 4, 3, 0, 5, 2, 7, 6, 1, 8
"""Of the axes in `FragmentSums._digits`. The first five make the rows, and the others the columns."""


class QuerySums:
    """A row for each query, so that a share of `step` queries may start anywhere."""

    def __init__(self, q: Array, step: int) -> None:
        self._step, self._extents = step, (*q.shape[:2], lang.cdiv(q.shape[2], step))
        self.width, shape = self._arrange(q.shape[2], padded(q.shape[3]))
        self._sums = lang.empty((*q.shape[:2], *shape), lang.f32)
        require_filled(self._sums)

    def _arrange(self, queries: Index, width: int) -> tuple[int, tuple[Index, ...]]:
        """The columns of a share, and the shape of one head's sums."""
        return width, (queries, width)

    def clear(self, b: Index, h: Index, first: Value, count: int) -> None:
        self._sums.store((b, h, first, 0), lang.zeros((count, self.width)))

    def add(self, b: Index, h: Index, first: Value, share: Value) -> None:
        self._sums.store((b, h, first, 0), share, combine="add")

    def _rounded(self, b: Value, h: Value, tile: Value, scale: Value, like: Array) -> Value:
        return (self._sums.load((b, h, tile * self._step, 0), (self._step, self.width)) * scale).to(
            like.dtype
        )

    @lang.function
    def round_into(self, dq: Array, scale: Value) -> None:
        for b, h, tile in lang.grid(*self._extents, prefer=f"{HELPER},consumers=2"):
            dq.store((b, h, tile * self._step, 0), self._rounded(b, h, tile, scale, dq))


class FragmentSums(QuerySums):
    """For shares of 64 or 128 queries that start at multiples of that, in the order of an MMA's registers.

    Each warp then has its own rows and each thread a run of 32 bytes, so a share goes through shared memory
    with no barrier, no move and no bank conflict.
    """

    def _arrange(self, queries: Index, width: int) -> tuple[int, tuple[Index, ...]]:
        down = self._step // _WARP_ROWS
        across = _WARPS // down
        width = width if across == 1 else across * _SHARED_COLUMNS
        self._shape = self._step * width // _COLUMNS, _COLUMNS
        # A query is a warp, a register and a lane; a column a warp, three registers, a lane and a register.
        self._digits = down, 2, 8, across, width // across // _COLUMNS, 2, 2, 4, 2
        return width, (lang.cdiv(queries, self._step), *self._shape)

    def clear(self, b: Index, h: Index, first: Value, count: int) -> None:
        """As much of a tile as `count` queries take."""
        each = self.width // _COLUMNS
        corner = b, h, first // self._step, first % self._step * each, 0
        self._sums.store(corner, lang.zeros((count * each, _COLUMNS)))

    def add(self, b: Index, h: Index, first: Value, share: Value) -> None:
        share = share.reshape(*self._digits).transpose(*_ORDER).reshape(*self._shape)
        self._sums.store((b, h, first // self._step, 0, 0), share, combine="add")

    def _rounded(self, b: Value, h: Value, tile: Value, scale: Value, like: Array) -> Value:
        sums = (self._sums.load((b, h, tile, 0, 0), self._shape) * scale).to(like.dtype)
        sums = sums.reshape(*(self._digits[axis] for axis in _ORDER))
        return sums.transpose(*map(_ORDER.index, range(len(_ORDER)))).reshape(self._step, self.width)
