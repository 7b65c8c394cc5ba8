"""`scaled_dot_product_attention` under the back end."""

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def leaves(place, *shapes, dtype=torch.float16):
    return [torch.randn(shape, device=place, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(function, tensors):
    result = function(*tensors)
    return result, torch.autograd.grad(result, tensors, torch.ones_like(result).tril())


def test_a_learned_bias_and_repeated_heads_reach_our_kernels(compiled, place, monkeypatch):
    from mlsysc.ops import attending

    def attend(q, k, v, bias):
        k, v = (x[:, :, None].expand(1, 2, 2, 9, 32).flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, bias, scale=0.3)

    heads, original = [], attending.attention
    monkeypatch.setattr(
        attending, "attention", lambda q, k, *a, **kw: heads.append(k.shape[1]) or original(q, k, *a, **kw)
    )
    tensors = leaves(place, (1, 7, 4, 32), (1, 2, 9, 32), (1, 2, 9, 32), (1, 4, 1, 9))
    function = compiled(attend)
    ours, theirs = (with_gradients(each, tensors) for each in (function, attend))
    torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-2)
    assert ours[0].stride()[1:] == theirs[0].stride()[1:]
    assert set(heads) == {2}

    heads.clear()
    tensors = leaves(place, *(x.shape for x in tensors))
    torch.testing.assert_close(function(*tensors), attend(*tensors), rtol=1e-2, atol=1e-2)
    assert not heads, "a second call goes straight to the program"


def test_what_our_kernels_lack_is_pytorchs_or_linalg(compiled, evaluated):
    layer, reports = torch.nn.MultiheadAttention(16, 2, batch_first=True), []

    def attend(x):
        return layer(x, x, x, need_weights=False)[0]

    tensors = leaves("cpu", (2, 5, 16), dtype=torch.float32)
    for rest in ("eager", "error"):
        ours = with_gradients(compiled(attend, rest=rest, report=reports.append), tensors)
        torch.testing.assert_close(ours, with_gradients(attend, tensors))
    assert [len(report.left) for report in reports] == [1, 1, 0, 0]
    assert "float16 and bfloat16" in reports[0].left[0].reason


def test_pytorch_can_call_our_attention_in_a_branch(compiled, evaluated, monkeypatch):
    def attend(q):
        return F.scaled_dot_product_attention(q, q, q).contiguous()

    monkeypatch.setattr(
        "mlsysc.ops.attending.attention", lambda q, *_, out, **__: (out.copy_(attend(q)), q[..., 0].float())
    )
    q = torch.rand(1, 1, 8, 16).half()
    branching = compiled(lambda q, is_on: torch.cond(is_on, attend, torch.neg, (q,)), rest="eager")
    torch.testing.assert_close(branching(q, torch.tensor(True)), attend(q))


def test_gradients_follow_the_switch_for_deterministic_algorithms(
    compiled, evaluated, deterministic, monkeypatch
):
    asked = []
    monkeypatch.setattr("mlsysc.ops.attending.attention", lambda q, *_, out, **__: (out, q[..., 0].float()))
    monkeypatch.setattr(
        "mlsysc.ops.attending.attention_backward",
        lambda *_, gradients, deterministic, **__: asked.append(deterministic) or gradients,
    )
    attend, tensors = (
        compiled(lambda *x: F.scaled_dot_product_attention(*x)),
        leaves("cpu", *[(1, 1, 8, 16)] * 3),
    )
    with_gradients(attend, tensors)
    with deterministic():
        with_gradients(attend, tensors)
    assert asked == [False, True]
