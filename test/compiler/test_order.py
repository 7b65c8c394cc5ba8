"""Each pass says where it belongs, and has a test of its own."""

from pathlib import Path

import pytest

from mlsysc.compiler.stages import STAGES
from mlsysc.passes.registry import NEEDS, load_builtin_passes


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--insert-before=map-work:pipeline", "the pass pipeline must run after map-work"),
        (
            "--insert-after=lower-rings:stage-epilogue",
            "the pass stage-epilogue must run before allocate-shared",
        ),
    ],
)
def test_a_misplaced_pass_is_an_error(flag, message, cli, samples):
    finished = cli(samples / "small.mlir", flag)
    assert finished.status == 1 and message in finished.err


def test_a_pass_on_kernels_says_that_it_leaves_grids_alone(opt, samples):
    finished = opt(samples / "small.mlir", "--tile-linalg", "--warp-specialize")
    assert finished.status == 0 and "tile.grid" in finished.out
    assert "must run after map-work" in finished.out


def test_a_misspelt_directive_is_an_error(cli, samples):
    tiled = cli(samples / "small.mlir", "--emit=tile").out.replace(
        "] : memref", "] {pipe.stages = 1} : memref", 1
    )
    assert "unknown attribute pipe.stages\nnote: did you mean pipe.stage?" in cli("-", stdin=tiled).err


def test_each_pass_declares_its_place_and_has_a_lit_test():
    load_builtin_passes()
    tested = {path.stem for path in Path(__file__).parents[1].glob("passes/**/*.mlir")}
    ours = {step.name for steps in STAGES.values() for step in steps} & set(NEEDS)
    assert not [name for name in ours if not any(NEEDS[name])]
    assert not ours - tested
