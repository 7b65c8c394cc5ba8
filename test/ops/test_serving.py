"""What a server relies on: a warm op neither compiles nor synchronises, and streams and graphs share it."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mlsysc
from mlsysc import ops
from mlsysc.compiler import parallel
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.ops.family import Family
from mlsysc.ops.gemm import schedules
from mlsysc.ops.gemm.plans import describe
from mlsysc.passes.heuristic.portfolio import MOST_PROGRAMS

# About a second on any card.
BUSY_CYCLES = 2 * 10**9


def test_near_sizes_share_a_program(small, compiled):
    b = small(88, 40).T
    for rows in (16, 1, 7):
        a = small(rows, 40)
        assert_array_equal(ops.matmul(a, b, device="sim"), a.astype(float) @ b)
    assert len(compiled) == 1


def test_a_gpu_gets_what_it_needs_first_and_the_rest_in_the_background(small, compiled, monkeypatch):
    loaded, may_load = [], threading.Event()

    def preload(program, gpu):
        assert threading.current_thread() is threading.main_thread() or may_load.wait(300)
        loaded.append(program)

    monkeypatch.setattr(mlsysc.Program, "preload", preload)
    monkeypatch.setattr("mlsysc.passes.heuristic.portfolio.SIZES", (16, 2**20))
    family = Family(describe({"a": small(1, 64), "b": small(1024, 64).T}, target="sm_90a").planner, gpu=0)
    first, is_best = family.program(1)
    assert is_best and loaded == [first] and len(compiled) > 1
    assert family.program(10**6) == (first, False)
    may_load.set()
    ops.warm_up()
    assert len(loaded) == len(compiled)
    compiled.clear()
    large, is_best = family.program(10**6)
    assert is_best and large in loaded[1:] and not compiled


@pytest.mark.parametrize("n, k", [(3072, 8192), (28672, 4096), (200, 72)])
def test_a_portfolio_is_nearly_the_best_between_its_sizes_too(n, k):
    planner = describe({"a": np.empty((1, k), "f2"), "b": np.empty((n, k), "f2").T}, target="sm_90a").planner
    portfolio = planner.portfolio()
    assert len(portfolio) <= MOST_PROGRAMS
    for rows in (3, 155, 436, 1317, 4734):
        pair = planner.fastest_first(rows, portfolio)[0], planner.ranked(rows)[0]
        chosen, best = schedules.times(planner.form, rows, pair, "sm_90a", "")
        assert chosen <= 1.12 * best


def test_groups_of_about_one_tile_get_a_taller_one():
    """Half of them have more than the average."""
    arrays = {"a": np.empty((64 * 128, 2048), "f2"), "b": np.empty((64, 2048, 2048), "f2").swapaxes(1, 2)}
    assert describe(arrays | {"offsets": np.empty(64, "i4")}, target="sm_90a").default().tile[0] > 128


@pytest.mark.parametrize("target", ["sm_89", "sm_90a", "sm_100a"])
@pytest.mark.parametrize("k", [128, 512])
def test_every_planned_tile_suits_the_blocks_of_scales(small, target, k):
    arrays = {"a": small(8, k, dtype="e4m3"), "b": small(768, k, dtype="e4m3").T}
    arrays |= {"a_scale": small(8, k // 128, dtype="f32"), "b_scale": small(k // 128, 6, dtype="f32")}
    widths = {each.tile[1] for each in describe(arrays, target=target).planner.portfolio()}
    assert widths <= {32, 64, 128, 256}
    assert 256 not in widths or k == 128 or target == "sm_90a"


def test_workspace_does_not_grow_with_the_batch():
    b = np.empty((16, 32768), np.float16).T
    for rows, is_split in ((8, True), (10**6, False)):
        a = np.lib.stride_tricks.as_strided(b, (rows, 32768), (0, 2))
        assert (describe({"a": a, "b": b}, target="sm_90a").default().split_k > 1) == is_split


def test_compiling_goes_on_when_no_process_can_start(samples, monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    source = Source.read(samples / "small.mlir")
    good, bad = parallel.build_all([(source, Options(schedule=text, cache=False)) for text in ("", "no=1")])
    assert isinstance(good, mlsysc.Program)
    assert "unknown schedule key" in str(bad)


def test_threads_warm_one_op_together(small, compiled):
    a, b, results = small(8, 40), small(24, 40).T, []
    threads = [
        threading.Thread(target=lambda: results.append(ops.matmul(a, b, device="sim"))) for _ in range(3)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert_array_equal(results, [a.astype(float) @ b] * 3)
    assert len(compiled) == 1


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    torch.manual_seed(0)
    return torch


def integers(torch, *shape):
    return torch.randint(-2, 3, shape, device="cuda").half()


@pytest.mark.gpu
def test_a_new_batch_size_neither_compiles_nor_synchronises(torch, compiled):
    a, b, experts = integers(torch, 9000, 1024), integers(torch, 512, 1024).T, integers(torch, 2, 1024, 512)
    ends = torch.tensor([1, 2**30], dtype=torch.int32, device="cuda")
    ops.matmul(a[:8], b), ops.grouped_matmul(a[:8], experts, ends)
    ops.warm_up()
    (
        torch.empty(2**28, device="cuda"),
        [torch.empty(2**17, device="cuda") for _ in range(64)],
    )  # Fills the allocator.
    compiled.clear()
    torch.cuda._sleep(BUSY_CYCLES)
    sizes = (1, 17, 100, 129, 700, 2049, 9000)
    results = [(ops.matmul(a[:rows], b), ops.grouped_matmul(a[:rows], experts, ends)) for rows in sizes]
    assert not torch.cuda.current_stream().query()
    assert not compiled
    for rows, (plain, grouped) in zip(sizes, results, strict=True):
        assert torch.equal(plain.float(), a[:rows].float() @ b.float())
        assert torch.equal(grouped[1:].float(), a[1:rows].float() @ experts[1].float())


@pytest.mark.gpu
def test_streams_and_graphs_run_one_program_with_workspace_at_once(torch):
    b, inputs = integers(torch, 512, 1024).T, [integers(torch, 100, 1024) for _ in range(4)]
    ops.matmul(inputs[0], b, schedule="split_k=4")
    graphs, results = [torch.cuda.CUDAGraph() for _ in range(2)], [None] * 4
    for number, graph in enumerate(graphs):
        with torch.cuda.graph(graph):
            results[number] = ops.matmul(inputs[number], b, schedule="split_k=4")
    for a in inputs:
        a.copy_(integers(torch, 100, 1024))
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    for _ in range(50):
        for number, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if number < len(graphs):
                    graphs[number].replay()
                else:
                    results[number] = ops.matmul(inputs[number], b, schedule="split_k=4")
    torch.cuda.synchronize()
    assert all(torch.equal(c.float(), a.float() @ b.float()) for a, c in zip(inputs, results, strict=True))


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements(torch):
    a, b = integers(torch, 65664, 64), integers(torch, 32768, 64).T
    assert torch.equal(ops.matmul(a, b)[-200:].float(), a[-200:].float() @ b.float())


@pytest.mark.gpu
def test_cupy_arrays(small):
    cupy = pytest.importorskip("cupy")
    a, b = small(40, 72), small(136, 72)
    for _ in range(2):
        assert_array_equal(ops.matmul(cupy.asarray(a), cupy.asarray(b).T).get(), a.astype(np.float64) @ b.T)
