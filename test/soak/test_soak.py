"""The soak covers every op and notices a launch that differs. A short one runs where there is a card."""

import inspect
import itertools
from pathlib import Path

import pytest

from mlsysc import ops


@pytest.fixture
def soak(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import soak

    return soak


def test_every_op_has_a_workload(soak):
    launchers = [name for name in ops.__all__ if "device" in inspect.signature(getattr(ops, name)).parameters]
    assert {f"ops.{name}" for name in launchers} <= {name.partition(":")[0] for name in soak.WORKLOADS}


@pytest.mark.gpu
def test_one_differing_bit_is_counted(soak):
    torch, calls = pytest.importorskip("torch"), itertools.count()

    def launch():
        return torch.full((4096,), -0.0 if next(calls) == 150 else 0.0, device="cuda")

    assert soak.count_differing(launch, launches=200, seconds=60) == (200, 1)


@pytest.mark.gpu
def test_no_launch_differs(soak):
    pytest.importorskip("torch")
    assert soak.main(["--launches=200", "--jobs=2", "matmul.mlir", "causal"]) == 0
