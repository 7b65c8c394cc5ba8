"""Runs a user's `score` or `mask` on a kernel's values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.lang.snapshots import Snapshot
from mlsysc.lang.tracing import Mistake, here
from mlsysc.ops.variants import Argument, types_of
from mlsysc.passes.analysis.limits import limits_of
from mlsysc.passes.analysis.ranges import Ranges
from mlsysc.passes.kit import V

POSITIONS = ("batch", "head", "query", "key")


@dataclass(frozen=True)
class Read:
    """What a function read from one of its arrays."""

    number: int
    indices: tuple[Any, ...]
    value: Value


@dataclass(frozen=True)
class _Reader:
    """Stands for an array. As in NumPy, `x[i][j]` is `x[i, j]`, and a negative index counts from the end."""

    array: Array
    number: int
    reads: list[Read]
    indices: tuple[Any, ...] = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.array.shape[len(self.indices) :]

    def __getitem__(self, key: Any) -> Any:
        more = key if isinstance(key, tuple) else (key,)
        if len(more) > len(self.shape) or not all(isinstance(each, Value | Integral) for each in more):
            raise Mistake(f"an {self.array} is read with an integer or a position for each of its axes")
        more = tuple(each if isinstance(each, Value) else int(each) for each in more)
        indices = (*self.indices, *map(_from_start, more, self.shape))
        if len(indices) < len(self.array.shape):
            return replace(self, indices=indices)
        self.reads.append(Read(self.number, indices, self.array.gather(indices)))
        return self.reads[-1].value

    def __iter__(self) -> Any:
        raise Mistake(f"an {self.array} cannot be iterated over", "index it with a position")


def _from_start(at: Any, size: Any) -> Any:
    is_natural = isinstance(at, Value) and limits_of(at.ssa).low >= 0
    return at if is_natural else lang.where(at < 0, at + size, at)


def may_hold(mask: Value, known: Iterable[tuple[Value, Value, Value]]) -> Value:
    """Whether any of a mask may be true, given some of the tiles it is made of with their least and most."""
    with here():
        found = Ranges({tile.ssa: (V(low.ssa), V(high.ssa)) for tile, low, high in known}).of(mask.ssa)
    assert found is not None
    return Value(found[1])


def applied(
    name: str, snapshot: Snapshot, arrays: Sequence[Array], *operands: Any
) -> tuple[Value, list[Read]]:
    """A score in f32, or a mask as true and false."""
    reads: list[Read] = []
    readers = [_Reader(array, number, reads) for number, array in enumerate(arrays)]
    result = snapshot.rebuild([reader if reader.shape else reader[()] for reader in readers])(*operands)
    if isinstance(result, Real | np.bool_):
        result = lang.full((), bool(result) if name == "mask" else float(result))
    if not isinstance(result, Value):
        raise Mistake(f"{name} must return a number or a tile, not {type(result).__name__}")
    return result.to(lang.i1 if name == "mask" else lang.f32), reads


def positions_used(name: str, snapshot: Snapshot, arrays: Sequence[Argument]) -> frozenset[str]:
    """Trace a function alone, and see which of `POSITIONS` it needs."""
    used = set()

    def probe(*given: Array) -> None:
        for batch, head in lang.grid(2, 2):
            places = batch, head, lang.arange(16)[:, None], lang.arange(32)[None, :]
            result, _ = applied(name, snapshot, given, *[lang.zeros((16, 32))] * (name == "score"), *places)
            for position, place in zip(POSITIONS, places, strict=True):
                if any(place.ssa.uses) or result.ssa == place.ssa:
                    used.add(position)
            result.broadcast_to((16, 32))

    lang.kernel(probe).specialize(*types_of(arrays)).mlir()
    return frozenset(used)
