"""What the benchmarks of whole ops share: compile all cases at once, check each, and race its peer."""

import argparse
import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from products import PEER, need_gpu, summarize

import mlsysc
from mlsysc import ops
from mlsysc.compiler.driver import build
from mlsysc.compiler.parallel import build_all
from mlsysc.ops.variants import OpVariant, first_launch
from mlsysc.runtime import Program, gpus, timing

MOST_ERROR = 0.01
"""Relative, root-mean-square. Rounding to bf16 alone gives about 0.002."""
MOST_SETS = 16
Call = Callable[[], Any]


@dataclass(frozen=True)
class Race:
    """`ours`, `peer` and `errors` take what `inputs` gives."""

    group: str
    name: str
    work: float
    """Floating-point operations, or bytes where memory is the limit."""
    inputs: Callable[[], Sequence[Any]]
    ours: Callable[..., Any]
    """Calls the op, and takes `schedule=` as well."""
    peer: Callable[..., Call]
    """Prepares what need not be timed, and gives the call that is."""
    errors: Callable[..., Sequence[float]]
    """Takes our result first. Gives its error, and then perhaps that of a kernel to compare with."""
    most_error: float = MOST_ERROR
    is_one_program: bool = True
    first: Call | None = None
    """A call of another op that `inputs` makes, so that it can be compiled with the rest."""


def error(result: Any, reference: Any) -> float:
    return float((result.double() - reference).norm() / reference.norm())


