"""Programs that `mlsysc fuzz` found to fail, as it shrank them. To keep another, put its file in found/."""

from pathlib import Path

import pytest

from mlsysc.runtime import gpus
from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.trial import judge

FOUND = sorted(Path(__file__).parent.glob("found/*.py"))


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_it_is_right_now(path, device):
    case = Case.read(path)
    if device == "gpu" and not gpus()[0].runs_ptx(case.options["target"]):
        pytest.skip("it is for another card")
    verdict = judge(case, device)
    assert verdict.kind == "passed", verdict.message
