"""The kernels in examples/ are right, and get their copies and MMAs from the passes that a matmul does."""

import numpy as np
import pytest
from kerneltest import TIMEOUT, build, check_exactly, small

import mlsysc

SCHEDULES = [
    "",
    "warp_specialize=0,stages=3,ctas=1",
    "copy=async,mma=sync,stages=2",
    "copy=sync,warp_specialize=1,stages=2",
]


def assert_specialized(program):
    launch = program.manifest["variants"][0]["launches"][0]
    assert "producer" in [role["name"] for role in launch["roles"]]
    assert max(region["slots"] for region in launch["shared"]) > 2
    assert "cp.async.bulk.tensor" in program.ptx
    assert "wgmma.mma_async" in program.ptx


def test_the_dual_gemm(examples, device):
    program = build(examples / "dual_gemm.mlir")
    assert_specialized(program)
    for m, n, k in [(136, 136, 200), (5, 9, 3), (8, 8, 0)]:
        x, g, u = small((m, k), "bf16", 0), small((k, n), "bf16", 1), small((k, n), "bf16", 2)
        check_exactly(program, [x, g, u], device)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_dot_a_reduction_and_a_dot(schedule, examples, device):
    inputs = [small((200, 64), seed=0), small((128, 64), seed=1), small((128, 64), seed=2)]
    check_exactly(examples / "dot_reduce_dot.mlir", inputs, device, schedule=schedule)


def test_no_work_needs_no_general_variant(examples, device):
    program = build(examples / "dot_reduce_dot.mlir")
    assert len(program.manifest["variants"]) == 1
    assert program(small((0, 64)), small((128, 64)), small((128, 64)), device=device).shape == (0, 64)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_loop_whose_bounds_and_offsets_are_in_memory(schedule, examples, device):
    starts, columns = np.array([0, 1, 1, 12, 16], np.int32), small(16, "i32", low=0, high=16)
    inputs = [small((16, 64, 64)), starts, columns, small((1024, 128), seed=1)]
    program = check_exactly(examples / "block_sparse.mlir", inputs, device, schedule=schedule)
    if not schedule:
        assert_specialized(program)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_matmul_by_cp_async_and_mma_sync(target, examples, device):
    inputs = [small((256, 512)), small((512, 384), seed=1)]
    ptx = check_exactly(examples / "matmul_mma_sync.mlir", inputs, device, target=target).ptx
    assert all(name in ptx for name in ("cp.async.cg", "ldmatrix", "mma.sync"))
    assert "wgmma" not in ptx


@pytest.mark.parametrize(("level", "shape"), [("pipe", (8, 64, 64)), ("nvgpu", (8, 32))])
def test_barriers_by_hand(level, shape, examples, device):
    program, x = build(examples / f"barriers_{level}.mlir"), small(shape, "f32")
    for seed in range(4):
        np.testing.assert_array_equal(program(x, device=device, seed=seed, timeout=TIMEOUT), x.sum(0))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("right", "wrong", "kinds"),
    [
        ("%empty[%slot], %before", "%empty[%slot], %parity", "deadlock"),
        ("%full[%slot], %parity", "%full[%slot], %true", "race|arrival-count"),
    ],
)
def test_a_wrong_parity_is_reported(right, wrong, kinds, seed, examples):
    program = build((examples / "barriers_nvgpu.mlir").read_text().replace(right, wrong))
    with pytest.raises(mlsysc.HazardError, match=rf"<source>:\d+:\d+: error: ({kinds})"):
        program(small((8, 32), "f32"), device="sim", seed=seed)
