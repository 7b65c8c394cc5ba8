"""`ops.linear_cross_entropy` against float64."""

import numpy as np
import pytest

import mlsysc
from mlsysc import ops

random = np.random.default_rng(0)


def test_the_loss_and_its_gradients(device, monkeypatch):
    """The tokens are taken in two parts, and so is the vocabulary."""
    monkeypatch.setattr("mlsysc.ops.cross_entropy.WORKSPACE_BYTES", 0)
    x, weight = (
        random.standard_normal((2, 35, 40)).astype(np.float16),
        random.standard_normal((300, 40)).astype(np.float16) / 3,
    )
    labels = random.integers(0, 300, (2, 35))
    labels[:, ::7] = -100
    settings = {"return_gradients": True, "schedule": "tile=64x64x64", "device": device}
    loss, dx, d_weight = ops.linear_cross_entropy(x, weight, labels, **settings)
    counts, logits = labels != -100, x.astype(float) @ weight.astype(float).T
    p, is_label = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), labels[..., None] == np.arange(300)
    np.testing.assert_allclose(loss, -np.log(p[is_label]).mean(), rtol=1e-5)
    d_logits = (p - is_label) * counts[..., None] / counts.sum()
    for actual, expected in ((dx, d_logits @ weight), (d_weight, np.einsum("btv,bth->vh", d_logits, x))):
        np.testing.assert_allclose(actual.astype(float), expected, atol=2e-3 * abs(expected).max())

    labels[0, 1] = 300
    losses = ops.linear_cross_entropy(x, weight, labels, reduction="none", **settings)[0]
    assert np.argwhere(np.isnan(losses)).tolist() == [[0, 1]] and not losses[~counts].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": np.ones((5, 4), np.float16)}, r"\[..., hidden\] and \[vocabulary, hidden\]"),
        ({"labels": np.zeros(2, np.int64)}, "labels has shape"),
        ({"labels": np.zeros(3, np.float32)}, "labels has elements of type f32"),
        ({"reduction": "max"}, "reduction is 'max'"),
    ],
)
def test_mistakes_are_named(change, message):
    given = {
        "x": np.ones((3, 8), np.float16),
        "weight": np.ones((5, 8), np.float16),
        "labels": np.zeros(3, int),
    }
    with pytest.raises(mlsysc.LaunchError, match=message):
        ops.linear_cross_entropy(**given | change)
