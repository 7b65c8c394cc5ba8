"""The back end of torch.compile: its options, its reports, and what happens when something goes wrong."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.gate, self.up, self.down = (torch.nn.Linear(128, 128, bias=n == 0) for n in range(4))

    def forward(self, x):
        q = self.q(x).unflatten(2, (2, 64)).transpose(1, 2)
        seen = F.scaled_dot_product_attention(q, q[:, :1], q[:, 1:], is_causal=True, enable_gqa=True)
        x = x + seen.transpose(1, 2).flatten(2)
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


def test_a_block_matches_eager_pytorch_at_any_length(compiled, place):
    model, reports = Block().to(place, torch.float16), []
    ours = compiled(model, mode="reduce-overhead" if place == "cuda" else None, report=reports.append)
    with torch.no_grad():
        for length in (16, 9, 20) if place == "cpu" else (16, 16, 16, 9, 300, 300, 300):
            x = torch.randn(1, length, 128, dtype=torch.float16, device=place)
            torch.testing.assert_close(ours(x), model(x), rtol=5e-3, atol=5e-3)
    assert len(reports) == 2, "one graph for the first length, and one for all others"
    assert reports[0].launches <= 5, "three products with their epilogues, the attention and a sum"


def test_training(compiled, small, place):
    def loss(x, w, bias):
        return (F.relu(F.linear(x, w, bias)) + x).float().sum()

    leaves = [tensor.requires_grad_() for tensor in (small(2, 8, 16), small(16, 16), small(16))]
    ours = compiled(loss, mode="reduce-overhead" if place == "cuda" else None)
    for _ in range(3 if place == "cuda" else 1):
        gradients = [torch.autograd.grad(function(*leaves), leaves) for function in (ours, loss)]
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_equal_layers_compile_once_and_are_cached(compiled, place, monkeypatch, tmp_path):
    layers = [(torch.nn.LayerNorm(16), torch.nn.Linear(16, 16), torch.nn.ReLU()) for _ in range(3)]
    model, x = torch.nn.Sequential(*sum(layers, ())).to(place), torch.randn(8, 16, device=place)
    with torch.no_grad():
        torch.testing.assert_close(compiled(model, dump=tmp_path)(x), model(x))
        (region,) = tmp_path.iterdir()
        assert "linalg.generic" in region.read_text()
        torch.compiler.reset()
        monkeypatch.setattr("mlsysc.compiler.lowering.lowering", None)
        torch.testing.assert_close(compiled(model)(x), model(x))


def test_an_op_that_we_lack_runs_in_pytorch_and_is_reported(compiled, evaluated):
    def function(x):
        return torch.lgamma(torch.lgamma(x + 3) * 2 + 1).T + 1

    x, reports = torch.rand(4, 3), []
    torch.testing.assert_close(compiled(function, rest="eager", report=reports.append)(x), function(x))
    ((left,),) = [report.left for report in reports]
    assert (left.op, left.reason, left.count) == ("aten.lgamma.default", "it is not in our table", 2)
    assert left.place == f"{__file__}:{function.__code__.co_firstlineno + 1}"
    with pytest.raises(Exception, match=r"aten.lgamma.default \(2 times\): it is not in our table"):
        compiled(function)(x)


def test_a_failure_in_a_pass_leaves_a_file_and_the_model_runs(compiled, monkeypatch, cli):
    def broken(self, module):
        raise KeyError("broken")

    monkeypatch.setattr("mlsysc.passes.linalg.tile.TileLinalg.run", broken)
    x, reports = torch.rand(5), []
    with pytest.warns(RuntimeWarning, match="the pass tile-linalg raised KeyError"):
        result = compiled(lambda x: x.max(0)[0] + x * 7, rest="inductor", report=reports.append)(x)
    torch.testing.assert_close(result, x.max() + x * 7)
    _, *command = reports[0].left[0].reason.partition("to reproduce: ")[2].split()
    assert "raised KeyError" in cli(*command).err
    with pytest.raises(Exception, match="to reproduce: mlsysc "):
        compiled(lambda x: x * 7)(x)


def test_plugins_and_schedules_reach_the_passes(compiled, small, place, tmp_path):
    (tmp_path / "note.py").write_text(
        "import dataclasses, pathlib, mlsysc\n"
        "@mlsysc.register_pass('note')\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Note:\n"
        "    'Write the IR.'\n"
        "    def run(self, module):\n"
        "        pathlib.Path(__file__).with_suffix('.mlir').write_text(str(module))\n"
    )
    x, options = small(16, 16), {"load": tmp_path / "note.py", "insert_after": "tile-linalg:note"}
    assert (compiled(lambda x: x @ x, schedule={"tile": (64, 32, 16)}, **options)(x) == x @ x).all()
    assert "tensor<64x32xf32>" in (tmp_path / "note.mlir").read_text()
    with pytest.raises(Exception, match="stages"):
        compiled(lambda x: x @ x, rest="eager", schedule="stags=2")(x)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"rest": "never"}, "the option rest is 'inductor' or 'eager' or 'error', not 'never'"),
        ({"schedul": ""}, "neither mlsysc nor Inductor has an option 'schedul'.*\\n.*schedule"),
        ({"report": "yes"}, "True or a function"),
        ({"dump": 3}, "is a folder"),
    ],
)
def test_wrong_options_are_refused(options, message):
    import mlsysc.torch

    with pytest.raises(mlsysc.CompileError, match=message):
        mlsysc.torch.backend(None, [], options=options)


def test_tensors_on_the_cpu_are_left_to_pytorch(compiled, evaluated, capsys):
    x = torch.ones(16, 16, dtype=torch.float16)
    options = {"device": "auto", "report": True, "max_autotune": False}
    assert (compiled(lambda x: x @ x, rest="eager", **options)(x) == 16).all()
    assert not evaluated
    assert 'pass the option device="sim"' in capsys.readouterr().out
    with pytest.raises(Exception, match="it is on the device cpu"):
        compiled(lambda x: x @ x, **options)(x)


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


def test_a_convolution_of_few_channels_reaches_ops(compiled, small, place, tmp_path):
    x, weight = (
        each.to(memory_format=torch.channels_last) for each in (small(2, 3, 9, 9), small(8, 3, 3, 3))
    )
    result = compiled(lambda x, weight: F.conv2d(x, weight, None, 2, 1), dump=tmp_path)(x, weight)
    torch.testing.assert_close(result, F.conv2d(x, weight, None, 2, 1), rtol=0, atol=0, check_stride=True)
    assert not list(tmp_path.iterdir())
