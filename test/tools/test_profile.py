"""`mlsysc profile`, and the pass that it adds."""

import itertools
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mlsysc
from mlsysc.compiler import ptxas
from mlsysc.compiler.check import random_arguments

PROFILED = ["derive-waits:profile"]
DEVICES = ["sim", pytest.param("gpu", marks=pytest.mark.gpu)]
SMALL = ["--target=sm_90a", "--schedule=tile=128x64x64,ctas=2,split_k=1", "--size=256x128x192"]


@pytest.mark.parametrize("device", DEVICES)
def test_the_trace_has_each_roles_work_and_waits(device, cli, examples):
    finished = cli("profile", examples / "matmul.mlir", *SMALL, f"--device={device}")
    assert (finished.status, finished.err) == (0, "")
    assert re.search(r"producer .*\d+% wait for a free slot of operands", finished.out)
    assert ("no timing" in finished.out) == (device == "sim")
    events = json.loads(Path("matmul.trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert list(names.values()) == ["producer", "consumer 0", "consumer 1"] * 2
    for thread, name in names.items():
        spans = [event for event in events if event["ph"] == "X" and event["tid"] == thread]
        counts = Counter(span["name"] for span in spans)
        wait = "wait for a free slot of operands" if name == "producer" else "wait for operands"
        assert (counts["work item"], counts[wait]) == (2, 6)
        assert all("matmul.mlir:12:" in span["args"]["source"] for span in spans if span["name"] == wait)
        ends = [(round(1000 * span["ts"]), round(1000 * (span["ts"] + span["dur"]))) for span in spans]
        assert not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(ends, 2)), "spans must nest"


def test_a_full_track_says_how_many_spans_there_were(cli, examples):
    arguments = ["profile", examples / "matmul.mlir", *SMALL, "--device=sim", "--json", "--ctas=1"]
    wanted = re.search(r"--spans=\d+", cli(*arguments, "--spans=3").err)[0]
    report = json.loads(cli(*arguments, wanted).out)
    assert report["dropped"] == 0
    assert sum(report["shares"]["matmul_kernel"]["producer"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("barriers_pipe.mlir", {}),
        ("dot_reduce_dot.mlir", {"target": "sm_80"}),
        ("matmul.mlir", {"schedule": "tile=64x64x64,split_k=2"}),
        ("matmul.mlir", {"schedule": "tile=64x64x64,ping_pong=1,consumers=2"}),
    ],
)
def test_the_results_stay_the_same(file, options, examples):
    options = {"target": "sm_90a", **options}
    plain, profiled = (mlsysc.compile(examples / file, insert_after=p, **options) for p in ([], PROFILED))
    arguments = random_arguments(plain, None if "pipe" in file else 136)
    result, rows = profiled(*arguments, device="sim")
    np.testing.assert_array_equal(result, plain(*arguments, device="sim"))
    assert (rows[:, 0, 0, 0, 0] > 0).all()


def disassembled(program, folder, *flags):
    beside = Path(ptxas.find().path).parent
    disassembler = (
        shutil.which("nvdisasm", path=beside) or shutil.which("nvdisasm") or pytest.skip("needs nvdisasm")
    )
    (folder / "kernel.cubin").write_bytes(program.cubin)
    return subprocess.check_output([disassembler, "-c", *flags, folder / "kernel.cubin"], text=True)


@pytest.mark.ptxas
@pytest.mark.parametrize("rung", [None, 5])
def test_the_sass_keeps_its_order_of_mmas_and_waits(rung, examples, tmp_path):
    source = (examples / "matmul.mlir").read_text().replace("?x?", "4096x4096").replace("[%m, %n]", "")
    orders = []
    for passes in ([], PROFILED):
        program = mlsysc.compile(source, target="sm_90a", rung=rung, insert_after=passes)
        assert not ptxas.concerns(program.manifest["ptxas"])
        pattern = r"HGMMA\S*|WARPGROUP\.[^;]*|SYNCS\.(?:PHASECHK|ARRIVE)\S*|UTMA(?:LDG|STG)\S*"
        orders.append(re.findall(pattern, disassembled(program, tmp_path)))
    assert any(name.startswith("HGMMA") for name in orders[0])
    assert orders[1] == orders[0]


@pytest.mark.ptxas
def test_line_information_ties_each_mma_to_its_dot(examples, tmp_path):
    path = examples / "dual_gemm.mlir"
    sass = disassembled(mlsysc.compile(path, target="sm_90a", line_info=True), tmp_path, "--print-line-info")
    blocks = re.findall(r'dual_gemm\.mlir", line (\d+)([^#]*)', sass)
    dots = {number for number, line in enumerate(path.read_text().splitlines(), 1) if "tile.dot" in line}
    assert {int(number) for number, code in blocks if "HGMMA" in code} >= dots


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["barriers_nvgpu.mlir"], 1, "no pipe.kernel to profile"),
        (["kernel.cubin"], 1, "a cubin cannot be profiled"),
        (["barriers_pipe.mlir", "--spans=0"], 2, "positive whole number"),
        (["barriers_pipe.mlir", "--spans=99999999"], 1, "less than 2 GiB"),
        (["dot_reduce_dot.mlir", "--size=0"], 1, "nothing to trace"),
    ],
)
def test_what_cannot_be_profiled(arguments, status, message, cli, examples):
    finished = cli("profile", examples / arguments[0], *arguments[1:], "--device=sim")
    assert (finished.status, message in finished.err) == (status, True), finished.err
    assert not list(Path().glob("*.json"))
