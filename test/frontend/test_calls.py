"""Calling a kernel: what it is specialised on, and that its program is never stale."""

import dataclasses
import functools
import os
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mlsysc
from mlsysc import lang
from mlsysc.compiler import driver
from mlsysc.lang.calls import frozen
from mlsysc.lang.watching import Watch

FACTOR = 2
ONES = np.ones(5, np.float32)


@lang.kernel
def scale(x, bias=None, shift=0.0, *, width=32, finish=lambda x: x):
    y = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        tile = x.load(i * width, width) * FACTOR + shift
        y.store(i * width, finish(tile if bias is None else tile + bias.load(i * width, width)))
    return y


@pytest.fixture
def counts(monkeypatch):
    """How often a kernel was traced, and how often the compiler was asked."""
    counts, mlir, build = {"traces": 0, "builds": 0}, lang.Kernel.mlir, driver.build

    def counted(name, function, *args):
        counts[name] += 1
        return function(*args)

    monkeypatch.setattr(lang.Kernel, "mlir", lambda kernel: counted("traces", mlir, kernel))
    monkeypatch.setattr(driver, "build", lambda *job: counted("builds", build, *job))
    return counts


def test_types_constants_and_absent_arguments_pick_the_program(counts):
    for size in (5, 70):
        assert_array_equal(
            scale(np.ones(size, np.float32), shift=float(size), device="sim"), [2 + size] * size
        )
    assert counts == {"traces": 1, "builds": 1}
    out = np.zeros(5, np.int32)
    assert scale(ONES.astype(np.int32), np.arange(5, dtype=np.int32), 1, width=64, out=out) is out
    assert_array_equal(out, 3 + np.arange(5))
    assert scale.program(ONES, target="sm_80").target == "sm_80"
    assert counts == {"traces": 3, "builds": 3}


def test_a_changed_global_or_closure_is_noticed(counts, monkeypatch):
    offset = 1

    def finish(x):
        return x + offset

    results = [scale(ONES, finish=finish)[0]]
    offset = 5
    results.append(scale(ONES, finish=finish)[0])
    monkeypatch.setitem(globals(), "FACTOR", 3)
    results.append(scale(ONES, finish=finish)[0])
    monkeypatch.setitem(globals(), "FACTOR", 2)
    results += [scale(ONES, finish=finish)[0] for _ in range(2)]
    assert results == [3, 7, 8, 7, 7]
    assert counts == {"traces": 4, "builds": 3}


def test_constants_that_are_equal_but_trace_differently_are_told_apart():
    constants = [1, 1.0, True, np.float32(1), 0.0, -0.0, (1,), (1.0,), [1], "1", lang.i32, lang.index]
    assert len(set(map(frozen, constants))) == len(constants)
    assert frozen({"tile": (2**20, 1.5)}) == frozen({"tile": (int("1048576"), float("1.5"))})


def test_a_watch_follows_whatever_python_can_read(monkeypatch):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        rows: int = 1

    class Settings:
        shared = 1

        @property
        def rows(self):
            return sizes[0]

    def helper(rows=1, *, columns=1):
        return rows * columns

    sizes, table, weights, module = [1], {"a": [1]}, np.zeros(3), types.ModuleType("settings")
    slotted, settings, space, module.ROWS = Slotted(), Settings(), types.SimpleNamespace(rows=1), 1
    cases = [
        (lambda: sizes[0], lambda: sizes.append(2)),
        (lambda: table["a"][0], lambda: table["a"].insert(0, 2)),
        (table.get, lambda: table.update(b=1)),
        (lambda: weights[1], lambda: weights.fill(1)),
        (lambda: module.ROWS, lambda: setattr(module, "ROWS", 2)),
        (lambda: slotted.rows, lambda: setattr(slotted, "rows", 2)),
        (functools.partial(lambda given: given.rows, space), lambda: setattr(space, "rows", 2)),
        (lambda: settings.rows, lambda: sizes.insert(0, 3)),
        (lambda: settings.shared, lambda: setattr(Settings, "shared", 2)),
        (lambda: settings.shared, lambda: setattr(settings, "shared", 3)),
        (functools.cache(lambda: [FACTOR for _ in "a"]), lambda: monkeypatch.setitem(globals(), "FACTOR", 9)),
        (helper, lambda: setattr(helper, "__defaults__", (2,))),
        (helper, lambda: helper.__kwdefaults__.update(columns=2)),
        (lambda: getattr(module, "DEPTH", 1), lambda: setattr(module, "DEPTH", 2)),
        (lambda: globals()["ONES"], lambda: monkeypatch.setitem(globals(), "ONES", None)),
        (lambda: scale.function, lambda: monkeypatch.setitem(globals(), "FACTOR", 8)),
        (lambda: os.environ.get("ROWS"), lambda: monkeypatch.setenv("ROWS", "2")),
        (lambda: os.getenv("ROWS"), lambda: monkeypatch.setenv("ROWS", "3")),
    ]
    for number, (function, change) in enumerate(cases):
        watch = Watch(function)
        assert watch.holds(), (number, watch.unseen)
        change()
        assert not watch.holds(), number


def test_a_variable_of_a_comprehension_is_no_global(monkeypatch):
    @lang.function
    def doubled(tiles):
        return [2 * each for each in tiles]

    monkeypatch.setitem(globals(), "each", memoryview(b"a"))
    assert Watch(doubled).holds()


def test_what_cannot_be_watched_is_traced_at_every_call(counts):
    hidden = memoryview(bytearray([1]))
    with pytest.warns(RuntimeWarning, match="traced again at every call.*memoryview"):
        kernel = scale.specialize(finish=lambda x: x + hidden[0])
        assert kernel(ONES)[0] == 3
    hidden[0] = 5
    with warnings.catch_warnings(action="ignore"):
        assert kernel(ONES)[0] == 7


def test_a_parameter_takes_its_keyword_from_the_call():
    @lang.kernel
    def fill(out: lang.array(lang.i32, None), count, *, seed=0):
        for i in lang.grid(count):
            out[i] = seed

    out = np.zeros(3, np.int32)
    assert fill(out=out, count=2, seed=4) is None
    assert_array_equal(out, [4, 4, 0])
    with pytest.raises(mlsysc.LaunchError, match="out should have elements of type i32, not f32"):
        fill(ONES, 2, seed=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scale(), r"takes 3 arguments \(x, bias, shift\), not 0"),
        (lambda: scale(ONES, None, 0.0, 64), "constants are given by keyword"),
        (lambda: scale([1.0]), "x should be a NumPy"),
        (lambda: scale(ONES.astype(complex)), "x cannot be an argument"),
        (lambda: scale(ONES, widht=8), r"(?s)test_calls.py:\d+.*did you mean width"),
        (lambda: scale(ONES, device="cpu"), 'should be "auto"'),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(mlsysc.Error, match=message):
        call()
