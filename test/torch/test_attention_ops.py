"""Attention, convolution and the fused loss under autograd, each in one graph of `torch.compile`."""

import collections
import dataclasses

import pytest

from mlsysc import lang, ops

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def leaves(place, *shapes, dtype=torch.float16):
    return [torch.randn(shape, device=place).to(dtype).requires_grad_() for shape in shapes]


def assert_same_gradients(ours, theirs, inputs):
    """`theirs` runs in float64. Gives our results."""
    wide = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = torch.compile(ours, backend="aot_eager", fullgraph=True)(*inputs), theirs(*wide)
    weights = [torch.randn_like(each) for each in actual]
    gradients = torch.autograd.grad(actual, inputs, weights)
    references = torch.autograd.grad(expected, wide, [each.double() for each in weights])
    for one, other in zip((*actual, *gradients), (*expected, *references), strict=True):
        assert (one - other).abs().max() <= 5e-3 * other.abs().max()


def test_attention_with_a_score_that_the_graph_defines(place):
    def ours(q, k, v, slopes, sinks):
        steep = slopes / 8

        def score(s, batch, head, query, key):
            return lang.tanh(s) + steep[head] * (key - query)

        return ops.attention(q, k, v, "top_left", score=score, sinks=sinks, return_lse=True)

    def theirs(q, k, v, slopes, sinks):
        distance = torch.arange(12, device=place) - torch.arange(8, device=place)[:, None]
        s = (q @ k.mT * 32**-0.5).tanh() + slopes[:, None, None] / 8 * distance
        s = torch.cat(
            [s.masked_fill(distance > 0, -torch.inf), sinks[None, :, None, None].expand(1, 2, 8, 1)], -1
        )
        return s.softmax(-1)[..., :-1] @ v, s.logsumexp(-1)

    inputs = leaves(place, (1, 2, 8, 32), (1, 1, 12, 32), (1, 1, 12, 32)) + leaves(
        place, 2, 2, dtype=torch.float32
    )
    assert_same_gradients(ours, theirs, inputs)


@dataclasses.dataclass
class Scaled:
    factor: float

    @staticmethod
    def times(s, factor):
        return s * factor

    @property
    def twice(self):
        return 2 * self.factor

    def __call__(self, s, *_):
        return self.times(s, self.twice)


class Shifted(torch.nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.register_buffer("ones", torch.ones(2))
        self.settings = Scaled(shift)

    def forward(self, s, batch, head, query, key):
        return s + self.ones[head] * self.settings.factor


def repeated(count):
    def again(s, *_, left=count):
        return again(s + 1, left=left - 1) if left else s

    return again


def chained(first, second):
    return lambda s, *places: second(first(s, *places), *places)


@pytest.mark.parametrize(
    "make",
    [
        Scaled,
        Shifted,
        lambda n: lambda s, *_, function=(lang.exp, lang.sin)[n - 1], dtype=lang.f32: function(s.to(dtype)),
        lambda n: chained(*[repeated(1)] * 2) if n == 1 else chained(repeated(1), repeated(2)),
    ],
)
def test_a_compiled_graph_follows_what_a_score_reads(make):
    from mlsysc.torch import closures

    torch._dynamo.reset()
    q = torch.ones(1)
    number_of = torch.compile(
        lambda score: q * closures.numbered("score", score, q)[0], backend="eager", fullgraph=True
    )
    first, again, other = (number_of(make(n)).item() for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("how", ["break", "export"])
def test_a_score_is_described_outside_a_graph_too(how):
    from mlsysc.torch import closures

    class Model(torch.nn.Module):
        def __init__(self, n):
            super().__init__()
            self.table = collections.UserDict(n=n) if how == "break" else {"n": n}

        def forward(self, q):
            return q * closures.numbered("score", lambda s, *_: s * self.table["n"], q)[0]

    def number(n, q=torch.ones(1)):  # noqa: B008
        if how == "break":
            return torch.compile(Model(n), backend="eager")(q).item()
        return torch.export.export(Model(n), (q,), strict=False).module()(q).item()

    assert number(1) == number(1) != number(2)


def test_a_learned_array_alone_is_seen_by_autograd(place):
    (slopes,), q = leaves(place, 2, dtype=torch.float32), torch.empty(0, 2, 8, 32, device=place).half()
    assert ops.attention(q, q, q, score=lambda s, batch, head, *_: s * slopes[head]).requires_grad


def test_convolution(place):
    settings = {"padding": "same", "dilation": (1, 2)}
    assert_same_gradients(
        lambda *arrays: [ops.conv2d(*arrays, **settings, activation="silu")],
        lambda *arrays: [functional.silu(functional.conv2d(*arrays, **settings))],
        leaves(place, (1, 16, 5, 6), (8, 16, 2, 3), 8),
    )


def test_cross_entropy(place):
    labels = torch.tensor([3, -100, 39, 0], device=place)

    def ours(x, weight):
        return [ops.linear_cross_entropy(x, weight, labels, reduction="none", schedule="tile=64x64x64")]

    inputs = leaves(place, (4, 16), (40, 16))
    assert_same_gradients(
        ours, lambda x, w: [functional.cross_entropy(x @ w.T, labels, reduction="none")], inputs
    )
    loss = ours(*inputs)[0].sum()
    first, second = (torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
