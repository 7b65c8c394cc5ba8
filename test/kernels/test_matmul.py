"""The kinds of fault that users of tile compilers report, on a matmul. All results are exact."""

import itertools

import numpy as np
import pytest
from kerneltest import TIMEOUT, build, check_exactly, matmul, operands, small

import mlsysc

DYNAMIC = matmul("?", "?", "?")


@pytest.mark.parametrize("specialize", [0, 1])
@pytest.mark.parametrize("k", [64, "?"])
def test_fewer_steps_than_stages(k, specialize, device):
    program = build(matmul(128, 128, k), schedule=f"tile=128x128x64,stages=4,warp_specialize={specialize}")
    for seed, depth in enumerate([64, 128, 192] if k == "?" else [64]):
        check_exactly(program, operands(128, 128, depth), device, seed)


@pytest.mark.parametrize("schedule", ["", "warp_specialize=0", "copy=async", "copy=async,warp_specialize=1"])
def test_barrier_phases_carry_on_into_the_next_tile(schedule, device):
    schedule = f"tile=128x128x64,stages=2,ctas=1,{schedule}"
    check_exactly(matmul(256, 128, 192), operands(256, 128, 192), device, seed=1, schedule=schedule)


@pytest.mark.parametrize(
    "schedule", ["raster=2,ctas=4", "raster=4,cluster=2x1,ctas=4", "cluster=2x2,persistent=0"]
)
def test_no_tile_is_lost_to_a_remainder(schedule, device):
    shape = 5 * 64, 3 * 32, 64
    check_exactly(matmul(*shape), operands(*shape), device, schedule=f"tile=64x32x64,{schedule}")


@pytest.mark.parametrize("rung", range(1, 10))
def test_ragged_edges_touch_nothing_outside_the_result(rung, device):
    a, b, c = np.ones((129, 72), np.float16), np.ones((136, 72), np.float16), np.zeros((129, 136), np.float32)
    around, expected = np.full((2, 140, 160), -1, np.float16)
    expected[3:132, 8:144] = 72
    program = build(matmul(129, 136, 72, result="f16"), rung=rung)
    program(a, b, c, out=around[3:132, 8:144], device=device, timeout=TIMEOUT)
    np.testing.assert_array_equal(around, expected)
    assert not program.last_run.copied


def test_rows_that_are_not_aligned(device):
    check_exactly(matmul(128, 129, 65), operands(128, 129, 65), device)
    check_exactly(DYNAMIC, operands(128, 129, 65), device)


def test_a_view_that_starts_one_element_in(device):
    _, b, c = operands(64, 72, 64)
    check_exactly(DYNAMIC, [small((64, 72))[:, 1:65], b, c], device)


@pytest.mark.parametrize("schedule", ["", "copy=async,mma=sync"])
@pytest.mark.parametrize(("a", "b"), list(itertools.product(["mk", "km"], ["nk", "kn"])))
def test_every_order_of_the_operands(a, b, schedule, device):
    shape = 72, 136, 80
    check_exactly(matmul(*shape, a, b), operands(*shape, a, b), device, schedule=f"tile=64x128x32,{schedule}")


def test_the_addend_changes_only_if_it_is_the_result(device):
    program, (a, b, c) = build(DYNAMIC), operands(72, 40, 24)
    original = c.copy()
    expected = c + a.astype(np.float32) @ b.T.astype(np.float32)
    np.testing.assert_array_equal(program(a, b, c, device=device, timeout=TIMEOUT), expected)
    np.testing.assert_array_equal(c, original)
    program(a, b, c, out=c, device=device, timeout=TIMEOUT)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("shape", [(0, 16, 16), (16, 0, 16), (16, 16, 0)], ids=str)
def test_empty_sizes(shape, device):
    a, b, c = operands(*shape)
    for source in (DYNAMIC, matmul(*shape)):
        np.testing.assert_array_equal(build(source)(a, b, c, device=device, timeout=TIMEOUT), c)


@pytest.mark.parametrize("tile", ["64x16x24", "48x40x16", "1x1x1", "64x8x16"])
def test_an_odd_tile(tile, device):
    shape = (3, 2, 5) if tile == "1x1x1" else (72, 48, 56)
    check_exactly(matmul(*shape), operands(*shape), device, schedule=f"tile={tile}")


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("tile=128x256x64,stages=5", r"5 stages need 24\d KiB .* has 227 KiB.*\nnote: use stages=4"),
        ("tile=256x256x64,consumers=2", r"need \d+ registers .* there are \d+\nnote: use a smaller tile"),
        ("tile=128x256x40,consumers=2", r"multiply-adds.*\nnote: "),
        ("tile=127x127x16", r"need 16145 registers.*\nnote: "),
    ],
)
def test_a_tile_that_is_too_large_is_refused_with_a_remedy(schedule, message):
    with pytest.raises(mlsysc.CompileError, match=rf"<source>:2:\d+: error: .*{message}"):
        build(matmul(512, 512, 512), schedule=schedule)
