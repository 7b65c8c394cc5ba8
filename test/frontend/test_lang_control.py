"""Control flow on run-time values does what the same Python does on numbers."""

import collections
import dataclasses
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16, i32, i64
from mlsysc.runtime import sim

Pair = collections.namedtuple("Pair", "low high")
LARGEST = 2**31 - 1


@dataclasses.dataclass
class Tally:
    total: int = 0
    width: int = 2

    def add(self, number):
        self.total += number * len([0] * self.width)


@lang.function
def collatz(n):
    n, steps = abs(n) + 1, 0
    while n != 1:
        steps += 1
        if n % 2 == 0:
            n //= 2
            continue
        n = 3 * n + 1
        if steps > 6:
            break
    else:
        steps += 100
    return steps


@lang.function
def search(n):
    for found in range(2, 9):
        if n % found == 0 and not n < 0:
            break
    for tried in lang.unrolled(4):
        if tried * 3 > n:
            break
    while True:
        n = n // 2 - 1
        if -3 <= n < 2:
            break
    return found * 100 + tried * 10 + n


@lang.function
def early_returns(n):
    if n < 0:
        return -1
    if n > 5:
        if n > 9:
            return n or 7
        n += 1
    return (n and 20) + (3 if n % 2 else n)


@lang.function
def containers(n):
    pair, table, tally, shared = Pair(1, 1), {"count": 0}, Tally(), [0]
    alias, box, calls = shared, types.SimpleNamespace(sums=(0, 0)), 0

    def note():
        nonlocal calls
        calls += 1

    for step in range(n):
        pair = Pair(pair.high, pair.low + pair.high)
        table.update(count=table["count"] + 1)
        shared[0] += step
        if step % 3 == 1:
            tally.add(step)
            box = types.SimpleNamespace(sums=(box.sums[1], box.sums[0] + alias[0]))
            note()
    return pair.low + 3 * table["count"] + 5 * tally.total + 7 * alias[0] + 11 * box.sums[1] + 13 * calls


@lang.function
def promotions(n):
    def halves(count):
        if count > 9:
            return count, [0.5]
        total = 0
        for step in range(count, 0, -1):
            for part in range(step, 0, -4):
                if part == 2:
                    continue
                total += part / 2
        return -1, [total]

    whole, (part,) = halves(n)
    return whole + 2 * part


def test_helpers_give_what_they_give_on_numbers(run):
    helpers, numbers = (collatz, search, early_returns, containers, promotions), [-4, 0, 3, 6, 7, 11]

    @lang.kernel
    def apply(x: array(i32, len(numbers))):
        out = lang.empty((len(numbers), len(helpers)), i32, clear=True)
        for i in lang.grid(len(numbers)):
            if i == 2:
                continue
            for column, helper in enumerate(helpers):
                out[i, column] = helper(x[i])
        return out

    wanted = [[helper.__wrapped__(n) * (n != 3) for helper in helpers] for n in numbers]
    assert_array_equal(run(apply, np.int32(numbers)), wanted)


def test_every_range_is_pythons(run):
    ranges = [(9, 0, -2), (0, 9, -2), (LARGEST - 10, LARGEST, 4), (-LARGEST, LARGEST, 2**30), (3, 3, 1)]

    @lang.function
    def bounds_of(start, stop, step):
        start64, stop64 = start.to(i64) + 2**40, stop.to(i64) + 2**40
        return (
            (start, stop, step),
            (start, stop, 2**30 + 2),
            (0, stop, 2**30),
            (start64, stop64, step),
            (7, 0, -3),
        )

    @lang.kernel
    def walk(given: array(i32, len(ranges), 3)):
        out = lang.empty((len(ranges), 5), i64)
        for i in lang.grid(len(ranges)):
            for column, bounds in enumerate(bounds_of(given[i, 0], given[i, 1], given[i, 2])):
                total = 0
                for at in range(*bounds):
                    total += at.to(i64) + 1
                out[i, column] = total
        return out

    def sums(start, stop, step):
        wide = (start + 2**40, stop + 2**40, step)
        all_ = (start, stop, step), (start, stop, 2**30 + 2), (0, stop, 2**30), wide, (7, 0, -3)
        return [sum(at + 1 for at in range(*bounds)) for bounds in all_]

    assert_array_equal(run(walk, np.int32(ranges)), [sums(*bounds) for bounds in ranges])


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_while_loop_of_dots_ends_when_its_tile_says_so(target):
    @lang.kernel
    def grow(a: array(f16, 128, 64)):
        out = lang.empty((128, 128), lang.f32)
        for _ in lang.grid():
            total = lang.zeros((128, 128))
            while total.max() < 200:
                total += a.load((0, 0), (128, 64)) @ a.load((0, 0), (128, 64)).T
            out.store((0, 0), total)
        return out

    assert_allclose(mlsysc.compile(grow, target=target)(np.ones((128, 64), np.float16), device="sim"), 256)


def test_a_lock_keeps_work_items_apart(device):
    @lang.kernel
    def count(n: lang.index):
        lock, total = lang.empty((), i32, clear=True), lang.empty(1, i32, clear=True)
        for _ in lang.grid(n):
            while lock.compare_exchange((), 0, 1) != 0:
                pass
            total[0] += 1
            lock.atomic("exchange", (), 0)
        return total

    assert mlsysc.compile(count, target="sm_90a")(3, device=device)[0] == 3


def test_prints_and_assertions_name_the_item_and_the_element(capsys):
    @lang.kernel
    def inspect(x: array(lang.f32, 2, 2)):
        for i in lang.grid(2):
            row = x.load((i, 0), 2)
            lang.print("100% {x}", row, (i - 1).to(lang.u8))
            assert row < 4, ("too large:", row)

    program = mlsysc.compile(inspect, target="sm_90a")
    program(np.float32([[0.5, 1], [2, 3]]), device="sim")
    lines = sorted(capsys.readouterr().out.splitlines())
    assert (len(lines), lines[0]) == (4, "item (0), element [0]: 100% {x} 0.5 255")
    failure = r"control.py:\d+: assertion failed in item \(1\), element \[1\]: too large: 9"
    with pytest.raises(mlsysc.HazardError, match=failure):
        program(np.float32([[0.5, 1], [2, 9]]), device="sim")


def test_the_simulator_reports_a_while_that_never_ends():
    @lang.kernel
    def spin(x: array(i32, 1)):
        for _ in lang.grid():
            n = x[0]
            while n != 1:
                n += 2
            x[0] = n

    ptx = mlsysc.compile(spin, target="sm_90a").ptx
    with pytest.raises(mlsysc.HazardError, match="endless-loop"):
        sim.launch(ptx, grid=(1, 1, 1), block=(128, 1, 1), args=[np.zeros(1, np.int32)], patience=2000)
