"""The timing method and `mlsysc bench`. On the mock, a launch takes a microsecond for each CTA."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from mlsysc import LaunchError
from mlsysc.runtime import timing
from mlsysc.runtime.workload import Workload

SCALE_ADD = """
func.func @scale_add(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>, %alpha: f32)
    -> (tensor<?x?xf32>, tensor<1xi32>) {
  %sum = linalg.map ins(%x, %y : tensor<?x?xf32>, tensor<?x?xf32>) outs(%y : tensor<?x?xf32>)
    (%a: f32, %b: f32, %unused: f32) {
      %scaled = arith.mulf %alpha, %a : f32
      %c = arith.OPERATION %scaled, %b : f32
      linalg.yield %c : f32
    }
  %count = arith.constant dense<320> : tensor<1xi32>
  return %sum, %count : tensor<?x?xf32>, tensor<1xi32>
}"""


def with_ctas(count):
    return lambda manifest: manifest["variants"][0]["launches"][0].update(grid=[count, 1, 1])


def test_times_include_every_launch(mock, edited, draw):
    programs = {f"{count} CTAs": edited(with_ctas(count)) for count in (9, 19, 4999)}
    workload, seen = Workload(programs["9 CTAs"], [draw(4, 4), draw(4, 4), 1.0]), []
    contenders = {name: workload.contender(program) for name, program in programs.items()}
    comparison = timing.compare(contenders, peer="19 CTAs", progress=seen.append)
    assert comparison.seconds == pytest.approx({"9 CTAs": 10e-6, "19 CTAs": 20e-6, "4999 CTAs": 5e-3})
    assert (comparison.ratio("9 CTAs"), comparison.noise) == pytest.approx((2, 0))
    assert seen == sorted(seen)
    assert seen[-1] == 1
    assert len(seen) > 4 * timing.LEAST_ROUNDS


def test_inputs_exceed_l2_and_outputs_start_as_nan(mock, program, edited):
    x = np.ones((1024, 1024), np.float32)
    workload = Workload(program, [x, x, 1.0])
    addresses = {array.view.address for args, _ in workload.sets for array in args[:2]}
    assert len(addresses) * x.nbytes >= 2 * (50 << 20)
    assert (workload.to_numpy(workload.run(program)[0]) == 2).all()
    idle = edited(lambda manifest: manifest["variants"][0]["launches"].clear())
    assert np.isnan(workload.to_numpy(workload.run(idle)[0])).all()


def test_timing_a_kernel_that_hangs_ends(mock, program, draw):
    contender = Workload(program, [draw(4, 4), draw(4, 4), 1.0]).contender(program)
    mock.busy = 1
    with pytest.raises(LaunchError, match="did not finish"):
        timing.compare({"stuck": contender}, timeout=0.01)


def test_a_sweep_of_sizes(mock, cli, saved, tmp_path):
    done = cli("bench", saved, "--sweep", "size=40x8,99x8", "--json")
    assert "were not checked" in done.err
    report = json.loads(done.out)
    assert [row["microseconds"] for row in report["rows"]] == pytest.approx([41, 100])
    texts = [node.text for node in ElementTree.parse(tmp_path / report["plot"]).iter() if node.text]
    assert any(text.startswith("41.0 us") for text in texts)


def test_a_wrong_result_is_not_timed(mock, cli, edited, tmp_path):
    for operation in ("addf", "subf"):
        source = SCALE_ADD.replace("OPERATION", operation)
        edited(lambda manifest: manifest.update(source=source)).save(tmp_path / f"{operation}.cubin")  # noqa: B023
    right, wrong = (cli("bench", f"{name}.cubin", "--size=40x8") for name in ("addf", "subf"))
    assert (right.status, right.err) == (0, "")
    assert "41.0 us" in right.out
    assert wrong.status == 1
    assert "check failed" in wrong.err
    assert " us" not in wrong.out
