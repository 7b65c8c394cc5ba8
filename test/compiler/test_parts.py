"""Lowering on several cores gives the program that one core gives."""

import pytest

import mlsysc
from mlsysc import lang
from mlsysc.compiler import forking, lowering


@lang.kernel
def three_steps(x: lang.array(lang.f32, None)):
    for step in range(3):
        y = lang.empty(x.shape, x.dtype)
        for i in lang.grid(lang.cdiv(x.shape[0], 512)):
            tile = x.load(i * 512, 512)
            y.store(
                i * 512, tile + tile.sum() if step == 1 else tile * 2
            )  # Only the sum needs shared memory.
        x = y
    return x


@pytest.fixture
def forks(monkeypatch):
    """Allows forking as on four cores, and collects what each split gave."""
    outcomes, side_by_side = [], forking.side_by_side

    def watched(*args):
        outcomes.append(side_by_side(*args))
        return outcomes[-1]

    monkeypatch.setattr(forking, "is_allowed", True)
    monkeypatch.setattr(forking, "side_by_side", watched)
    monkeypatch.setattr(lowering, "available_cores", lambda: 4)
    return outcomes


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ["three_steps", "matmul"])
def test_the_program_is_the_same(name, forks, examples, monkeypatch):
    source = three_steps if name == "three_steps" else examples / "matmul.mlir"
    request = {"target": "sm_90a", "schedule": "tile=64x64x64" * (name == "matmul"), "cache": False}
    apart = mlsysc.compile(source, **request)
    assert [len(results) for results in forks] == [2]
    monkeypatch.setattr(forking, "is_allowed", False)
    whole = mlsysc.compile(source, **request)
    assert (apart.ptx, apart.cubin, apart.spec) == (whole.ptx, whole.cubin, whole.spec)
    lines = [
        [x for x in each.located_ptx.splitlines() if ".loc" in x or ".file" in x] for each in (apart, whole)
    ]
    assert lines[0] == lines[1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_refusal_is_made_again_where_it_can_be_reported(forks, examples):
    with pytest.raises(mlsysc.CompileError, match="227 KiB"):
        mlsysc.compile(examples / "matmul.mlir", target="sm_90a", schedule="tile=128x256x64,stages=5")
    assert forks == [None]
