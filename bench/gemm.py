"""Time compiled GEMMs beside cuBLAS, and the dual GEMM beside eager PyTorch.

    python bench/gemm.py                                  # the whole suite, default schedules
    python bench/gemm.py --group large --json large.json
    python bench/gemm.py --shape 4096x4096x4096 --layout nk --schedule default --schedule stages=3

A ratio is the peer's time over ours: above 1, ours is faster. It needs a GPU and a CUDA build of PyTorch.
"""

import argparse
import json
import multiprocessing
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from products import summarize

import mlsysc
from mlsysc.runtime import Program, gpus, present_target, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.runtime.workload import Workload, torch_mismatch

# M, N and K.
SUITE = {
    "large": [
        (4096, 4096, 4096),
        (8192, 8192, 8192),
        (4096, 14336, 4096),
        (4096, 4096, 14336),
        (8192, 6144, 4096),
        (8192, 8192, 512),
    ],
    "small": [(1024, 1024, 1024), (2048, 2048, 2048)],
    "ragged": [(3000, 5000, 2056)],
    "deep": [(512, 512, 32768)],
    "skinny": [(128, 8192, 8192), (16, 14336, 4096)],
    "dual": [(4096, 4096, 4096)],
}
DUAL_GEMM = Path(__file__).parent.parent / "examples" / "dual_gemm.mlir"
PEER = "peer"


@dataclass(frozen=True)
class Gemm:
    """A[M,K] times B, which is [N,K] in the layout `nk` and [K,N] in `kn`."""

    group: str
    shape: tuple[int, ...]
    layout: str = "nk"
    dtype: str = "bf16"
    dynamic: bool = False

    peer_name = "cuBLAS"

    @property
    def flops(self) -> int:
        m, n, k = self.shape
        return 2 * m * n * k

    def argument_shapes(self) -> list[tuple[int, int]]:
        m, n, k = self.shape
        return [(m, k), (n, k) if self.layout == "nk" else (k, n)]

    def source(self) -> str | Path:
        shapes = [*self.argument_shapes(), self.shape[:2]]
        extents = ["?x?" if self.dynamic else f"{rows}x{columns}" for rows, columns in shapes]
        a, b, c = (f"tensor<{text}x{self.dtype}>" for text in extents)
        wide = f"tensor<{extents[-1]}xf32>"
        sizes = "%m, %n" if self.dynamic else ""
        dims = f"""
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %m = tensor.dim %a, %c0 : {a}
          %n = tensor.dim %b, %c{self.layout.index("n")} : {b}"""
        maps = ", ".join(
            f"affine_map<(m, n, k) -> ({', '.join(axes)})>" for axes in ("mk", self.layout, "mn")
        )
        return f"""
        func.func @matmul(%a: {a}, %b: {b}) -> {c} {{{dims if self.dynamic else ""}
          %zero = arith.constant 0.0 : f32
          %empty = tensor.empty({sizes}) : {wide}
          %start = linalg.fill ins(%zero : f32) outs(%empty : {wide}) -> {wide}
          %sum = linalg.matmul indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%start : {wide}) -> {wide}
          %result = {"tensor.cast" if self.dtype == "f32" else "arith.truncf"} %sum : {wide} to {c}
          return %result : {c}
        }}"""

    def with_torch(self, a: Any, b: Any, out: Any = None) -> Any:
        import torch

        return torch.mm(a, b.T if self.layout == "nk" else b, out=out)

    def random_arguments(self) -> list[Any]:
        import torch

        dtype = getattr(torch, DTYPES[self.dtype].torch)
        return [torch.randn(shape, dtype=dtype, device="cuda") for shape in self.argument_shapes()]


class DualGemm(Gemm):
    """relu(x G) * (x U)."""

    peer_name = "eager PyTorch"

    @property
    def flops(self) -> int:
        return 2 * super().flops

    def argument_shapes(self) -> list[tuple[int, int]]:
        x, weights = super().argument_shapes()
        return [x, weights, weights]

    def source(self) -> Path:
        return DUAL_GEMM

    def with_torch(self, x: Any, gate: Any, up: Any, out: Any = None) -> Any:  # type: ignore[override]
        import torch

        return torch.mul(torch.relu(x @ gate), x @ up, out=out)


def _compile(source: str | Path, options: Mapping[str, Any]) -> Program | str:
    """Tuning records are ignored unless asked for, so that the default schedule is the heuristic's."""
    try:
        return mlsysc.compile(source, **{"tuned": False, **options})
    except mlsysc.Error as error:
        return str(error)


def measure_all(
    cases: Sequence[Gemm], settings: Mapping[str, Mapping[str, Any]], seconds: float, timeout: float = 10.0
) -> Iterator[list[dict[str, Any]]]:
    """For each case, a row for each named set of compile options. Everything compiles before any timing."""
    target = present_target()
    if target is None:
        sys.exit(f"error: this benchmark needs a GPU: {why_no_gpu()}")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = {
            (source, name): pool.submit(_compile, source, {"target": target, **options})
            for source in dict.fromkeys(case.source() for case in cases)
            for name, options in settings.items()
        }
        import torch  # This takes seconds, which the compilers can use.

        torch.manual_seed(0)
    for case in cases:
        yield measure(case, {name: jobs[case.source(), name].result() for name in settings}, seconds, timeout)


