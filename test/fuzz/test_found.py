"""Programs that `mlsysc fuzz` found to fail, as it shrank them. To keep another, put its file in found/."""

from pathlib import Path

import pytest

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.trial import judge

FOUND = sorted(Path(__file__).parent.glob("found/*.py"))


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_it_is_right_now(path, device):
    verdict = judge(Case.read(path), device)
    assert verdict.kind == "passed", verdict.message
