"""A work item's accesses keep their order, whichever threads make them and whatever `out=` is."""

import time

import numpy as np
import pytest
from kerneltest import build, check_exactly, small

from mlsysc import lang, testing
from mlsysc.lang import array, f16, f32, i32


def test_atomics_of_successive_iterations(device):
    @lang.kernel
    def last_wins(steps: lang.index):
        out = lang.empty(128, i32, clear=True)
        for _ in lang.grid(1):
            for step in range(steps):
                out.atomic("exchange", (lang.arange(128) + step * 32) % 128, step.to(i32))
        return out

    program = build(last_wins)
    for seed in range(4):
        np.testing.assert_array_equal(program(8, device=device, seed=seed), 7)


@pytest.mark.parametrize(
    ("target", "schedule"), [("sm_90a", ""), ("sm_90a", "split_k=2"), ("sm_80", ""), ("sm_100a", "")]
)
def test_an_argument_that_is_also_the_result_is_not_loaded_after_the_store(target, schedule):
    @lang.kernel
    def update(a: array(f16, 128, 64), c: array(f32, 128, 64)):
        new, change = lang.empty(c.shape, f32, may_alias=[c]), lang.empty(c.shape, f32)
        for _ in lang.grid(1):
            old, total = c.load((0, 0), (128, 64)), lang.zeros((128, 64))
            for at in range(0, 64, 32):
                total += a.load((0, at), (128, 32)) @ a.load((0, at), (64, 32)).T
            new.store((0, 0), old + total)
            change.store((0, 0), total - old)
        return new, change

    a, c = small((128, 64)), small((128, 64), "f32")
    product = a.astype(float) @ a[:64].T
    expected = c + product, product - c
    results = build(update, target=target, schedule=schedule)(a, c, out=(c, None), device="sim")
    np.testing.assert_array_equal(results, expected)


def test_an_argument_that_is_also_the_result_may_be_read_anywhere(device):
    @lang.kernel
    def rotate(x: array(f32, 512)):
        out = lang.empty(512, f32, may_alias=[x])
        for _ in lang.grid(1):
            front, back = x.load(0, 128), x.load(128, 384)
            out.store(0, back)
            out.store(384, front)
        return out

    x = np.arange(512, dtype=np.float32)
    np.testing.assert_array_equal(build(rotate)(x, out=x, device=device), np.roll(np.arange(512), -128))


def test_a_store_may_start_before_the_array(device):
    """TMA raises an illegal instruction for that."""

    @lang.kernel
    def shifted(a: array(f16, 64, 64), row: lang.index, column: lang.index):
        out = lang.empty((64, 64), f32, clear=True)
        for _ in lang.grid(1):
            out.store((row, column * 8), a.load((0, 0), (64, 64)) @ a.load((0, 0), (64, 64)).T)
        return out

    program = build(shifted)
    assert "cp.async.bulk.tensor.2d.global.shared" in program.ptx
    for corner in ((-8, 0), (3, -1), (5, 1), (2**31 - 9, 0)):
        check_exactly(program, [small((64, 64)), *corner], device)


def test_stores_side_by_side_are_compared_in_linear_time():
    @lang.kernel
    def fill(x: array(f32, None), *, count):
        for i in lang.grid(1):
            for n in lang.unrolled(count):
                x.store(i + n * 128, lang.zeros(128))

    def seconds(count):
        mapped = testing.run_passes(fill.specialize(count=count), "choose-schedule,map-work", target="sm_90a")
        start = time.process_time()
        assert "pipe.sync" not in testing.run_passes(mapped, "order-memory")
        return time.process_time() - start

    assert seconds(300) < 20 * seconds(30) + 0.2