def measure(
    case: Gemm, compiled: Mapping[str, Program | str], seconds: float, timeout: float
) -> list[dict[str, Any]]:
    errors = {name: text for name, text in compiled.items() if isinstance(text, str)}
    programs = {name: program for name, program in compiled.items() if isinstance(program, Program)}
    base = {"group": case.group, "shape": case.shape, "layout": case.layout, "dtype": case.dtype}
    rows: dict[str, dict[str, Any]] = {name: {**base, "name": name} for name in compiled}
    if programs:
        arguments = case.random_arguments()
        workload = Workload(next(iter(programs.values())), arguments, timeout=timeout)
        reference = case.with_torch(*(argument.double() for argument in arguments))
        contenders = {PEER: workload.torch_contender(case.with_torch)}
        for name, program in programs.items():
            try:
                mismatch = torch_mismatch(workload.run(program)[0], reference)
            except mlsysc.LaunchError as error:
                sys.exit(f"error: {name} at {case.shape}: {error}")  # A fault leaves the GPU unusable.
            if mismatch:
                errors[name] = f"wrong result: {mismatch}"
            else:
                contenders[name] = workload.contender(program)
                rows[name]["schedule"] = program.last_run and program.last_run.schedule
        comparison = timing.compare(contenders, peer=PEER, seconds=seconds)
        for name in contenders.keys() - {PEER}:
            rows[name] |= {
                "microseconds": 1e6 * comparison.seconds[name],
                "tflops": case.flops / comparison.seconds[name] / 1e12,
                "peer": case.peer_name,
                "peer_microseconds": 1e6 * comparison.seconds[PEER],
                "ratio": comparison.ratio(name),
                "noise": comparison.noise,
            }
    return [row | ({"error": errors[name]} if name in errors else {}) for name, row in rows.items()]


HEADER = "group           M x N x K B         us TFLOP/s  peer us  ratio noise  schedule"


def format_row(row: Mapping[str, Any]) -> str:
    case = f"{row['group']:7}{'x'.join(map(str, row['shape'])):>18} {row['layout']} "
    if "error" in row:
        return f"{case}{row['name']}: {row['error']}"
    figures = "{microseconds:9.1f} {tflops:7.0f} {peer_microseconds:8.1f} {ratio:6.3f} {noise:5.1%}".format(
        **row
    )
    return f"{case}{figures}  {row['name']}" + (f" ({row['schedule']})" if row["name"] == "default" else "")


def machine() -> dict[str, str]:
    import torch

    return {"gpu": gpus()[0].name, "torch": torch.__version__, "cuda": str(torch.version.cuda)}


def _shape(text: str) -> tuple[int, ...]:
    extents = text.split("x")
    if len(extents) != 3 or not all(extent.isdecimal() and int(extent) for extent in extents):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK")
    return tuple(map(int, extents))


def cases_of(options: argparse.Namespace) -> list[Gemm]:
    groups = options.group or ([] if options.shape else SUITE)
    shapes = [(group, shape) for group in groups for shape in SUITE[group]]
    shapes += [("given", shape) for shape in options.shape or []]
    return [
        DualGemm(group, shape, "kn")
        if group == "dual"
        else Gemm(group, shape, layout, options.dtype, options.dynamic)
        for group, shape in shapes
        for layout in (["kn"] if group == "dual" else options.layout or ["nk", "kn"])
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--group", action="append", choices=SUITE, help="repeatable; the default is all")
    parser.add_argument("--shape", action="append", type=_shape, metavar="MxNxK", help="repeatable")
    parser.add_argument("--layout", action="append", choices=("nk", "kn"), help="of B; the default is both")
    parser.add_argument("--schedule", action="append", help="repeatable; `default` is the heuristic's")
    parser.add_argument("--dtype", choices=("bf16", "f16", "f32"), default="bf16")
    parser.add_argument("--dynamic", action="store_true", help="compile for dynamic sizes")
    parser.add_argument("--seconds", type=float, default=1.0, help="GPU time for each shape and layout")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()

    settings = {
        text: {} if text == "default" else {"schedule": text} for text in options.schedule or ["default"]
    }
    rows: list[dict[str, Any]] = []
    for measured in measure_all(cases_of(options), settings, options.seconds):
        print(*([] if rows else [machine()["gpu"], HEADER]), *map(format_row, measured), sep="\n", flush=True)
        rows += measured
    summary = summarize(rows)
    for line in summary:
        print("{group}: geometric mean {geometric_mean:.3f}, least {least:.3f}  {name}".format(**line))
    if options.json:
        options.json.write_text(json.dumps({**machine(), "rows": rows, "summary": summary}, indent=1) + "\n")
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
