import functools
import importlib
from pathlib import Path

import pytest

from mlsysc.compiler.tuner import neighbours, records, session


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(records.VARIABLE, str(tmp_path / "records"))
    return tmp_path / "records"


@pytest.fixture
def track(monkeypatch):
    """The trials' process imports it by name."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("simulated_track").SimulatedTrack


@pytest.fixture
def simulated(track, monkeypatch):
    """Tuning without a GPU, in a space that is small enough to finish."""
    monkeypatch.setattr(session, "on_gpu", lambda *_: (functools.partial(track), "no GPU"))
    monkeypatch.setattr(neighbours, "_STEPS", {"stages": lambda _: [7, 64], "epilogue": lambda _: ["direct"]})


@pytest.fixture
def source():
    return Path(__file__).parent / "Inputs" / "matmul.mlir"
