import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


def rewritten(function, *tensors):
    """The calls that are left after the back end's rewriting. The graph does not run."""
    import mlsysc.torch

    calls = []

    def backend(module, inputs):
        mlsysc.torch.backend(module, inputs, options={"rest": "eager", "device": "sim"})
        targets = (node.target for node in module.graph.nodes if node.op.startswith("call"))
        calls.extend(str(t) if "mlsysc" in str(t) else getattr(t, "__name__", t) for t in targets)
        return lambda *inputs: [None] * len(list(module.graph.nodes)[-1].args[0])

    torch.compiler.reset()
    torch.compile(function, backend=backend, fullgraph=True)(*tensors)
    return [name.removesuffix(".default") for name in calls if name != "transpose"]


def overwrites_its_input(x, w, u, r):
    y = x @ w
    x.zero_()
    return y + r


def uses_the_product_twice(x, w, u, r):
    y = x @ w
    return y.relu() - y


def under_autocast(x, w, u, r):
    with torch.autocast("cpu", torch.bfloat16):
        return x @ w


OURS = "mlsysc.matmul"


@pytest.mark.parametrize(
    "function, calls",
    [
        (lambda x, w, u, r: r + F.gelu(F.linear(x, w, u[0])), ["getitem", OURS]),
        (lambda x, w, u, r: F.silu(F.linear(x, w)) * F.linear(x, u), [OURS]),
        (lambda x, w, u, r: (x @ u).mul(torch.relu(x @ w)) + r, [OURS]),
        (lambda x, w, u, r: x @ w + x @ u, [OURS, OURS]),
        (lambda x, w, u, r: F.silu(x @ w) * (r @ u), [OURS, OURS, "mul"]),
        (lambda x, w, u, r: F.silu(x @ w) * F.silu(x @ u), [OURS, OURS, "mul"]),
        (lambda x, w, u, r: torch.add(x @ w, r, alpha=2), [OURS, "add"]),
        (lambda x, w, u, r: x @ w + r[:1], [OURS, "getitem", "add"]),
        (lambda x, w, u, r: x @ w + 1, [OURS, "add"]),
        (lambda x, w, u, r: x.float() @ w.float(), ["float", "float", "matmul"]),
        (lambda x, w, u, r: x @ w[:, :5], ["getitem", "matmul"]),
        (overwrites_its_input, [OURS, "zero_", "add"]),
        (uses_the_product_twice, [OURS, "relu", "sub"]),
        (under_autocast, ["_enter_autocast", "matmul", "_exit_autocast"]),
    ],
)
def test_what_is_fused_and_what_is_left(function, calls):
    assert rewritten(function, *(torch.ones(16, 16, dtype=torch.float16) for _ in range(4))) == calls


def test_only_plain_attention_is_taken():
    q = torch.ones(1, 2, 16, 64, dtype=torch.float16)
    assert rewritten(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True), q) == [
        "mlsysc.attention"
    ]
    for settings in ({"attn_mask": q[..., :16].bool()}, {"dropout_p": 0.5}):
        calls = rewritten(lambda q, settings=settings: F.scaled_dot_product_attention(q, q, q, **settings), q)
        assert calls == ["scaled_dot_product_attention"]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.gate, self.up, self.down = (torch.nn.Linear(128, 128, bias=n == 0) for n in range(4))

    def forward(self, x):
        q = self.q(x).unflatten(2, (2, 64)).transpose(1, 2)
        seen = F.scaled_dot_product_attention(q, q[:, :1], q[:, 1:], is_causal=True, enable_gqa=True)
        x = x + seen.transpose(1, 2).flatten(2)
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


def compiled(model, place, **settings):
    import mlsysc.torch  # noqa: F401

    if place == "cpu":
        settings["options"] = {"rest": "eager", "device": "sim"}
    return torch.compile(model, backend="mlsysc", fullgraph=True, **settings)


def test_a_block_matches_eager_pytorch(place):
    model = Block().to(place, torch.float16)
    ours = compiled(model, place, **({"mode": "reduce-overhead"} if place == "cuda" else {}))
    with torch.no_grad():
        for length in (16, 9) if place == "cpu" else (16, 16, 16, 9, 300, 300, 300):
            x = torch.randn(1, length, 128, dtype=torch.float16, device=place)
            torch.testing.assert_close(ours(x), model(x), rtol=5e-3, atol=5e-3)


def test_training(small, place):
    def loss(x, w, bias):
        return (F.relu(F.linear(x, w, bias)) + x).float().sum()

    leaves = [tensor.requires_grad_() for tensor in (small(2, 8, 16), small(16, 16), small(16))]
    ours, theirs = (
        torch.autograd.grad(function(*leaves), leaves) for function in (compiled(loss, place), loss)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_tensors_on_the_cpu_are_left_to_pytorch(monkeypatch):
    import mlsysc.torch

    monkeypatch.setattr("mlsysc.ops.gemm.calls.call", None)
    x = torch.ones(16, 16, dtype=torch.float16)
    square = torch.compile(lambda x: x @ x, backend=mlsysc.torch.backend, options={"rest": "eager"})
    assert (square(x) == 16).all()


def test_torchrun_processes_share_one_cache(tmp_path):
    (tmp_path / "rank.py").write_text(
        "import numpy, mlsysc\n"
        "a = numpy.ones((1, 16, 16), 'float16')\n"
        "assert (mlsysc.ops.matmul(a, a[0], residual=a, device='sim') == 17).all()\n"
    )
    cache = tmp_path / "cache"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*launcher, *local, "rank.py"],
        cwd=tmp_path,
        env=os.environ | {"MLSYSC_CACHE_DIR": str(cache)},
        check=True,
        timeout=120,
    )
    assert [path.suffix for path in cache.iterdir()] == [".program"]
