import runpy
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

# Three roundings to e4m3 of activations and two of weights, each with an error of about 2.7%.
FP8_ERROR = 0.08
# Against a model of the same roundings, only bf16 results and values on a rounding boundary differ.
MODEL_ERROR = 0.01


@pytest.fixture(scope="module")
def moe(examples):
    return SimpleNamespace(**runpy.run_path(str(examples / "moe.py")))


def build(moe, experts, width, hidden):
    router, inner, outer = moe.random_weights(np.random.default_rng(0), experts, width, hidden)
    return (router, inner, outer), (router, *moe.quantize_weights(inner), *moe.quantize_weights(outer))


def tokens(count, width):
    return np.random.default_rng(count).standard_normal((count, width)).astype(ml_dtypes.bfloat16)


def error(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected, axis=1) / np.linalg.norm(expected, axis=1)


def through_fp8(rows):
    blocks = rows.astype(np.float32).reshape(len(rows), rows.shape[1] // 128, 128)
    scales = abs(blocks).max(2, keepdims=True) / np.float32(448)
    return ((blocks * (1 / scales)).astype(ml_dtypes.float8_e4m3fn).astype(float) * scales).reshape(
        rows.shape
    )


def with_the_same_roundings(x, router, inner, inner_scales, outer, outer_scales, top):
    logits = x.astype(float) @ router.astype(float).T
    chosen = np.argsort(-logits, axis=1, kind="stable")[:, :top]
    shares = np.exp(np.take_along_axis(logits, chosen, 1))
    y = np.zeros(x.shape)
    for expert in range(len(router)):
        first, second = (
            weights[expert].astype(float) * scales[expert].repeat(128, 0).repeat(128, 1)
            for weights, scales in ((inner, inner_scales), (outer, outer_scales))
        )
        rows, places = np.nonzero(chosen == expert)
        gate, up = np.split(
            (through_fp8(x[rows]) @ first.T).astype(ml_dtypes.bfloat16).astype(float), 2, axis=1
        )
        y[rows] += shares[rows, places, None] * (through_fp8(gate / (1 + np.exp(-gate)) * up) @ second.T)
    return y / shares.sum(1, keepdims=True)


def test_on_the_simulator(moe):
    exact, weights = build(moe, experts=5, width=384, hidden=128)
    layer = moe.MixtureOfExperts(*weights, top=2)
    for count in (1, 19):
        x = tokens(count, 384)
        y = layer(x, device="sim")
        assert error(y, with_the_same_roundings(x, *weights, top=2)).mean() < MODEL_ERROR
        assert error(y, moe.unquantized(x, *exact, top=2)).mean() < FP8_ERROR
    x[3] = np.nan
    spoiled = layer(x, device="sim")
    assert np.isnan(spoiled[3].astype(float)).all()
    assert (np.delete(spoiled, 3, 0) == np.delete(y, 3, 0)).all()


@pytest.mark.gpu
def test_on_a_gpu_with_no_synchronisation(moe):
    torch = pytest.importorskip("torch")

    def on_gpu(array):
        words = torch.from_numpy(np.ascontiguousarray(array).view(f"i{array.itemsize}"))
        return words.view(getattr(torch, array.dtype.name)).cuda()

    _, weights = build(moe, experts=16, width=512, hidden=256)
    layer, x = moe.MixtureOfExperts(*map(on_gpu, weights), top=4), tokens(4096, 512)
    expected, x = with_the_same_roundings(x, *weights, top=4), on_gpu(x)
    layer(x[:2])
    for count in (1, 37, 500, 4096):
        graph, given = torch.cuda.CUDAGraph(), torch.zeros_like(x[:count])
        with torch.cuda.graph(graph):  # A capture fails if anything synchronises.
            y = layer(given)
        given.copy_(x[:count])
        graph.replay()
        errors = error(y.float().cpu().numpy(), expected[:count])
        assert errors.mean() < MODEL_ERROR and errors.max() < FP8_ERROR
        assert torch.equal(y, layer(given))
