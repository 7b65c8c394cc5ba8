"""Time the kernels of examples/lang: softmax and RMSNorm beside a device copy, and the GEMM beside linalg's.

    python bench/lang.py [--json lang.json]

A ratio is the peer's time over ours. The copy moves as many bytes as the row kernels must, so their ratio is
the share of its bandwidth that they reach. It needs a GPU and a CUDA build of PyTorch.
"""

import argparse
import json
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemm import machine

import mlsysc
from mlsysc.runtime import present_target, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.workload import Workload, as_torch

EXAMPLES = Path(__file__).parent.parent / "examples"
ROWS, COLUMNS = 16384, 8192
GEMM_SIZE = 4096
EPSILON = 1e-5
STEPS = 2
"""An element may be off by this many steps of its type, at its size plus the typical size in its row."""
HEADER = "kernel             us    GB/s  peer us  ratio noise  peer"
LINE = "{name:12}{microseconds:9.1f}{gigabytes_per_second:8.0f}{peer_microseconds:9.1f}{ratio:7.3f}"


@dataclass(frozen=True)
class Case:
    """`peer` is a file to compile, or a function of the arguments and the output."""

    name: str
    source: Any
    arguments: Sequence[Any]
    reference: Any
    peer_name: str
    peer: Path | Callable[..., Any]


def normal(*shape: int, dtype: Any = None) -> Any:
    import torch

    return torch.randn(shape, dtype=dtype or torch.bfloat16, device="cuda")


def cases() -> Iterator[Case]:
    import torch

    def example(name: str, *rest: Any) -> Case:
        return Case(name, runpy.run_path(str(EXAMPLES / "lang" / f"{name}.py"))[name], *rest)

    copy = "device copy", lambda source, *rest: rest[-1].copy_(source)
    x, gain = normal(ROWS, COLUMNS), normal(COLUMNS)
    yield example("softmax", [x], x.double().softmax(1), *copy)
    normalised = torch.nn.functional.rms_norm(x.double(), (COLUMNS,), gain.double(), EPSILON)
    yield example("rms_norm", [x, gain, EPSILON], normalised, *copy)
    a, b = normal(GEMM_SIZE, GEMM_SIZE), normal(GEMM_SIZE, GEMM_SIZE)
    yield example("gemm", [a, b], a.double() @ b.double().T, "matmul.mlir", EXAMPLES / "matmul.mlir")


def measure(case: Case, seconds: float) -> dict[str, Any]:
    import torch

    program = mlsysc.compile(case.source)
    workload, expected = Workload(program, case.arguments), case.reference
    result = as_torch(workload.run(program)[0])
    size = expected.abs() + expected.square().mean(-1, keepdim=True).sqrt()
    if wrong := int((~((result - expected).abs() <= STEPS * torch.finfo(result.dtype).eps * size)).sum()):
        sys.exit(f"error: {wrong} of the {result.numel()} elements of {case.name} are wrong")
    if isinstance(case.peer, Path):
        peer = workload.contender(mlsysc.compile(case.peer))
    else:
        peer = workload.torch_contender(case.peer)
    comparison = timing.compare(
        {"peer": peer, "ours": workload.contender(program)}, peer="peer", seconds=seconds
    )
    return {
        "name": case.name,
        "microseconds": 1e6 * comparison.seconds["ours"],
        "gigabytes_per_second": workload.bytes_per_call / comparison.seconds["ours"] / 1e9,
        "peer": case.peer_name,
        "peer_microseconds": 1e6 * comparison.seconds["peer"],
        "ratio": comparison.ratio("ours"),
        "noise": comparison.noise,
    }


def run(make_cases: Callable[[], Iterator[Case]], description: str) -> int:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1.0, help="GPU time for each kernel")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if present_target() is None:
        sys.exit(f"error: this benchmark needs a GPU: {why_no_gpu()}")
    import torch

    torch.manual_seed(0)
    print(machine()["gpu"], HEADER, sep="\n")
    rows = []
    for case in make_cases():
        rows.append(measure(case, options.seconds))
        print((LINE + "{noise:6.1%}  {peer}").format(**rows[-1]), flush=True)
    if options.json:
        options.json.write_text(json.dumps({**machine(), "rows": rows}, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(run(cases, __doc__))
