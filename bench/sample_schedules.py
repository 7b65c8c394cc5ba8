"""Time many schedules of many random GEMMs, for `fit_model.py`.

    python bench/sample_schedules.py timings.csv [--seed 100] [--shapes 100] [--schedules 30]

Two shapes in three are layers of real models, and the others are any sizes. Half of a shape's schedules are
the heuristic's best, and the others are drawn from further down its ranking. It needs a GPU and PyTorch.
"""

import argparse
import itertools
import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gemm import PEER, Gemm
from gemm_timings import append
from mlir import ir
from models import MOST_TOKENS, layers
from products import need_gpu

import mlsysc
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import Compilers
from mlsysc.compiler.source import Source
from mlsysc.dialects import context
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import find_target
from mlsysc.passes.heuristic.gemm import ranked_schedules
from mlsysc.passes.heuristic.gemm_options import Contraction
from mlsysc.runtime import Program, gpus, timing
from mlsysc.runtime.workload import Workload

Shape = tuple[int, int, int]
TARGET = "sm_90a"
MOST_FLOPS = 6e11
"""About a millisecond. Larger products teach nothing new."""
GRAPH_SECONDS = 0.0004
"""Shorter than in a benchmark. The gap between two graphs adds the same percent to every schedule."""
REACH = 4
"""The drawn schedules are among this many times as many."""


def shapes(chance: random.Random) -> Iterator[Shape]:
    def between(low: int, high: int, step: int = 1) -> int:
        return round(2 ** chance.uniform(math.log2(low), math.log2(high)) / step) * step

    while True:
        m = between(1, 64) if chance.random() < 0.15 else between(64, MOST_TOKENS)
        if chance.random() < 2 / 3:
            n, k = chance.choice(sorted(layers().values()))
        else:
            n, k = (
                between(256, 16384, chance.choice((8, 256))),
                between(256, 32768, chance.choice((8, 256, 256))),
            )
        if 2 * m * n * k <= MOST_FLOPS:
            yield m, n, k


def candidates(shape: Shape, count: int, chance: random.Random) -> list[Schedule]:
    with context(), ir.Location.unknown():
        problem = Contraction(1, *shape, ir.BF16Type.get(), k_major=(True, True))
        options = ranked_schedules(problem, find_target(TARGET), Schedule())
    rest = options[count // 2 : REACH * count]
    return [*options[: count // 2], *chance.sample(rest, min(count // 2, len(rest)))]


def _source() -> Source:
    """One program serves all the shapes. They are aligned, so it needs no other variant."""
    text = Gemm("", (0, 0, 0), dynamic=True).source()
    return Source.of(str(text).replace("> {\n", '> attributes {mlsysc.variant = "aligned"} {\n', 1))


def _measure(shape: Shape, programs: Mapping[str, Program]) -> dict[str, float]:
    case = Gemm("", shape)
    workload = Workload(next(iter(programs.values())), case.random_arguments())
    contenders = {PEER: workload.torch_contender(case.with_torch)}
    contenders |= {name: workload.contender(program) for name, program in programs.items()}
    # Large products meet the power limit, whose swings take many rounds to average out.
    seconds = (0.004 + 0.04 * case.flops / MOST_FLOPS) * len(contenders)
    times = timing.compare(contenders, peer=PEER, seconds=seconds, graph_seconds=GRAPH_SECONDS).seconds
    return {name: round(1e6 * each, 2) for name, each in times.items()}


def sample(work: Mapping[Shape, Sequence[Schedule]], output: Path, seconds: float) -> None:
    """Append the timings of each shape, until the time is up."""
    deadline, source = time.monotonic() + seconds, _source()
    with Compilers() as compilers:
        names = dict.fromkeys(str(schedule) for schedules in work.values() for schedule in schedules)
        builds = {name: compilers.submit(source, Options(TARGET, name, tuned=False)) for name in names}
        for shape, schedules in work.items():
            if time.monotonic() > deadline:
                return
            built = {name: builds[name] for name in map(str, schedules)}
            refused = {name for name, build in built.items() if isinstance(build.exception(), mlsysc.Error)}
            programs = {name: build.result() for name, build in built.items() if name not in refused}
            append(output, gpus()[0].name, shape, _measure(shape, programs))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--shapes", type=int, default=100)
    parser.add_argument("--schedules", type=int, default=30, help="for each shape")
    parser.add_argument("--seconds", type=float, default=300, help="stop after this long")
    options = parser.parse_args()
    need_gpu()
    chance = random.Random(options.seed)
    drawn = list(itertools.islice(shapes(chance), options.shapes))
    sample(
        {shape: candidates(shape, options.schedules, chance) for shape in drawn},
        options.output,
        options.seconds,
    )


if __name__ == "__main__":
    main()
