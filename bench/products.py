"""What the benchmarks of `mlsysc.ops` share: compile every case, check it, and time it beside its peer."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlsysc
from mlsysc.compiler.parallel import build_all
from mlsysc.ops.gemm.plans import ProductCall, describe
from mlsysc.runtime import Program, gpus, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.workload import Workload, torch_mismatch

PEER = "peer"
HEADER = f"{'case':44}       us TFLOP/s  peer us  ratio noise  schedule"


@dataclass(frozen=True)
class Case:
    """`reference` takes the arrays by name, and each function of PyTorch takes `out` as well."""

    group: str
    name: str
    flops: int
    arrays: Callable[[], dict[str, Any]]
    reference: Callable[..., Any]
    peer: Callable[..., object]
    others: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    """More functions of PyTorch to time, for comparison."""
    activation: str | None = None


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--schedule", action="append", help="repeatable; `default` is the heuristic's")
    parser.add_argument("--only", action="append", metavar="TEXT", help="only cases with this in their name")
    parser.add_argument("--seconds", type=float, default=1.0, help="GPU time for each case")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def need_gpu() -> None:
    if not gpus():
        sys.exit(f"error: this benchmark needs a GPU: {why_no_gpu()}")


def normal(*shape: int, dtype: str = "bfloat16") -> Any:
    import torch

    return torch.randn(shape, device="cuda").to(getattr(torch, dtype))


def captured(function: Callable[..., object], sets: Sequence[Sequence[Any]]) -> timing.Contender:
    """Calls of a function on PyTorch tensors, which take these sets of arguments in turn."""
    import torch

    def capture(calls: int) -> timing.Replay:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            function(*sets[0])  # cuBLAS makes its workspace for a stream at the first call.
        with torch.cuda.graph(graph, stream=stream):
            for number in range(calls):
                function(*sets[number % len(sets)])
        return graph.replay

    return timing.Contender(capture, len(sets))


def _compile(cases: Sequence[Case], names: Sequence[str]) -> list[dict[str, Program | mlsysc.Error]]:
    """The very program that the op runs at each case's batch size, without those for the other sizes."""
    jobs, compiled = {}, [dict[str, Program | mlsysc.Error]() for _ in cases]
    for position, case in enumerate(cases):
        arrays = case.arrays()
        for name in names:
            try:
                schedule = None if name == "default" else name
                jobs[position, name] = describe(arrays, activation=case.activation, schedule=schedule).job()
            except mlsysc.Error as error:
                compiled[position][name] = error
    for (position, name), program in zip(jobs, build_all(list(jobs.values())), strict=True):
        compiled[position][name] = program
    return compiled


def _by_name(product: ProductCall, function: Callable[..., object]) -> Callable[..., object]:
    """A function of named arrays, as one of the program's arguments and its result."""

    def run(*arrays: Any) -> object:
        named = zip(product.planner.form.operands, arrays, strict=False)
        return function(
            **{name: x.mT if operand.flipped else x for (name, operand), x in named}, out=arrays[-1]
        )

    return run


def _measure(
    case: Case, compiled: Mapping[str, Program | mlsysc.Error], seconds: float
) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {
        name: {"error": str(error)} for name, error in compiled.items() if isinstance(error, mlsysc.Error)
    }
    if programs := {name: program for name, program in compiled.items() if isinstance(program, Program)}:
        arrays = case.arrays()
        product, reference = describe(arrays, activation=case.activation), case.reference(**arrays)
        workload = Workload(next(iter(programs.values())), product.arguments(arrays))
        contenders = {PEER: workload.torch_contender(_by_name(product, case.peer))}
        for name, program in programs.items():
            if mismatch := torch_mismatch(workload.run(program)[0], reference):
                rows[name] = {"error": f"wrong result: {mismatch}"}
            else:
                rows[name] = {"schedule": program.last_run and program.last_run.schedule}
                contenders[name] = workload.contender(program)
        for name, function in case.others.items():
            try:
                function(**arrays, out=workload.sets[0][1][0])
            except (RuntimeError, ValueError) as error:
                print(f"note: this PyTorch cannot run {name}: {error}", file=sys.stderr)
            else:
                rows[name], contenders[name] = {}, workload.torch_contender(_by_name(product, function))
        comparison = timing.compare(contenders, peer=PEER, seconds=seconds)
        for name in contenders.keys() - {PEER}:
            rows[name] |= {
                "microseconds": 1e6 * comparison.seconds[name],
                "tflops": case.flops / comparison.seconds[name] / 1e12,
                "peer_microseconds": 1e6 * comparison.seconds[PEER],
                "ratio": comparison.ratio(name),
                "noise": comparison.noise,
            }
    return [{"group": case.group, "case": case.name, "name": name, **row} for name, row in rows.items()]


def _line(row: Mapping[str, Any]) -> str:
    if "error" in row:
        return "{case:44}{name}: {error}".format(**row)
    figures = "{microseconds:9.1f} {tflops:7.0f} {peer_microseconds:8.1f} {ratio:6.3f} {noise:5.1%}".format(
        **row
    )
    return f"{row['case']:44}{figures}  {row['name']}" + (
        f" ({row['schedule']})" if row["name"] == "default" else ""
    )


def summarize(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A group that has a failed row gets no mean, which would flatter it."""
    ratios: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for row in rows:
        ratios[row["group"], row["name"]].append(row.get("ratio"))
    return [
        {"group": group, "name": name, "geometric_mean": statistics.geometric_mean(each), "least": min(each)}
        for (group, name), each in ratios.items()
        if None not in each
    ]


def run(cases: Sequence[Case], options: argparse.Namespace) -> int:
    need_gpu()
    import torch

    torch.manual_seed(0)
    cases = [case for case in cases if any(text in case.name for text in options.only or [""])]
    rows: list[dict[str, Any]] = []
    print(gpus()[0].name, HEADER, sep="\n")
    for case, compiled in zip(cases, _compile(cases, options.schedule or ["default"]), strict=True):
        measured = _measure(case, compiled, options.seconds)
        print(*map(_line, measured), sep="\n", flush=True)
        rows += measured
    summary = summarize(rows)
    for line in summary:
        print("{group}: geometric mean {geometric_mean:.3f}, least {least:.3f}  {name}".format(**line))
    if options.json:
        machine = {"gpu": gpus()[0].name, "torch": torch.__version__}
        options.json.write_text(json.dumps({**machine, "rows": rows, "summary": summary}, indent=1) + "\n")
    return int(any("error" in row for row in rows))
