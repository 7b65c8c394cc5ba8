"""`ops.gated_delta_rule` against its recurrence, token by token in float64."""

import numpy as np
import pytest

import mlsysc
from mlsysc import ops


def recurrence(q, k, v, g, beta, state):
    q, k = (np.repeat(x.astype(float), v.shape[2] // x.shape[2], 2) for x in (q, k))
    out = np.empty(v.shape)
    for t in range(v.shape[1]):
        state = state * np.exp(g[:, t, :, None, None].astype(float))
        update = beta[:, t, :, None] * (v[:, t] - np.einsum("bhk,bhkv->bhv", k[:, t], state))
        state = state + k[:, t, :, :, None] * update[:, :, None]
        out[:, t] = np.einsum("bhk,bhkv->bhv", q[:, t], state) * q.shape[-1] ** -0.5
    return out, state


def operands(length):
    """The keys are alike, which makes each token undo much of the last. One gate is shut."""
    random = np.random.default_rng(0)
    q, k = random.standard_normal((2, 1, length, 1, 64))
    k = (k + 1) / np.linalg.norm(k + 1, axis=-1, keepdims=True)
    g, beta = -random.exponential(0.02, (1, length, 2)), random.uniform(0, 1, (1, length, 2))
    g[:, 70:71, 1] = -np.inf
    v, state = random.standard_normal((1, length, 2, 72)), random.standard_normal((1, 2, 64, 72))
    return *(x.astype(np.float16) for x in (q, k, v)), *(x.astype(np.float32) for x in (g, beta, state))


@pytest.mark.parametrize("length", [0, 100])
def test_results_and_the_final_state(device, length):
    *arrays, state = operands(length)
    results = ops.gated_delta_rule(*arrays, initial_state=state, return_state=True, device=device)
    for actual, expected in zip(results, recurrence(*arrays, state), strict=True):
        np.testing.assert_allclose(actual.astype(float), expected, atol=6e-3)


def test_mistakes_are_named():
    q, k, v, g, beta, state = operands(4)
    with pytest.raises(
        mlsysc.LaunchError, match=r"beta has shape \(1, 4, 1\), but it should have \(1, 4, 2\)"
    ):
        ops.gated_delta_rule(q, k, v, g, beta[..., :1])
    with pytest.raises(mlsysc.LaunchError, match="initial_state has shape"):
        ops.gated_delta_rule(q, k, v, g, beta, initial_state=state.swapaxes(2, 3))
