"""The exponentials run under an MMA in the machine code, and no pass knows what attention is."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import mlsysc
import mlsysc.passes
from mlsysc.compiler.ptxas import locate
from mlsysc.ops.attending.forms import Lengths, plain_form
from mlsysc.ops.variants import program_for
from mlsysc.testing import check


@pytest.fixture(scope="module")
def two_dots(examples):
    spec = importlib.util.spec_from_file_location("two_dots", examples / "lang" / "two_dots.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def spills(program):
    return sum(kernel["spill_bytes"] for kernel in program.manifest["ptxas"]["kernels"].values())


def hidden_exponentials(program, folder):
    """The most exponentials between a wait that leaves an MMA running and the wait for that MMA."""
    tool = shutil.which("nvdisasm", path=str(Path(locate()).parent)) or shutil.which("nvdisasm")
    (folder / "kernel.cubin").write_bytes(program.cubin)
    sass = subprocess.run(
        [tool, "-c", folder / "kernel.cubin"], capture_output=True, text=True, check=True
    ).stdout
    stretches = re.findall(r"DEPBAR\.LE gsb0, 0x1(.*?)DEPBAR\.LE gsb0, 0x0", sass, re.DOTALL)
    return max((stretch.count("MUFU.EX2") for stretch in stretches), default=0)


@pytest.mark.ptxas
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("dtype", "width", "queries", "scores"),
    [("f16", 64, 8192, 64), ("bf16", 96, 256, 64), ("bf16", 128, 256, 64), ("bf16", 256, 256, 32)],
)
def test_softmax_runs_under_an_mma_without_spills(tmp_path, dtype, width, queries, scores, causal):
    program = program_for(plain_form(dtype, width, causal=causal), Lengths(queries=queries), "sm_90a")
    assert hidden_exponentials(program, tmp_path) >= scores * 7 // 8
    assert program.manifest["ptxas"]["messages"] == [] and not spills(program)


@pytest.mark.ptxas
@pytest.mark.parametrize(("queries", "causal"), [(256, False), (256, True), (1024, False), (8192, True)])
def test_narrow_heads_have_four_warpgroups_to_hide_each_other(queries, causal):
    form, sizes = plain_form("bf16", 64, causal=causal), Lengths(queries=queries)
    tiling = form.choose(sizes, "sm_90a", "")
    assert tiling.rows // 64 * tiling.schedule.get("occupancy", 1) == 4
    assert not spills(program_for(form, sizes, "sm_90a"))


@pytest.mark.ptxas
def test_the_overlap_can_be_switched_off(tmp_path):
    assert (
        hidden_exponentials(program_for(plain_form("bf16", 128), Lengths(), "sm_90a", "overlap=0"), tmp_path)
        == 0
    )


@pytest.mark.ptxas
@pytest.mark.parametrize(("name", "scores"), [("sigmoid_attention", 64), ("mlp", 32)])
def test_other_kernels_get_the_same_overlap(tmp_path, device, two_dots, name, scores):
    program = check(getattr(two_dots, name), size=(200, 264), device=device, target="sm_90a")
    assert hidden_exponentials(program, tmp_path) >= scores * 7 // 8


def test_no_pass_below_linalg_names_attention():
    files = [path for path in Path(mlsysc.passes.__file__).parent.rglob("*.py") if "linalg" not in path.parts]
    assert len(files) > 30
    assert [
        path.name for path in files if re.search(r"(?<!flash)attention|softmax", path.read_text().lower())
    ] == []
