"""The ways for a case's arrays to lie in memory."""

from collections.abc import Callable

import numpy as np

from mlsysc.tools.fuzz.reference.numbers import Numbers

ARGUMENT = "argument"
"""For the results: `out=` is an argument, if the program allows that for any."""
FILLER = 0x55
"""Each byte around an array. It makes a large number in every type, so that reading it shows."""
Shape = tuple[int, ...]
Maker = Callable[[Shape], Numbers]


def _rows(make: Maker, shape: Shape, start: int, step: int, padding: int) -> Numbers:
    stop = start + shape[-1] * step
    return make((*shape[:-1], stop + padding))[..., start:stop:step]


LAYOUTS: dict[str, Callable[[Maker, Shape], Numbers]] = {
    "dense": lambda make, shape: make(shape),
    "misaligned": lambda make, shape: make((int(np.prod(shape)) + 1,))[1:].reshape(shape),
    "padded": lambda make, shape: _rows(make, shape, 0, 1, 16),
    "padded by one": lambda make, shape: _rows(make, shape, 0, 1, 1),
    "inset": lambda make, shape: _rows(make, shape, 2, 1, 14),
    "every other": lambda make, shape: _rows(make, shape, 0, 2, 0),
    "every other row": lambda make, shape: make((2 * shape[0], *shape[1:]))[::2],
    "reversed": lambda make, shape: make(shape)[::-1],
    "transposed": lambda make, shape: make(shape[::-1]).T,
    "outer transposed": lambda make, shape: make((*shape[-2::-1], shape[-1])).transpose(
        *range(len(shape) - 2, -1, -1), -1
    ),
}
"""Each makes a view in a shape, of an array that it has made."""


class Placed:
    """A copy of some numbers, as a `view` of a larger array."""

    def __init__(self, numbers: Numbers, layout: str) -> None:
        self._dtype, self._layout = numbers.dtype, layout
        self.view = LAYOUTS[layout if numbers.ndim else "dense"](self._make, numbers.shape)
        self.view[...] = numbers

    def _make(self, shape: Shape) -> Numbers:
        self._whole = np.empty(shape, self._dtype)
        self._whole.reshape(-1).view(np.uint8)[:] = 1 if self._dtype == np.bool_ else FILLER
        return self._whole

    def is_contained(self) -> bool:
        """Whether all around the view is as it was."""
        return bool(Placed(self.view, self._layout)._whole.tobytes() == self._whole.tobytes())