def copy_of(size: int) -> Call:
    """Moves `size` bytes in all. In a graph, `copy_` becomes a memcpy node, which is slower than a kernel."""
    import torch

    source, destination = torch.zeros(2, size // 4, dtype=torch.bfloat16, device="cuda")
    return lambda: torch.neg(source, out=destination)


def alone(call: Call, program: Program | None = None) -> Call:
    """A call of an op, which starts no compiling for the op's other sizes."""
    launch = first_launch(call)
    return functools.partial(program or _built(launch.variant), *launch.arguments, out=launch.out)


@functools.cache
def _built(variant: OpVariant) -> Program:
    return build(*variant.job())


def _call(race: Race, inputs: Sequence[Any], name: str) -> Call:
    return functools.partial(race.ours, *inputs, schedule=None if name == "default" else name)


def _compile(races: Sequence[Race], names: Sequence[str]) -> dict[tuple[Race, str], Program | mlsysc.Error]:
    """The very program that the op runs at each case's sizes, without those for other sizes."""
    variants, jobs, compiled = {}, {}, dict[tuple[Race, str], Program | mlsysc.Error]()
    build_all([variant.job() for variant in {first_launch(race.first)[0] for race in races if race.first}])
    for race in (race for race in races if race.is_one_program):
        inputs = race.inputs()
        for name in names:
            try:
                variant = first_launch(_call(race, inputs, name))[0]
                jobs[variant] = jobs.get(variant) or variant.job()
                variants[race, name] = variant
            except mlsysc.Error as refusal:
                compiled[race, name] = refusal
    built = dict(zip(jobs, build_all(list(jobs.values())), strict=True))
    return compiled | {key: built[variant] for key, variant in variants.items()}


def _contender(calls: Sequence[Call], stream: Any) -> timing.Contender:
    import torch

    def capture(count: int) -> timing.Replay:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for call in calls:  # A peer may prepare something at the first call on each set of inputs.
                call()
            graph.capture_begin(capture_error_mode="relaxed")
            for number in range(count):
                calls[number % len(calls)]()
            graph.capture_end()
        stream.synchronize()
        return graph.replay

    return timing.Contender(capture, len(calls))


def _spills(program: Program | None) -> int | None:
    kernels = program.manifest["ptxas"]["kernels"] if program else {}
    return max((each["spill_bytes"] for name, each in kernels.items() if "general" not in name), default=None)


def _measure(race: Race, programs: dict[str, Any], seconds: float) -> dict[str, dict[str, Any]]:
    import torch

    rows: dict[str, dict[str, Any]] = {}
    stream, contenders = torch.cuda.Stream(), {}
    with torch.cuda.stream(stream):  # Autograd runs a gradient on the stream of its forward pass.
        sets = [race.inputs()]
        size = sum(getattr(each, "nbytes", 0) for each in sets[0])
        sets += [race.inputs() for _ in range(1, min(math.ceil(2 * gpus()[0].l2_bytes / size), MOST_SETS))]
        for name, program in programs.items():
            if isinstance(program, mlsysc.Error):
                rows[name] = {"error": str(program)}
                continue
            calls = [_call(race, inputs, name) for inputs in sets]
            if program is None:
                calls[0]()
                ops.warm_up()
            else:
                calls = [alone(call, program) for call in calls]
            ours, *other = race.errors(calls[0](), *sets[0])
            if ours < race.most_error:
                rows[name] = {
                    "relative_error": ours / other[0] if other else None,
                    "spills": _spills(program),
                }
                contenders[name] = _contender(calls, stream)
            else:
                rows[name] = {"error": f"wrong result: its error is {ours:g}"}
        peer = _contender([race.peer(*inputs) for inputs in sets], stream)
    comparison = timing.compare({**contenders, PEER: peer}, peer=PEER, seconds=seconds)
    for name in contenders:
        rows[name] |= {
            "microseconds": 1e6 * comparison.seconds[name],
            "tera": race.work / comparison.seconds[name] / 1e12,
            "peer_microseconds": 1e6 * comparison.seconds[PEER],
            "ratio": comparison.ratio(name),
            "noise": comparison.noise,
        }
    return rows


def _line(row: dict[str, Any]) -> str:
    if "error" in row:
        return "{case:36}{name}: {error}".format(**row)
    figures = "{case:36}{microseconds:9.1f} {tera:7.4g} {peer_microseconds:8.1f} {ratio:6.3f} {noise:5.1%}"
    relative = f"{row['relative_error']:5.2f}" if row["relative_error"] else "    -"
    return f"{figures.format(**row)} {relative} {row['spills'] or 0:6}  {row['name']}"


def run(races: Sequence[Race], parser: argparse.ArgumentParser, quick: Sequence[str] = ()) -> int:
    """`quick` names the cases that stand for all."""
    parser.add_argument("--group", action="append", choices=sorted({race.group for race in races}))
    parser.add_argument("--quick", action="store_true", help="a few cases, a tenth of the time each")
    options = parser.parse_args()
    need_gpu()
    import torch

    torch.manual_seed(0)
    races = [race for race in races if race.group in (options.group or [race.group])]
    races = [race for race in races if any(text in race.name for text in options.only or [""])]
    races = [race for race in races if race.name in quick or not (options.quick and quick) or options.only]
    names, rows = options.schedule or ["default"], []
    compiled = _compile(races, names)
    print(
        gpus()[0].name, f"{'case':36}       us  Tera/s  peer us  ratio noise error spills  schedule", sep="\n"
    )
    for race in races:
        programs = {name: compiled.get((race, name)) for name in names}
        try:
            measured = _measure(race, programs, options.seconds / (10 if options.quick else 1))
        except Exception as failure:  # A peer can raise anything, and the other cases should still run.
            measured = {name: {"error": f"{type(failure).__name__}: {failure}"} for name in names}
        for name, row in measured.items():
            rows.append({"group": race.group, "case": race.name, "name": name, **row})
            print(_line(rows[-1]), flush=True)
    for line in summarize(rows):
        print("{group}: geometric mean {geometric_mean:.3f}, least {least:.3f}  {name}".format(**line))
    if options.json:
        options.json.write_text(json.dumps({"gpu": gpus()[0].name, "rows": rows}, indent=1) + "\n")
    return int(any("error" in row for row in rows))
