"""Finds ptxas, runs it and reads its report."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlsysc.compiler.messages import refusal

VARIABLE = "MLSYSC_PTXAS"
TIMEOUT_SECONDS = 600
REMEDY = f"install nvidia-cuda-nvcc, or set {VARIABLE}. `--emit=ptx` and the simulator work without ptxas"

# CUDA 12's comes first: only the cu12 extra installs it, for drivers that cannot load CUDA 13's cubins.
_IN_WHEELS = ("nvidia/cuda_nvcc/bin/ptxas", "nvidia/cu13/bin/ptxas")
# The newest PTX ISA, times ten, from each CUDA release on. LLVM 22 knows none after 9.0.
_PTX_SINCE = {
    (11, 0): 70,
    **{(12, minor): 80 + minor for minor in range(6)},
    (12, 8): 87,
    (12, 9): 88,
    (13, 0): 90,
}
THREADS = 4
"""They assemble kernels side by side, to the same code. The cubin records their number, so it is fixed."""
_THREADS_SINCE = (12, 8)
_TOO_FEW_REGISTERS = re.compile(r"\(C7600\).* count of '(\d+)'")
_ENTRY = re.compile(r"Compiling entry function '([^']*)'")
_FIGURES = {
    "registers": r"Used (\d+) registers",
    "barriers": r"used (\d+) barriers",
    "stack_bytes": r"(\d+) bytes stack frame",
    "spill_bytes": r"(\d+) bytes spill stores",
}
# C75xx means that ptxas ignored setmaxnreg, serialised wgmma or added a wait. It calls some of them "info".
_WORTH_SHOWING = re.compile(r"\(C75\d\d\)|\bwarning\b|Potential Performance Loss")


@dataclass(frozen=True)
class Ptxas:
    path: str
    version: str

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")[:2]))

    @property
    def ptx_version(self) -> int:
        return max((ptx for release, ptx in _PTX_SINCE.items() if release <= self.release), default=0)


def locate() -> str | None:
    """The path of the ptxas to use, without running it."""
    if named := os.environ.get(VARIABLE):
        if found := shutil.which(named):
            return os.path.abspath(found)
        raise refusal(f"{VARIABLE} names {named}, which is not a program", "correct it, or unset it")
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    candidates = [
        *(os.path.join(folder, inside) for inside in _IN_WHEELS for folder in sys.path if folder),
        shutil.which("ptxas"),
        *(os.path.join(toolkit, "bin", "ptxas") for toolkit in toolkits),
    ]
    return next((os.path.abspath(path) for path in candidates if path and os.access(path, os.X_OK)), None)


def find() -> Ptxas | None:
    """The ptxas to use, if there is one."""
    path = locate()
    return None if path is None else _identify(path)


def _run(*command: str, folder: str | None = None) -> tuple[int, str]:
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS
        )
    except OSError as failure:
        raise refusal(f"cannot run {command[0]}: {failure.strerror}", REMEDY) from None
    except subprocess.TimeoutExpired:
        raise refusal(f"ptxas did not finish in {TIMEOUT_SECONDS} s", "use a smaller tile") from None
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


@functools.cache
def _identify(path: str) -> Ptxas:
    version = re.search(r"release [\d.]+, V(\d+\.\d+\.\d+)", _run(path, "--version")[1])
    if version is None:
        raise refusal(f"{path} does not answer `--version` as ptxas does", REMEDY)
    return Ptxas(path, version[1])


def read_report(log: str) -> dict[str, Any]:
    """What `ptxas -v` says of each kernel, and the messages that a user should see."""
    parts = _ENTRY.split(log)
    kernels = {
        name: {
            key: int(found[1]) if (found := re.search(form, text)) else 0 for key, form in _FIGURES.items()
        }
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }
    messages = [re.sub(r"^ptxas.*?: ", "", line) for line in log.splitlines() if _WORTH_SHOWING.search(line)]
    return {"kernels": kernels, "messages": list(dict.fromkeys(messages))}


def assemble(ptxas: Ptxas, ptx: str, target: str, line_info: bool) -> tuple[bytes, dict[str, Any]]:
    """The cubin and the report. The file names are fixed, so that the same PTX gives the same bytes."""
    flags = [f"-arch={target}", "-v", *(["-lineinfo"] if line_info else [])]
    if ptxas.release >= _THREADS_SINCE:
        flags.append(f"--split-compile={THREADS}")
    try:
        with tempfile.TemporaryDirectory(prefix="mlsysc-") as folder:
            Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
            status, log = _run(ptxas.path, *flags, "kernel.ptx", "-o", "kernel.cubin", folder=folder)
            if status == 0:
                return Path(folder, "kernel.cubin").read_bytes(), {
                    "version": ptxas.version,
                    **read_report(log),
                }
        with tempfile.NamedTemporaryFile(prefix="mlsysc-", suffix=".ptx", delete=False) as kept:
            kept.write(ptx.encode())
    except OSError as failure:
        raise refusal(f"cannot use a temporary folder for ptxas: {failure}", "set TMPDIR") from None
    if short := _TOO_FEW_REGISTERS.search(log):
        raise refusal(
            f"this kernel's MMAs do not fit the {short[1]} registers that each of its threads starts with",
            "use a lower occupancy, fewer consumers or a smaller tile",
            f"ptxas found that in {kept.name}",
        )
    complaints = [
        line for line in log.replace("kernel.ptx", kept.name).splitlines() if "info" not in line[:12]
    ]
    raise refusal(
        f"ptxas {ptxas.version} refused the kernel (status {status})",
        *complaints[:10],
        f"to reproduce: {ptxas.path} {' '.join(flags)} {kept.name}",
    )


def concerns(report: dict[str, Any]) -> list[str]:
    """What in a report makes a kernel slower than its schedule promises."""
    spills = [
        f"{name} spills {kernel['spill_bytes']} bytes of registers; a smaller tile or more consumers may help"
        for name, kernel in report.get("kernels", {}).items()
        if kernel["spill_bytes"]
    ]
    return [*(f"ptxas: {message}" for message in report.get("messages", ())), *spills]
