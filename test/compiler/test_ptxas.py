import json
import re

import pytest

import mlsysc
from mlsysc.compiler import ptxas

REPORT = """\
ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized in 'scale'
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'scale' for 'sm_90a'
ptxas info    : Function properties for scale
    24 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 168 registers, used 2 barriers
ptxas info    : Compiling entry function 'other' for 'sm_90a'
ptxas info    : Used 32 registers
"""


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Installs a ptxas of some version that runs a shell command."""

    def install(version, command="echo cubin > kernel.cubin"):
        path = tmp_path / "fake ptxas"
        answer = f"echo 'Cuda compilation tools, release {version}, V{version}.1'"
        path.write_text(f'#!/bin/sh\nif [ "$1" = --version ]; then {answer}; exit; fi\n{command}\n')
        path.chmod(0o755)
        monkeypatch.setenv("MLSYSC_PTXAS", str(path))

    return install


def test_the_report_is_read_by_kernel():
    report = ptxas.read_report(REPORT)
    assert report["kernels"] == {
        "scale": {"registers": 168, "barriers": 2, "stack_bytes": 24, "spill_bytes": 16},
        "other": {"registers": 32, "barriers": 0, "stack_bytes": 0, "spill_bytes": 0},
    }
    assert [message[:7] for message in report["messages"]] == ["(C7510)"]


def test_spills_and_messages_reach_the_user_on_a_cache_hit_too(fake, cli, samples):
    fake("13.0", f"echo cubin > kernel.cubin; cat >&2 <<'END'\n{REPORT}END")
    for _ in range(2):
        finished = cli(samples / "scale.mlir")
        assert re.match(r"warning: ptxas: \(C7510\).*\nwarning: scale spills 16 bytes", finished.err)
    with pytest.warns(RuntimeWarning, match="C7510|spills"):
        mlsysc.compile(samples / "scale.mlir")


@pytest.mark.parametrize(
    ("release", "ptx"), [("12.4", "8.4"), ("12.6", "8.5"), ("12.9", "8.8"), ("14.1", "9.0")]
)
def test_the_ptx_version_follows_ptxas(release, ptx, fake, samples):
    fake(release)
    assert f".version {ptx}\n" in mlsysc.compile(samples / "scale.mlir", target="sm_90a").ptx


def test_a_ptxas_that_is_too_old_for_the_target(fake, samples):
    fake("12.4")
    with pytest.raises(
        mlsysc.CompileError, match=r"sm_120 needs PTX 8\.7, but ptxas 12\.4\.1 reads only up to 8\.4"
    ):
        mlsysc.compile(samples / "scale.mlir", target="sm_120")


def test_a_failure_keeps_the_ptx_and_gives_the_command(fake, cli, samples):
    fake("13.0", "echo 'ptxas kernel.ptx, line 9; error   : Bad thing' >&2; exit 255")
    finished = cli(samples / "scale.mlir")
    assert finished.status == 1
    assert "Bad thing" in finished.err
    with open(re.search(r"to reproduce: .* (\S+\.ptx)", finished.err)[1]) as kept:
        assert ".entry" in kept.read()


def test_a_wrong_variable(cli, samples, monkeypatch):
    monkeypatch.setenv("MLSYSC_PTXAS", "/no/such/ptxas")
    assert "MLSYSC_PTXAS names /no/such/ptxas" in cli(samples / "scale.mlir").err


def test_all_but_the_cubin_works_without_ptxas(cli, samples, monkeypatch):
    monkeypatch.setattr(ptxas, "locate", lambda: None)
    assert ".entry" in cli(samples / "scale.mlir", "--emit=ptx").out
    assert json.loads(cli("run", samples / "scale.mlir", "--check", "--device=sim", "--json").out)["ok"]
    assert "ptxas was not found" in cli(samples / "scale.mlir").err


def test_too_few_registers_are_an_error_with_a_remedy(fake, samples):
    fake(
        "13.0",
        "echo \"ptxas fatal : (C7600) Register allocation failed with register count of '72'.\"; exit 255",
    )
    with pytest.raises(mlsysc.CompileError, match=r"the 72 registers.*\nnote: use a lower occupancy"):
        mlsysc.compile(samples / "scale.mlir", cache=False)
