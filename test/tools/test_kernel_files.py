"""The commands on `file.py:kernel`."""

import json
import re

import pytest

import mlsysc

KERNELS = """
from mlsysc import lang


def negate(x):
    return -x


@lang.kernel
def copy(x: lang.array(lang.f32, None), *, width=32, kind=lang.f32, finish=abs, tag="a"):
    y = lang.empty(x.shape, kind)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        y.store(i * width, finish(x.load(i * width, width)))
    return y


wide = copy.specialize(width=256)

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""
RUNNING_SUM = """
from mlsysc import lang


@lang.kernel
def running_sum(x: lang.array(lang.f16, 64, 256), order: lang.array(lang.i32, 64)):
    for _ in lang.grid(1):
        total = lang.zeros((16, 256))
        for row in range(64):
            total += x.load((order[row], 0), (16, 256))
            x.store((row, 0), total)
"""


@pytest.fixture(autouse=True)
def file(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def test_constants_come_from_the_flags(cli, opt, file):
    text = cli("kernels.py:copy", "--emit=tile", "--set", "width=64,kind=bf16", "--set=finish=negate").out
    assert "tensor<64xbf16>" in text and "negf" in text
    assert "tensor<256xf32>" in cli("kernels.py", "--function=wide", "--emit=tile").out
    assert "tensor<256xf32>" in opt("kernels.py:wide").out
    file.write_text(KERNELS.replace("wide = ", "").replace("32,", "48,").replace("f48", "f32"))
    assert "tensor<48xf32>" in cli("kernels.py", "--emit=tile").out


@pytest.mark.ptxas
def test_every_command_takes_a_kernel(cli, tmp_path, file):
    request = "kernels.py:copy", "--set=width=64", "--target=sm_80"
    assert json.loads(cli("run", *request, "--size=70", "--check", "--json").out)["ok"]
    for command in ([], ["explain"], ["export"], ["profile", "--size=70", "--device=sim"]):
        done = cli(*command, *request)
        assert done.status == 0, done.err
    assert {f"kernels.{end}" for end in ("cubin", "html", "c", "trace.json")} < {
        x.name for x in tmp_path.iterdir()
    }
    assert mlsysc.compile(f"{file}:wide", target="sm_80").name == "copy"


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["kernels.py"], 1, "the kernels are copy, wide"),
        (["kernels.py:cpy"], 1, "did you mean copy?"),
        (["missing.py:copy"], 1, "missing.py: error: cannot load this kernel file"),
        (["kernels.py:copy", "--set=widht=8"], 1, "did you mean width?"),
        (["kernels.py:copy", "--set=width=wide8"], 1, "the constant width cannot be 'wide8'"),
        (["kernels.py:copy", "--set=width"], 2, "--set takes NAME=VALUE"),
        (["x.mlir", "--set=width=8"], 2, "--set is for the constants of a Python kernel"),
        (["kernels.py:copy", "--emit=tile", "-o", "kernels.py"], 1, "would overwrite an input"),
        (["tune", "kernels.py:copy", "--vary=widht=8,16"], 1, "neither a constant nor a schedule key"),
        (["tune", "kernels.py:wide", "--vary=width=8,16"], 1, "width is fixed already"),
    ],
)
def test_mistakes(cli, argv, status, message):
    done = cli(*argv)
    assert (done.status, message in done.err) == (status, True), done.err


def test_a_file_that_fails_is_reported_with_its_line(cli, file):
    file.write_text("x = 1\nx.y\n")
    assert "kernels.py:2: x.y" in cli("kernels.py").err


def test_remarks_point_into_the_file(cli, file):
    file.write_text(RUNNING_SUM)
    done = cli("kernels.py", "--target=sm_80", "--remarks", "--emit=plan", "-o", "plan.mlir")
    assert re.search(r"kernels.py:10:\d+: remark: this load is not pipelined", done.err), done.err
    assert ".entry" in cli("plan.mlir", "--emit=ptx").out
