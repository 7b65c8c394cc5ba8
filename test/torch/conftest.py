from contextlib import contextmanager
from types import SimpleNamespace

import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Where the tensors are. Those on the CPU go to the simulator."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


@pytest.fixture
def small(place):
    """Draws tensors of small integers, whose products are exact."""
    import torch

    return lambda *shape, dtype=torch.float16: torch.randint(-2, 3, shape, device=place).to(dtype)


@pytest.fixture
def deterministic():
    """A scope in which PyTorch is asked for deterministic algorithms."""
    import torch

    @contextmanager
    def scope():
        torch.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)

    return scope


class Evaluated:
    """Stands in for a program: the reference evaluator runs its linalg, far quicker than compiling it."""

    spec = SimpleNamespace(variants=[SimpleNamespace(launches=[None])])

    def __init__(self, text):
        self.text = text

    def __call__(self, *arguments, out=None, device=None):
        import torch

        from mlsysc.compiler.reference import evaluate

        def plain(x):
            if not isinstance(x, torch.Tensor):
                return x
            return (x.detach().double() if x.is_floating_point() else x).numpy()

        evaluation = evaluate(self.text, list(map(plain, arguments)))
        written = [(arguments[at], values) for at, values in evaluation.written.items()]
        for tensor, expected in [*zip(out or (), evaluation.results, strict=True), *written]:
            tensor.detach().copy_(torch.from_numpy(expected.values.copy()))


@pytest.fixture
def evaluated(monkeypatch):
    """Has the back end evaluate the linalg that it writes. Gives the texts."""
    torch = pytest.importorskip("torch")
    from mlsysc.torch.whole_ops import KERNELS

    torch.manual_seed(0)
    torch.compiler.reset()
    texts = []

    def build_all(jobs, **_):
        programs = [Evaluated(source.content) for source, _ in jobs]
        texts.extend(program.text for program in programs)
        return programs

    monkeypatch.setattr("mlsysc.torch.graphs.build_all", build_all)
    monkeypatch.setattr("mlsysc.torch.graphs.jobs_ahead", lambda *_: [])
    monkeypatch.delitem(KERNELS, torch.ops.aten.convolution.default)
    return texts


@pytest.fixture
def compiled(request):
    """`torch.compile` with our back end, which must take every op unless the options say otherwise."""
    import torch

    import mlsysc.torch  # noqa: F401

    on_gpu = "place" in request.fixturenames and request.getfixturevalue("place") == "cuda"

    def compile(model, dynamic=None, mode=None, **options):
        options = {"rest": "error", "device": "auto" if on_gpu else "sim"} | options
        options |= torch._inductor.list_mode_options(mode or "default")
        return torch.compile(model, backend="mlsysc", fullgraph=True, dynamic=dynamic, options=options)

    return compile
