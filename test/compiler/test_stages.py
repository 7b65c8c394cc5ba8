"""Every emitted stage is a valid input."""

import re

import numpy as np
import pytest

import mlsysc
from mlsysc.compiler.lowering import lowering
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.testing import check

STAGES = ["tile", "pipe", "nvgpu", "nvvm"]


@pytest.mark.parametrize("stage", STAGES)
def test_an_emitted_stage_compiles_and_checks(stage, cli, samples):
    assert cli(samples / "small.mlir", "--target=sm_80", f"--emit={stage}", "-o", "stage.mlir").status == 0
    finished = cli("run", "stage.mlir", "--check", "--device=sim")
    assert (finished.status, finished.err) == (0, "")
    assert "check passed" in finished.out
    assert ".target sm_80" in cli("stage.mlir", "--emit=ptx").out


@pytest.mark.parametrize("stage", ["nvgpu", "nvvm"])
def test_a_stage_with_its_locations_compiles_on(stage, cli, samples):
    text = cli(samples / "small.mlir", "--target=sm_90a", f"--emit={stage}", "--line-info").out
    assert "nvvm.barrier" in text and "small.mlir" in cli("-", "--emit=ptx", "--line-info", stdin=text).out


def test_the_ir_after_every_pass_compiles_on(samples):
    texts, options = [], Options(target="sm_90a")
    with lowering(Source.read(samples / "small.mlir"), options) as work:
        work.run(work.calls, lambda *_: texts.append(work.text()))
    kernels = {}
    for text in dict.fromkeys(texts):
        with lowering(Source.of(text), options) as work:
            work.run(work.calls)
            program = work.program(assemble=False)
        kernels[program.ptx] = program
    assert len(set(texts)) > len(STAGES)
    for program in kernels.values():
        check(program)


def test_standard_input(cli, samples):
    tile = cli("-", "--emit=tile", stdin=(samples / "small.mlir").read_text()).out
    assert "mlsysc.tile_version = 1" in tile
    assert "mlsysc.version = " in cli("-", "--emit=pipe", stdin=tile).out


@pytest.mark.parametrize(
    ("stage", "flag", "message"),
    [
        ("tile", "--schedule=tile=128x128x32", "tile=128x128x32 contradicts this IR.* tile=64x64x32"),
        ("pipe", "--schedule=stages=3", "stages=3 contradicts this IR.* stages=2"),
        ("nvvm", "--schedule=stages=3", "stages=3 contradicts this IR.* stages=2"),
        ("nvgpu", "--schedule=ctas=5", "ctas=5 contradicts this IR.* without ctas"),
        ("pipe", "--target=sm_80", "sm_80 contradicts this IR.* sm_90a"),
        ("nvgpu", "--emit=pipe", "cannot emit pipe"),
    ],
)
def test_flags_that_contradict_lowered_ir(stage, flag, message, cli, samples):
    same = ["--target=SM_90", "--schedule=tile=64x64x32,stages=2"]
    text = cli(samples / "small.mlir", *same, f"--emit={stage}").out
    assert cli("-", *same, "--emit=nvvm", stdin=text).status == 0
    finished = cli("-", "--emit=nvvm", flag, stdin=text)
    assert finished.status == 1
    assert re.match(f"<stdin>.*: error: .*{message}", finished.err), finished.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("variants = ", "variantz = ", "variants"),
        ("func @scale_kernel", "func @other", "launches 'scale_kernel'"),
        ("arith.mulf", "math.powf", "math.powf has no lowering"),
    ],
)
def test_hand_edits_that_cannot_work(old, new, message, cli, samples):
    text = cli(samples / "scale.mlir", "--emit=nvgpu").out.replace(old, new)
    with pytest.raises(mlsysc.CompileError, match=f"<source>.*: error: .*{message}"):
        mlsysc.compile(text)


def test_tile_ir_is_not_bound_to_its_target(cli, samples):
    text = cli(samples / "small.mlir", "--target=sm_90a", "--emit=tile").out
    assert check(text, target="sm_80").target == "sm_80"


def test_tile_ir_of_version_1_still_compiles(samples):
    a, b = np.ones((129, 72), np.float16), np.full((72, 136), 2, np.float16)
    c = mlsysc.compile(samples / "tile-v1.mlir", target="sm_90a")(a, b, device="sim")
    np.testing.assert_array_equal(c, np.full((129, 136), 144))


def test_line_information_only_on_request(cli, samples):
    assert not re.search(r"\.loc\b|\.file|\.debug", cli(samples / "small.mlir", "--emit=ptx").out)
    located = cli(samples / "small.mlir", "--emit=ptx", "--line-info").out
    assert re.search(r"\.loc\s+1 3 8", located)
    assert re.search(r'\.file\s+1 ".*small.mlir"', located)
    assert "debug" not in re.search(r"\.target.*", located)[0]


@pytest.mark.ptxas
def test_line_information_survives_an_odd_file_name(samples, tmp_path):
    path = tmp_path / 'größe "\\1".mlir'
    path.write_text((samples / "scale.mlir").read_text())
    assert b"debug_line" in mlsysc.compile(path, line_info=True).cubin
