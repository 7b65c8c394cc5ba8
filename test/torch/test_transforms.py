"""What PyTorch must learn of a call: that a tensor changed, or that it cannot follow the call at all."""

from pathlib import Path

import pytest

import mlsysc
from mlsysc import ops

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402


class Doubled(torch.Tensor):
    """Its elements are twice what its memory holds."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        def plain(tensor):
            with torch._C._DisableTorchDispatch():
                return tensor.as_subclass(torch.Tensor) * 2

        return function(*tree_map_only(cls, plain, args), **(kwargs or {}))


@pytest.fixture
def add(place):
    """A compiled program, which is warm on a GPU."""
    program = mlsysc.load(Path(__file__).parent.parent / "runtime" / "fixtures" / "version1.cubin")

    def add(x, out=None):
        return program(x, x, 1.0, out=(out, None))[0]

    add(x := torch.ones(4, 4, device=place), add(x))
    return add


def test_autograd_learns_that_a_saved_tensor_was_overwritten(add, small):
    square, half = small(4, 4, dtype=torch.float32), small(16, 16)
    for x, write in [(square, add), (half, lambda x, out: ops.matmul(x, x, out=out))]:
        for _ in range(2):
            saved = x.clone()
            loss = (x.clone().requires_grad_() * saved).sum()
            write(x, saved)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_a_tensor_that_requires_a_gradient_is_written_only_without_autograd(add, small):
    x, weight = small(4, 4, dtype=torch.float32), small(4, 4, dtype=torch.float32).requires_grad_()
    with torch.no_grad():
        add(x, weight)
    assert torch.equal(weight, 2 * x)
    with pytest.raises(mlsysc.LaunchError, match=r"out\[0\] requires a gradient"):
        add(x, weight)
    with torch.inference_mode():
        assert torch.equal(add(x, x.clone()), 2 * x)


@pytest.mark.filterwarnings("ignore")
def test_a_program_refuses_what_cannot_follow_it(add, small):
    x = small(4, 4, dtype=torch.float32)
    cases = [
        ("tracing", lambda: make_fx(lambda x: add(x))(x)),
        ("tracing", lambda: make_fx(lambda x: add(x), pre_dispatch=True)(x)),
        ("FakeTensor", lambda: make_fx(lambda x: add(x), tracing_mode="fake")(x)),
        ("tracing", lambda: torch.jit.trace(lambda x: add(x), x)),
        ("not a plain strided", lambda: torch.vmap(add)(x[None])),
        ("not a plain strided", lambda: torch.func.jvp(add, (x,), (x,))),
        ("is a Doubled", lambda: add(x.as_subclass(Doubled))),
    ]
    for message, call in cases:
        with pytest.raises(mlsysc.LaunchError, match=message):
            call()
    assert torch.equal(torch.compile(lambda x: add(x + 1) * 2, backend="aot_eager")(x), 4 * (x + 1))
    with forward_ad.dual_level():
        assert torch.equal(add(x), 2 * x)
        with pytest.raises(mlsysc.LaunchError, match="no forward-mode derivative"):
            add(forward_ad.make_dual(x, x))


def test_an_op_is_traced_mapped_and_shown_to_subclasses(small):
    a, b, batch = small(16, 16), small(16, 16), small(2, 16, 16)
    for mode in ("real", "fake"):
        graph = make_fx(lambda a, b: ops.matmul(a, b), tracing_mode=mode)(a, b)
        assert torch.equal(graph(b, a), b @ a)
    assert torch.equal(torch.vmap(lambda a: ops.matmul(a, b))(batch), batch @ b)
    assert torch.equal(ops.matmul(a.as_subclass(Doubled), b), 2 * a @ b)
    with pytest.raises(mlsysc.LaunchError, match="no forward-mode derivative"):
        torch.func.jvp(lambda a: ops.matmul(a, b), (a,), (a,))
    with forward_ad.dual_level(), pytest.raises(mlsysc.LaunchError, match="no forward-mode derivative"):
        ops.matmul(forward_ad.make_dual(a, a), b)
