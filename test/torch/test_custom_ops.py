import subprocess
import sys

import pytest

import mlsysc
from mlsysc import ops

torch = pytest.importorskip("torch")


def gradients(function, *tensors):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    weights = torch.arange(result.numel(), device=result.device).reshape(result.shape) % 3 - 1
    return [result, *torch.autograd.grad(result, leaves, weights.to(result.dtype))]


def assert_same_gradients(ours, theirs, *tensors):
    expected = gradients(theirs, *(tensor.float() for tensor in tensors))
    for actual, wanted in zip(gradients(ours, *tensors), expected, strict=True):
        torch.testing.assert_close(actual, wanted.to(actual.dtype), rtol=0, atol=0)


def test_gradients_of_a_linear_layer(small):
    assert_same_gradients(
        lambda x, w, bias, r: ops.matmul(x, w.T, bias=bias, residual=r),
        lambda x, w, bias, r: x @ w.T + bias + r,
        *(small(2, 8, 32), small(16, 32), small(16), small(2, 8, 16)),
    )


def test_gradients_of_a_broadcast_batch(small):
    assert_same_gradients(ops.matmul, torch.matmul, small(1, 16, 16), small(3, 16, 16))


def test_gradients_through_a_gate(small):
    assert_same_gradients(
        lambda x, up, gate: ops.matmul(x, up, gate=gate, activation="relu"),
        lambda x, up, gate: (x @ gate).relu() * (x @ up),
        *(small(16, 16), small(16, 16), small(16, 16)),
    )


def test_gradients_need_no_new_program_for_a_new_batch_size(small, monkeypatch):
    w = small(16, 16)
    assert_same_gradients(ops.matmul, torch.matmul, small(16, 16), w)
    monkeypatch.setattr("mlsysc.compiler.background.Pending", None)
    assert_same_gradients(ops.matmul, torch.matmul, small(5, 16), w)


def test_a_scaled_product_says_that_it_has_no_gradient(small):
    result = ops.scaled_matmul(small(16, 16).requires_grad_(), small(16, 16), 1.0, 2.0)
    with pytest.raises(mlsysc.LaunchError, match="no gradient"):
        result.sum().backward()


def test_ops_compile_into_one_graph_for_all_batch_sizes(small, place):
    def layer(x, w, experts, ends):
        y = ops.scaled_matmul(x, w, 0.5, 2.0) + mlsysc.ops.matmul(x, w, schedule={"stages": 2})
        return ops.grouped_matmul(y / 2, experts, ends, dtype=torch.float32)

    def backend(module, inputs):
        graphs.append(module)
        return torch._dynamo.lookup_backend("aot_eager" if place == "cpu" else "inductor")(module, inputs)

    graphs, w, experts = [], small(16, 16), small(2, 16, 24)
    ends = torch.tensor([0, 100], dtype=torch.int32, device=place)
    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    for rows in (16, 7):
        x = small(rows, 16)
        torch._dynamo.mark_dynamic(x, 0)
        assert torch.equal(compiled(x, w, experts, ends), x.float() @ w.float() @ experts[1].float())
    assert len(graphs) == 1


def test_attention_compiles(small, place):
    def both(q, cache, table, lengths):
        return ops.attention(q, q, q, causal=True), ops.paged_attention(
            q[:, :, 0], cache, cache, table, lengths
        )

    indices = (torch.tensor(values, dtype=torch.int32, device=place) for values in ([[1, 0]], [20]))
    arguments = small(1, 1, 16, 64), small(2, 16, 1, 64), *indices
    actual = torch.compile(both, backend="aot_eager", fullgraph=True)(*arguments)
    torch.testing.assert_close(actual, both(*arguments), rtol=0, atol=0)


def test_registrations_are_consistent(small):
    import mlsysc.torch  # noqa: F401

    arguments = small(16, 16).requires_grad_(), small(16, 16), *[None] * 6, torch.float16, False, False
    assert set(torch.library.opcheck(torch.ops.mlsysc.matmul, arguments).values()) == {"SUCCESS"}


def test_without_pytorch():
    script = "import sys, mlsysc.ops; assert sys.modules.setdefault('torch') is None; import mlsysc.torch"
    assert (
        "mlsysc[torch]"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
