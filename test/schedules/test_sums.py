"""Split-K, stream-K, ping-pong and swapped operands give exactly the unsplit result."""

import ml_dtypes
import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.compiler.driver import build
from mlsysc.lang import array, f16, f32
from mlsysc.ops.gemm.plans import describe

SCHEDULES = [
    "tile=128x128x64,split_k=3",
    "tile=64x64x64,split_k=20",
    "tile=16x64x128,split_k=2,l2_hints=1",
    "tile=16x64x128,split_k=8,cluster_sum=1",
    "tile=64x64x64,split_k=4,cluster_sum=1,cluster=2x1",
    "tile=192x32x64,split_k=3,cluster_sum=1,cluster=1x2,ctas=6",
    "tile=80x128x64,cluster=2x1",
    "tile=128x144x64",
    "tile=64x64x64,stream_k=1,ctas=4",
    "tile=64x64x64,stream_k=1,ctas=7",
    "tile=128x128x64,ping_pong=1,ctas=1",
    "tile=64x128x64,ping_pong=1,consumers=2,ctas=2,cluster=2x1",
]


def whole_numbers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


@lang.kernel
def fused(
    a: array(f16, "M", "K"), b: array(f16, "N", "K"), bias: array(f32, "N"), c: array(f32, "M", "N"), *, tile
):
    """A hand-written kernel with a non-zero start, and an epilogue that loads, broadcasts and counts."""
    (m, k), n, (rows, columns, depth) = a.shape, b.shape[0], tile
    out = lang.empty((m, n), f32)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        total = c.load((i * rows, j * columns), (rows, columns))
        for at in range(0, k, depth):
            total += a.load((i * rows, at), (rows, depth)) @ b.load((j * columns, at), (columns, depth)).T
        row = (i * rows + lang.arange(rows)).to(f32)
        out.store(
            (i * rows, j * columns),
            lang.maximum(total + bias.load(j * columns, columns)[None, :], 0.0) + row[:, None],
        )
    return out


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_hand_written_kernel(device, schedule):
    tile = tuple(map(int, schedule.split(",")[0].removeprefix("tile=").split("x")))
    program = mlsysc.compile(fused.specialize(tile=tile), target="sm_90a", schedule=schedule)
    for m, n, k in [(150, 152, 328), (70, 40, 0), (3, 9, 65)]:
        a, b = whole_numbers(m, k), whole_numbers(n, k)
        bias, c = whole_numbers(n, dtype=np.float32), whole_numbers(m, n, dtype=np.float32)
        expected = np.maximum(c + a.astype(float) @ b.T + bias, 0) + np.arange(m)[:, None]
        np.testing.assert_array_equal(program(a, b, bias, c, device=device), expected)


@pytest.mark.parametrize(
    "schedule", ["split_k=2,cluster_sum=0", "split_k=2,cluster_sum=1", "stream_k=1,ctas=3"]
)
def test_two_accumulators(device, examples, schedule):
    x, g, u = (
        whole_numbers(*shape, dtype=ml_dtypes.bfloat16) for shape in ((130, 136), (136, 136), (136, 136))
    )
    plain, split = (
        mlsysc.compile(examples / "dual_gemm.mlir", target="sm_90a", schedule=s) for s in ("", schedule)
    )
    np.testing.assert_array_equal(split(x, g, u, device=device), plain(x, g, u, device=device))


@pytest.mark.parametrize("keys", ["split_k=4", "split_k=4,cluster_sum=1", "stream_k=1,ctas=5"])
def test_every_run_gives_the_same_bits(device, examples, keys):
    schedule = f"tile=64x64x64,{keys}"
    a, b = np.random.default_rng(0).standard_normal((2, 128, 512)).astype(ml_dtypes.bfloat16)
    program = mlsysc.compile(examples / "matmul.mlir", target="sm_90a", schedule=schedule)
    assert len({program(a, b, device=device, seed=seed).tobytes() for seed in range(3)}) == 1


@pytest.mark.parametrize(
    ("keys", "target", "reason"),
    [
        ("split_k=3", "sm_90a", "a multiple of 8 of the sums' 64 rows"),
        ("split_k=16", "sm_90a", "at most 8 CTAs"),
        ("split_k=2,cluster=2x2", "sm_90a", "one axis of a cluster"),
        ("split_k=2", "sm_80", "it is for sm_90a"),
    ],
)
def test_a_cluster_that_cannot_add_the_parts_says_why(examples, keys, target, reason):
    with pytest.raises(mlsysc.CompileError, match=reason):
        mlsysc.compile(
            examples / "matmul.mlir", target=target, schedule=f"tile=64x64x64,cluster_sum=1,{keys}"
        )


def test_large_operands_with_odd_rows_are_padded_and_then_copied_by_tma(device):
    a, b, bias = whole_numbers(70, 1027), whole_numbers(1027, 131), whole_numbers(131)
    product = describe({"a": a, "b": b, "bias": bias}, target="sm_90a", schedule="tile=64x128x64")
    program = build(*product.job())
    np.testing.assert_array_equal(program(a, b, bias, device=device), a.astype(float) @ b + bias)
    *copies, main = program.manifest["variants"][0]["launches"]
    assert len(copies) == 2 and [param["kind"] for param in main["params"]].count("tensor_map") == 2


def test_stream_k_refuses_a_cluster(examples):
    with pytest.raises(mlsysc.CompileError, match="stream_k=1 cannot be combined"):
        mlsysc.compile(examples / "matmul.mlir", target="sm_90a", schedule="stream_k=1,cluster=2x1")


def test_adding_the_parts_of_an_odd_tile_repeats_no_work(examples):
    """Bands of 6 x 176 would leave each thread 264 elements."""
    program = mlsysc.compile(examples / "matmul.mlir", target="sm_90a", schedule="tile=192x176x64,split_k=3")
    square = np.empty((192, 192), ml_dtypes.bfloat16)
    tiles, bands = 2, 3
    assert program.plan(square, square).launches[1].grid[0] == tiles * bands
