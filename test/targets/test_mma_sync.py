"""sm_80, sm_86, sm_89 and sm_120: pipelined copies, ldmatrix and mma.sync, on the simulator."""

import re

import pytest

import mlsysc
from mlsysc import lang
from mlsysc.dialects.target import TARGETS
from mlsysc.ops.attending.forms import Lengths, plain_form
from mlsysc.ops.variants import program_for
from mlsysc.testing import check


def assert_lean(program):
    """Pipelined, within the card's shared memory, and without bank conflicts or spills."""
    launch = program.manifest["variants"][0]["launches"][0]
    assert max(region["slots"] for region in launch["shared"]) >= 2
    assert launch["shared_bytes"] <= TARGETS[program.target].shared_bytes
    assert not program.last_run.counters[0].bank_conflicts
    assert all(name in program.ptx for name in ("ldmatrix", "mma.sync", "cp.async"))
    for kernel in program.manifest.get("ptxas", {"kernels": {}})["kernels"].values():
        assert kernel["spill_bytes"] == 0


@pytest.mark.parametrize(
    ("target", "a", "b"),
    [("sm_80", "mk", "nk"), ("sm_86", "km", "kn"), ("sm_89", "mk", "kn"), ("sm_120", "mk", "nk")],
)
def test_a_ragged_gemm_with_an_epilogue(target, a, b, product, whole):
    sizes = {"m": 136, "n": 144, "k": 328}
    inputs = [whole(*map(sizes.get, a)), whole(*map(sizes.get, b)), whole(136, 144, type="f32")]
    source = product(*sizes.values(), a, b, result="f16")
    assert_lean(check(source, inputs=inputs, rtol=0, atol=0, target=target, schedule="tile=128x128x32"))


@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_120"])
def test_attention(target, attention):
    array = lang.array(lang.f16, 1, 1, 200, 128)
    kernel = attention.specialize(array, array, array, lang.f32, causal=True, rows=64, step=32)
    assert_lean(check(kernel, target=target, schedule="stages=2"))


@pytest.mark.ptxas
@pytest.mark.parametrize("target", ["sm_80", "sm_86", "sm_120"])
def test_the_attention_op_does_not_spill(target):
    kernels = program_for(plain_form("f16", 128, causal=True), Lengths(), target, "").manifest["ptxas"][
        "kernels"
    ]
    assert {kernel["spill_bytes"] for kernel in kernels.values()} == {0}


@pytest.mark.parametrize("stages", [1, 2, 3, 5])
def test_groups_for_any_number_of_steps_and_items(stages, examples, whole):
    """The last waits of a loop have fewer groups behind them than the others, and the next item goes on."""
    schedule = f"tile=32x64x32,stages={stages},ctas=1"
    program = mlsysc.compile(examples / "matmul.mlir", target="sm_80", schedule=schedule)
    assert "mbarrier" not in program.ptx
    for steps in (1, 2, 4, 7):
        inputs = [whole(40, 32 * steps, type="bf16"), whole(64, 32 * steps, type="bf16")]
        check(program, inputs=inputs, seed=1, rtol=0, atol=0)  # This seed finishes copies as late as it may.


def test_a_loop_has_one_barrier_and_leaves_copies_in_flight(product):
    ptx = mlsysc.compile(product(64, 64, 512), target="sm_80", schedule="tile=64x64x32,stages=4").ptx
    loop = ptx[ptx.index("cp.async.wait_group") : ptx.rindex("mma.sync")]
    assert len(re.findall(r"\bbar(?:rier)?\.sync", loop)) == 1
    assert set(re.findall(r"cp.async.wait_group\s+(\d+)", ptx)) == {"0", "2"}


def test_narrow_results_are_stored_16_bytes_at_a_time(product):
    ptx = mlsysc.compile(product(128, 128, 64, result="f16"), target="sm_80", schedule="tile=128x128x32").ptx
    assert set(re.findall(r"st\.global\.\S+", ptx)) == {"st.global.v4.b32"}


def test_a_large_left_operand_is_read_again_in_each_iteration(attention, cli, tmp_path):
    (tmp_path / "attention.mlir").write_text(attention.specialize(step=64).mlir())
    for consumers, reads in ((1, 3), (2, 2)):
        text = cli("attention.mlir", "--target=sm_80", f"--schedule=consumers={consumers}", "--emit=pipe").out
        loop = text[text.index("scf.for") :]
        assert loop[: loop.rindex("tile.dot", 0, loop.index("tile.store"))].count("pipe.read") == reads
