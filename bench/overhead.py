"""What mlsysc costs on the host: a warm launch beside `torch.mm`, and the whole command with an empty cache.

    python bench/overhead.py [--json overhead.json]

The first part needs a GPU and a CUDA build of PyTorch, and is left out without them.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gemm import Gemm, machine

import mlsysc
from mlsysc import lang
from mlsysc.runtime import Program, gpus, timing

HERE = Path(__file__).resolve().parent
# Few enough that the driver's queue never fills, which would make the host wait for the GPU.
CALLS = 200
ROUNDS = 31
SETS = 8
COMMAND_RUNS = 5
CHAIN = 32
SMALL = Gemm("overhead", (256, 256, 256), "kn")
LARGE = Gemm("overhead", (4096, 4096, 4096))
FIRST_MATMUL = """
import time, torch
a = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda")
start = time.perf_counter()
from mlsysc import ops
assert ops.matmul(a, a.T)[0, 0].item() == 4096
print(time.perf_counter() - start)
ops.warm_up()
print(time.perf_counter() - start)
"""


@lang.kernel
def product(a, b, *, rows=128, columns=128, depth=64):  # type: ignore[no-untyped-def]
    c = lang.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in lang.grid(lang.cdiv(a.shape[0], rows), lang.cdiv(b.shape[1], columns)):
        total = lang.zeros((rows, columns))
        for at in range(0, a.shape[1], depth):
            total += a.load((i * rows, at), (rows, depth)) @ b.load((at, j * columns), (depth, columns))
        c.store((i * rows, j * columns), total)
    return c


@lang.kernel
def chain(x):  # type: ignore[no-untyped-def]
    for _ in range(CHAIN):
        y = lang.empty(x.shape, x.dtype)
        for i in lang.grid(lang.cdiv(x.shape[0], 1024)):
            y.store(i * 1024, x.load(i * 1024, 1024) + 1)
        x = y
    return x


def chain_microseconds() -> dict[str, float]:
    """One warm call of a program of many small kernels: the host's time, and the time until it is done."""
    import torch

    x, calls = torch.zeros(4096, device="cuda"), 16
    assert (chain(x) == CHAIN).all()
    samples = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            chain(x)
        queued = time.perf_counter()
        torch.cuda.synchronize()
        samples.append((1e6 * (queued - start) / calls, 1e6 * (time.perf_counter() - start) / calls))
    return dict(zip(("host", "done"), map(statistics.median, zip(*samples, strict=True)), strict=True))


def launch_microseconds(program: Program, case: Gemm) -> dict[str, dict[str, float]]:
    """The median host time of a call, which returns before the GPU has done the work."""
    import torch

    sets = [(*arguments, program(*arguments)) for arguments in (case.random_arguments() for _ in range(SETS))]

    def timed(function: Callable[..., Any], calls: list[tuple[Any, ...]], with_out: bool) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for a, b, c in calls:
            function(a, b, out=c) if with_out else function(a, b)
        return 1e6 * (time.perf_counter() - start) / len(calls)

    contenders: list[tuple[str, Callable[..., Any]]] = [
        ("program", program),
        ("kernel", product),
        ("torch.mm", torch.mm),
    ]
    same, changing = [sets[0]] * CALLS, sets * (CALLS // SETS)
    situations = {
        "same arrays": (same, False),
        "new addresses": (changing, False),
        "new addresses, out=": (changing, True),
    }
    results = {}
    for situation, (calls, with_out) in situations.items():
        samples: dict[str, list[float]] = {name: [] for name, _ in contenders}
        for number in range(ROUNDS):
            for name, function in (contenders[i] for i in timing.round_order(len(contenders), number)):
                samples[name].append(timed(function, calls, with_out))
        results[situation] = {name: statistics.median(times) for name, times in samples.items()}
    return results


def _cold_run(command: list[str]) -> tuple[float, float]:
    """The seconds and megabytes of a process whose caches are empty."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "static.mlir").write_text(str(LARGE.source()))
        environment = os.environ | dict.fromkeys(("MLSYSC_CACHE_DIR", "TRITON_CACHE_DIR"), f"{folder}/cache")
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"error: {' '.join(command)} failed")
    return seconds, usage.ru_maxrss * 1024 / 1e6  # The larger of the compiler's and ptxas's.


def command_costs() -> dict[str, dict[str, float]]:
    """The median wall time and the peak memory of a whole process that compiles one GEMM."""
    program = shutil.which("mlsysc") or str(Path(sys.executable).with_name("mlsysc"))
    flags = ["--target=sm_90a", "-o", "out.cubin"]
    commands = {
        "static sizes": [program, "static.mlir", *flags],
        "dynamic sizes": [program, str(HERE.parent / "examples" / "matmul.mlir"), *flags],
    }
    if importlib.util.find_spec("triton"):
        commands["Triton"] = [sys.executable, str(HERE / "triton_compile.py")]
    rounds = [[_cold_run(command) for command in commands.values()] for _ in range(COMMAND_RUNS)]
    return {
        name: {"seconds": statistics.median(s for s, _ in runs), "megabytes": max(size for _, size in runs)}
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=True)
    }


def first_matmul_seconds() -> dict[str, float]:
    """The first `ops.matmul` of a process with an empty cache, and the time until `ops.warm_up` returns."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"MLSYSC_CACHE_DIR": folder}
        printed = subprocess.check_output([sys.executable, "-c", FIRST_MATMUL], env=environment)
    return dict(zip(("first", "all"), map(float, printed.split()), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()

    # This comes first: a child's peak memory starts from its parent's, which PyTorch would swell.
    results: dict[str, Any] = {"commands": command_costs()}
    for name, cost in results["commands"].items():
        print("a whole process, empty cache, {}: {seconds:.2f} s, {megabytes:.0f} MB".format(name, **cost))
    if gpus():
        results |= machine() | {
            "launch_microseconds": launch_microseconds(mlsysc.compile(SMALL.source()), SMALL)
        }
        for situation, times in results["launch_microseconds"].items():
            print(
                f"a warm launch, {situation}: "
                + ", ".join(f"{name} {us:.1f} us" for name, us in times.items())
            )
        results["first_matmul_seconds"] = times = first_matmul_seconds()
        print("the first ops.matmul, empty cache: {first:.2f} s; all sizes after {all:.2f} s".format(**times))
        results["chain_microseconds"] = times = chain_microseconds()
        print(f"a warm program of {CHAIN} kernels: {times['host']:.1f} us, done in {times['done']:.1f} us")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
