"""Kernels of `mlsysc.lang` inside PyTorch: gradients, graphs and transforms."""

import pytest

import mlsysc
from mlsysc import lang

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402


@lang.kernel
def square(x, scale, *, width=32):
    y = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        y.store(i * width, scale * x.load(i * width, width) * x.load(i * width, width))
    return y


@lang.kernel
def square_backward(dy, x, scale, *, width=32):
    dx = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        dx.store(i * width, 2 * scale * x.load(i * width, width) * dy.load(i * width, width))
    return dx


@lang.kernel
def add_to(total, amount):
    for i in lang.grid(total.shape[0]):
        total[i] = total[i] + amount


differentiable = square.with_backward(square_backward)


@pytest.fixture
def draw(small):
    return lambda *shape: small(*shape, dtype=torch.float32)


def test_gradients_come_from_the_backward_kernel(draw):
    x, batch = draw(40).requires_grad_(), draw(2, 40)
    differentiable(x, 3.0).sum().backward()
    assert torch.equal(x.grad, 6 * x)
    gradient = torch.func.grad(lambda x: differentiable(x, 3.0).sum())
    assert torch.equal(torch.vmap(gradient)(batch), 6 * batch)
    from_result = square.with_backward(lambda dy, x, scale, y: dy * y)
    assert torch.equal(torch.autograd.grad(from_result(x, 3.0).sum(), x)[0], 3 * x * x)


def test_what_has_no_gradient_says_so(draw):
    x = draw(40).requires_grad_()
    with pytest.raises(mlsysc.LaunchError, match="square has no gradient"):
        square(x, 3.0).sum().backward()
    with pytest.raises(mlsysc.LaunchError, match="gave 2 gradients, but square has 1"):
        square.with_backward(lambda dy, x, scale: (dy, dy))(x, 3.0).sum().backward()
    with pytest.raises(mlsysc.LaunchError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: differentiable(x, 3.0), (x,), (x,))
    for call in (lambda: differentiable(x, 3.0, out=draw(40)), lambda: add_to(x * 1, 1)):
        with pytest.raises(mlsysc.LaunchError, match="writes in place"):
            call()


def test_one_graph_serves_all_sizes_forward_and_backward(draw, place):
    def step(x, total):
        add_to(total, x.shape[0])
        return (differentiable(x, 3.0, width=32) + 1).sum()

    def backend(module, inputs):
        graphs.append(module)
        return torch._dynamo.lookup_backend("aot_eager" if place == "cpu" else "inductor")(module, inputs)

    graphs, total = [], draw(3).zero_()
    compiled = torch.compile(step, backend=backend, fullgraph=True)
    for size in (40, 7):
        x = draw(size).requires_grad_()
        torch._dynamo.mark_dynamic(x, 0)
        loss = compiled(x, total)
        loss.backward()
        assert loss == (3 * x * x + 1).sum() and torch.equal(x.grad, 6 * x)
    assert (len(graphs), total.tolist()) == (1, [47] * 3)


def test_a_tracer_records_the_call(draw):
    x, other = draw(40), draw(40)
    for mode in ("real", "symbolic"):
        assert torch.equal(make_fx(lambda x: square(x, 3.0), tracing_mode=mode)(x)(other), 3 * other * other)


@pytest.mark.gpu
def test_warm_calls_of_many_kernels_follow_their_inputs_and_closures():
    step = 1.0

    @lang.kernel
    def count_up(x, first):
        for number in range(6):
            y = lang.empty(x.shape, x.dtype)
            for i in lang.grid(lang.cdiv(x.shape[0], 1024)):
                y.store(i * 1024, x.load(i * 1024, 1024) + (step if number else first))
            x = y
        return x

    x, stream, graph = torch.zeros(2**22, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for turn in range(24):
            step, first = (step if turn != 12 else 2.0), float(turn // 8)
            assert (count_up(x.fill_(turn), first) == turn + first + 5 * step).all()
    with torch.cuda.graph(graph):
        result = count_up(x, 0.0)
    x.fill_(100)
    graph.replay()
    assert (result == 110).all()
