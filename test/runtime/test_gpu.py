"""What only a real driver and real array libraries can show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mlsysc
from mlsysc import LaunchError
from mlsysc.runtime import Program

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    return torch


@pytest.fixture
def tensor(torch, draw):
    return lambda *shape: torch.from_numpy(draw(*shape)).cuda()


@pytest.mark.parametrize("from_ptx", [False, True])
def test_numpy(program, draw, from_ptx):
    program = Program(program.manifest, None, program.ptx) if from_ptx else program
    x, y = draw(5000, 70), draw(70, 5000).T
    result, total = program(x, y, 3)
    assert_array_equal(result, 3 * x + y)
    assert (total, program.last_run.device) == (x.size, "gpu")


def test_torch_layouts(program, torch, tensor):
    wide, y = tensor(64, 200), tensor(64, 64)
    for x in [wide[:, :64], wide[:, 1:65], wide[:, :64].T, wide[:1, :64].expand(64, 64)] * 2:
        result, total = program(x, y, 2)
        assert torch.equal(result, 2 * x + y)
        assert total.item() == y.numel()
    out = torch.zeros_like(y).T
    assert program(y, y, 1, out=(out, None))[0] is out
    assert torch.equal(out, 2 * y)
    with pytest.raises(LaunchError, match="x is on the host but y is on GPU 0"):
        program(y.cpu(), y, 1)


@pytest.mark.ptxas
def test_only_a_call_like_the_latest_is_taken_for_it(torch, tensor, examples):
    program = mlsysc.compile(examples / "c" / "matmul.mlir")
    wide, b = tensor(128, 256).bfloat16(), tensor(64, 64).bfloat16()
    for a in (wide[:, :64], wide[:, 64:128], wide[:, 1:65], wide[:, :64], wide[:9, :64], wide[:64, :64].T):
        for out in (None, None, None, *torch.empty(3, len(a), 64, device="cuda")):
            assert torch.equal(program(a, b, out=out), a.float() @ b.float())
    for wrong in (wide[:, :64].half(), wide.cpu()[:, :64], wide[:, :63]):
        program(wide[:, :64], b)
        with pytest.raises(LaunchError):
            program(wrong, b)
    with pytest.raises(LaunchError, match="takes 2 arguments"):
        program(wide[:, :64], out=b)


def test_the_call_runs_on_the_current_stream(program, torch, tensor):
    x, y, stream = tensor(8, 8), tensor(8, 8), torch.cuda.Stream()
    program(x, y, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        x.fill_(7)
        result, _ = program(x, y, 1)
    stream.synchronize()
    assert torch.equal(result, 7 + y)


@pytest.mark.parametrize("warm", [False, True])
def test_a_graph_follows_its_inputs(program, torch, tensor, warm):
    x, y, graph = tensor(33, 40), tensor(40, 33).T if warm else tensor(33, 40), torch.cuda.CUDAGraph()
    if warm:
        program(x, x, 2)
    with torch.cuda.graph(graph):
        first, total = program(x, y, 2)
        second, _ = program(first, x, 3)
    for _ in range(2):
        x.copy_(tensor(33, 40))
        graph.replay()
        assert torch.equal(second, 3 * (2 * x + y) + x)
        assert total.item() == x.numel()


def test_threads_with_their_own_streams(program, torch):
    inputs = [torch.full((64, 64), float(number), device="cuda") for number in range(4)]
    torch.cuda.synchronize()

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [program(inputs[number], inputs[number], number) for _ in range(200)]
            return all((r == number * (number + 1)).all() and total == 4096 for r, total in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_cupy(program, draw):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(2):
            x, y = draw(40, 40), draw(40, 40)
            for view in (lambda a: a, lambda a: a[::-1].T):
                result, _ = program(view(cupy.asarray(x)), cupy.asarray(y), 2)
                assert_array_equal(result.get(), 2 * view(x) + y)


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack(program, torch, tensor):
    x, y = tensor(16, 16), tensor(16, 16)
    result, _ = program(Foreign(x), Foreign(y.T), 2)
    assert torch.equal(torch.from_dlpack(result), 2 * x + y.T)
    assert torch.equal(program(Foreign(x), y, 2)[0], 2 * x + y)


def test_jax_arrays_give_jax_results(program, draw, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax, x = pytest.importorskip("jax"), draw(16, 16)
    result, _ = program(jax.numpy.asarray(x), jax.numpy.asarray(x), 2)
    assert isinstance(result, jax.Array)
    assert_array_equal(np.asarray(result), 3 * x)
