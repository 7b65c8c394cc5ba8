"""Time the kernels of examples/lang: softmax and RMSNorm beside a device copy, and the GEMM beside linalg's.

    python bench/lang.py [--json lang.json]

A ratio is the peer's time over ours. The copy moves as many bytes as the row kernels must, so their ratio is
the share of its bandwidth that they reach. It needs a GPU and a CUDA build of PyTorch.
"""

import argparse
import json
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gemm import machine

import mlsysc
from mlsysc.runtime import Program, present_target, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.workload import Workload, torch_mismatch

EXAMPLES = Path(__file__).parent.parent / "examples"
ROWS, COLUMNS = 16384, 8192
GEMM_SIZE = 4096
EPSILON = 1e-5


def compiled(name: str) -> Program:
    return mlsysc.compile(runpy.run_path(str(EXAMPLES / "lang" / f"{name}.py"))[name])


def measure(
    name: str,
    arguments: Sequence[Any],
    reference: Any,
    peer: str,
    contender: Callable[[Workload], timing.Contender],
    seconds: float,
) -> dict[str, Any]:
    program = compiled(name)
    workload = Workload(program, arguments)
    if mismatch := torch_mismatch(workload.run(program)[0], reference):
        sys.exit(f"error: {name} is wrong: {mismatch}")
    contenders = {peer: contender(workload), name: workload.contender(program)}
    comparison = timing.compare(contenders, peer=peer, seconds=seconds)
    return {
        "name": name,
        "microseconds": 1e6 * comparison.seconds[name],
        "gigabytes_per_second": workload.bytes_per_call / comparison.seconds[name] / 1e9,
        "peer": peer,
        "peer_microseconds": 1e6 * comparison.seconds[peer],
        "ratio": comparison.ratio(name),
        "noise": comparison.noise,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1.0, help="GPU time for each kernel")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if present_target() is None:
        sys.exit(f"error: this benchmark needs a GPU: {why_no_gpu()}")
    import torch

    def random(*shape: int) -> Any:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    def copy(workload: Workload) -> timing.Contender:
        return workload.torch_contender(lambda source, *rest: rest[-1].copy_(source))

    def from_linalg(workload: Workload) -> timing.Contender:
        return workload.contender(mlsysc.compile(EXAMPLES / "matmul.mlir"))

    torch.manual_seed(0)
    x, gain, a, b = random(ROWS, COLUMNS), random(COLUMNS), *(random(GEMM_SIZE, GEMM_SIZE) for _ in range(2))
    normalised = torch.nn.functional.rms_norm(x.double(), (COLUMNS,), gain.double(), EPSILON)
    cases: list[tuple[Any, ...]] = [
        ("softmax", [x], x.double().softmax(1), "device copy", copy),
        ("rms_norm", [x, gain, EPSILON], normalised, "device copy", copy),
        ("gemm", [a, b], a.double() @ b.double().T, "matmul.mlir", from_linalg),
    ]
    print(machine()["gpu"], "kernel          us    GB/s  peer us  ratio noise  peer", sep="\n")
    line = "{name:9}{microseconds:9.1f}{gigabytes_per_second:8.0f}{peer_microseconds:9.1f}{ratio:7.3f}"
    rows = []
    for name, arguments, reference, peer, contender in cases:
        rows.append(measure(name, arguments, reference, peer, contender, options.seconds))
        print((line + "{noise:6.1%}  {peer}").format(**rows[-1]), flush=True)
    if options.json:
        options.json.write_text(json.dumps({**machine(), "rows": rows}, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
