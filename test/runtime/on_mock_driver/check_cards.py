"""Cards that have no target of their own, and Blackwell's tensor maps."""

import numpy as np
import pytest

from mlsysc import LaunchError
from mlsysc.compiler.cards import default_target
from mlsysc.runtime import Program


@pytest.mark.parametrize("capability", [80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121, 130])
def test_the_default_target_runs_on_the_card(card, capability):
    gpu = card(capability)
    assert gpu.runs_ptx(default_target())
    assert (default_target() == "sm_90a") == (capability == 90)


def test_a_jetson_runs_only_its_own_cubins(card):
    assert [card(87).runs_cubin(target) for target in ("sm_80", "sm_86", "sm_87")] == [False, False, True]
    assert card(121).runs_cubin("sm_120")


def test_a_card_that_is_too_old_is_named(card, cupy, program, draw):
    card(75)
    x = cupy.ndarray(draw(1, 4))
    with pytest.raises(LaunchError, match="is sm_75, and mlsysc needs sm_80 or later"):
        program(x, x, 1)


@pytest.mark.parametrize(
    ("capability", "rows", "is_cleared"),
    [(100, 682, True), (100, 683, False), (120, 8, True), (90, 8, False)],
)
def test_small_tensors_are_marked_as_small_on_blackwell(
    mock, card, cupy, tiled, capability, rows, is_cleared
):
    tiled = Program(tiled.manifest | {"target": card(capability).target}, tiled.cubin)
    for array in [np.zeros((rows + 1, 96), np.float16)[first : first + rows, :96] for first in (0, 1)]:
        tiled(cupy.ndarray(array), 3, 1.5)
        assert mock.launches[-1].params[0]["flags"] == 2**64 - 1 - is_cleared * 2**21
