"""`mlsysc bench` and the scripts in bench/. The timing itself is checked in on_mock_driver/check_bench.py."""

import importlib
import json
import random
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest

from mlsysc.compiler import reference
from mlsysc.runtime import gpus, timing
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.runtime.workload import torch_mismatch
from mlsysc.tools import bench, flags
from mlsysc.tools.chart import Bar, bar_chart


@pytest.fixture
def script(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples.parent / "bench")
    return importlib.import_module


def sweep(*argv):
    parser = flags.Parser()
    bench.add_arguments(parser)
    return bench.plan_sweep(parser.parse_args(["x.mlir", *argv]))


def test_nobody_keeps_a_place_or_a_neighbour():
    rounds = [timing.round_order(5, number) for number in range(24)]
    assert all(sorted(order) == [0, 1, 2, 3, 4] for order in rounds)
    assert {sum(order.index(who) for order in rounds) for who in range(5)} == {2 * len(rounds)}
    assert len({pair for order in rounds for pair in pairwise(order)}) == 20


def test_a_sweep_takes_every_combination():
    planned = sweep("--schedule=copy=tma", "--sweep=stages=2,3", "--sweep=rung=8,9", "--sweep=size=64,8x9x7")
    assert planned.sizes == [64, [8, 9, 7]]
    assert len(planned.settings) == 4
    options = planned.settings["stages=3,rung=8"]
    assert (options.schedule, options.rung) == ("copy=tma,stages=3", 8)


def test_a_sweep_switches_a_plugin_off_and_on():
    off, on = sweep("--load=mine.py", "--insert-after=pipeline:mine", "--sweep").settings.values()
    assert (off.edits, off.load, len(on.edits)) == ((), ("mine.py",), 1)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--sweep", "nothing to vary"),
        ("--sweep=stages", "one key and its values"),
        ("--sweep=stages=2,copy=tma", "one key and its values"),
        ("--sweep=stages=2,3", "compiled already"),
        ("--sweep=size=big", "expected sizes"),
        ("--plot=nowhere/x.svg", "folder that exists"),
        ("--seconds=0", "positive number"),
    ],
)
def test_wrong_usage(cli, saved, flag, message):
    done = cli("bench", saved, flag)
    assert done.status == 2
    assert message in done.err


def test_without_a_gpu(cli, saved):
    if gpus():
        pytest.skip("needs a machine without a GPU")
    done = cli("bench", saved)
    assert done.status == 1
    assert "timing needs a GPU" in done.err


def test_a_chart_keeps_names_as_text_and_bars_in_proportion():
    chart = ElementTree.fromstring(bar_chart("<script>\0", "a & b", [Bar("</text>", 1, ""), Bar("b", 4, "")]))
    assert {"<script>?", "a & b", "</text>"} <= {node.text for node in chart}
    short, long = (float(node.get("width")) for node in chart if node.get("y") and node.get("width"))
    assert long == 4 * short


def test_one_wrong_or_unwritten_element_is_a_mismatch():
    torch = pytest.importorskip("torch")
    expected = torch.randn(64, 64, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch_mismatch(expected.bfloat16(), expected) == ""
    for damage in (0.1, float("nan")):
        result = expected.bfloat16()
        result[3, 5] += damage
        assert "1 of 4096 elements are wrong" in torch_mismatch(result, expected)


@pytest.mark.parametrize("layout", ["nk", "kn"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_suite_s_source_is_the_product_that_it_claims(script, draw, layout, dynamic):
    case = script("gemm").Gemm("test", (2, 3, 4), layout, "f16", dynamic)
    a, b = (draw(*shape).astype(DTYPES["f16"].numpy) for shape in case.argument_shapes())
    (result,) = reference.evaluate(case.source(), [a, b]).results
    np.testing.assert_array_equal(result.values, a @ (b.T if layout == "nk" else b))


def test_a_group_with_a_failure_gets_no_mean(script):
    rows = [{"group": "g", "name": name, "ratio": x} for name, x in [("a", 0.5), ("a", 2), ("b", 1)]]
    summary = script("gemm").summarize([*rows, {"group": "g", "name": "b", "error": "wrong"}])
    assert summary == [{"group": "g", "name": "a", "geometric_mean": pytest.approx(1), "least": 0.5}]


def test_the_ladder_is_drawn_from_its_json(script):
    row = {"name": "4. TMA", "microseconds": 400, "tflops": 343.6, "ratio": 0.5, "peer_microseconds": 200}
    result = {"gpu": "a card", "rows": [row, {"name": "5. pipeline", "error": "no"}]}
    assert "| cuBLAS | 200.0 | 687 | 1.000 |" in script("ladder").table(result)
    texts = {node.text for node in ElementTree.fromstring(script("ladder").chart(result))}
    assert {"4. TMA", "344", "failed", "687"} <= texts


@pytest.mark.gpu
@pytest.mark.ptxas
def test_a_matmul_is_timed_beside_cublas(cli, examples):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    arguments = ("--size=512x768x256", "--sweep=stages=2,3,99", "--seconds=0.2", "--json")
    two, three, too_many, peer = json.loads(cli("bench", examples / "c" / "matmul.mlir", *arguments).out)[
        "rows"
    ]
    assert (two["check"], three["check"], peer["name"]) == ("passed", "passed", "cuBLAS")
    assert two["ratio"] == pytest.approx(peer["microseconds"] / two["microseconds"])
    assert too_many["error"]


def test_the_fit_reports_how_good_the_models_choices_are(script, tmp_path):
    fit_model, sample_schedules = script("fit_model"), script("sample_schedules")
    shape, path = (436, 3072, 8192), tmp_path / "timings.csv"
    first, *others = map(str, sample_schedules.candidates(shape, 6, random.Random(0)))
    times = {"peer": 30.0, first: 40.0, **dict.fromkeys(others, 20.0)}
    script("gemm_timings").append(path, "NVIDIA H100 80GB HBM3", shape, times)
    report = fit_model.report(fit_model.Timings.read([path]), fit_model.RATES)
    assert "0.500 of the best timed" in report and "0.750 of cuBLAS" in report
