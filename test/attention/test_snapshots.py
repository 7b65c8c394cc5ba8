"""A score or a mask is compiled for what it reads now, however it holds that."""

# ruff: noqa: B008  (A default is one of the ways to hold a value.)

import abc
import collections
import dataclasses
import functools
import os
import sys
import types

import numpy as np
import pytest

from mlsysc.lang.snapshots import take
from mlsysc.lang.tracing import Mistake

LIMIT = 0


@dataclasses.dataclass
class Prefix:
    limit: int

    def __call__(self, key):
        return self.compare(key)

    def compare(self, key):
        return key < self.limit


class Slotted:
    __slots__ = ("limit",)

    def __init__(self, limit):
        self.limit = limit

    @property
    def twice(self):
        return 2 * self.limit


class Derived(Prefix):
    def compare(self, key):
        return super().compare(key) and isinstance(self, Prefix)


def by_global(limit):
    globals()["LIMIT"] = limit
    return lambda key: next(key < LIMIT for _ in "x")


def by_helper(limit):
    def compare(settings, key):
        return key < settings.inner.limit

    held = types.SimpleNamespace(inner=Prefix(limit))
    return lambda key: compare(held, key)


def by_class(limit, holder=type("Settings", (), {})):
    holder.limit = limit
    return lambda key: key < holder.limit


def by_module(limit, holder=types.ModuleType("settings")):
    holder.limit = limit
    return lambda key: key < holder.limit


def by_recursion(limit):
    def below(key, depth=2):
        return below(key, depth - 1) if depth else key < limit

    return below


Pair = collections.namedtuple("Pair", "low high")
MAKERS = [
    *(by_global, by_helper, by_class, by_module, by_recursion, Prefix, Derived),
    lambda limit: lambda key: key < limit,
    lambda limit: lambda key, *, most=limit: key < most,
    lambda limit: Prefix(limit).compare,
    lambda limit: functools.partial(lambda most, key: key < most, limit),
    lambda limit: lambda key, held={"a": [Pair(0, limit)]}: key < held["a"][0].high,
    lambda limit: lambda key, held=Slotted(limit): 2 * key < held.twice,
    lambda limit: lambda key, held=np.array([limit]): key < held[0],
    lambda limit: lambda key, get={"most": limit}.get: key < get("most"),
    lambda limit: lambda key, held=collections.OrderedDict(a=Prefix(limit)): held["a"](key),
    lambda limit: lambda key, held=collections.UserDict(a=limit): key < held["a"],
    lambda limit: lambda key, held=Slotted(limit), name="".join("limit"): key < getattr(held, name),
    lambda limit: lambda key, held=frozenset(range(limit)): key in held,
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_snapshot_keeps_the_values_that_a_function_had(make):
    first, again, other = (take(make(limit), lambda _: False)[0] for limit in (3, 3, 5))
    assert first == again != other and hash(first) == hash(again)
    assert [first.rebuild(())(key) for key in (2, 3)] == [True, False]
    assert other.rebuild(())(4)


def test_arrays_become_slots():
    def reader(table, unread):
        model = types.SimpleNamespace(table=table, weights=unread)
        return lambda key: model.table[key] + table[0]

    table = np.arange(3)
    snapshot, arrays = take(reader(table, np.ones(2)), lambda _: True)
    assert len(arrays) == 1 and arrays[0] is table
    assert snapshot == take(reader(np.ones(7), None), lambda _: True)[0]
    assert snapshot.rebuild([[10, 20]])(1) == 30


def test_special_methods_count_only_if_code_may_call_them():
    hidden = memoryview(b"a")

    class Layer(abc.ABC):  # noqa: B024
        limit = 3

        def __call__(self):
            return hidden[0]

    layer = Layer()
    assert take(lambda: layer.limit, bool)[0].rebuild(())() == 3
    with pytest.warns(RuntimeWarning, match="memoryview"):
        assert take(lambda: layer() and isinstance(layer, Layer), bool)[0].rebuild(())()
    assert not isinstance(3, Layer)


def test_what_cannot_be_copied_is_still_told_apart(monkeypatch):
    def imported():
        from drawn_settings import limit

        return limit

    monkeypatch.setitem(sys.modules, "drawn_settings", settings := types.ModuleType("drawn_settings"))
    for function in (imported, functools.cache(lambda: settings.limit), lambda: os.getenv("LIMIT")):
        taken = []
        for settings.limit in (3, 3, 5):
            monkeypatch.setenv("LIMIT", str(settings.limit))
            taken.append(take(function, lambda _: False)[0])
        assert taken[0] == taken[1] != taken[2]
        assert int(taken[2].rebuild(())()) == 5


def test_what_a_snapshot_lacks_is_never_stale():
    hidden, held = memoryview(b"a"), types.SimpleNamespace(limit1=3)
    with pytest.warns(RuntimeWarning, match="traced again at every call.*memoryview"):
        first, second = (take(lambda: hidden[0], bool)[0] for _ in range(2))
    assert first != second and first.rebuild(())() == ord("a")
    with pytest.raises(Mistake, match="limit1 is read by a computed name"):
        take(lambda n: getattr(held, f"limit{n}", 0) > 1, bool)[0].rebuild(())(1)
