"""A slice of the random programs. `./dev fuzz` runs many more."""

import pytest

from mlsysc.tools.fuzz.draw import Request, draw_case
from mlsysc.tools.fuzz.trial import judge


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(20))
def test_a_drawn_program_is_right(seed, device):
    case = draw_case(seed, Request(device))
    verdict = judge(case, device)
    assert not verdict.is_failure, case.text(f"{verdict.kind}: {verdict.message}")
