"""Time every case of `cases.py` on a GPU, for `accuracy.py` and the tests of `mlsysc estimate`.

    python bench/estimates/measure.py bench/estimates/measured.json

It keeps the programs beside the times. It compiles on all cores, and takes about two minutes with 16.
It needs PyTorch.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import timed
import torch
from cases import CASES, Case, Shapes

import mlsysc
from mlsysc.compiler.parallel import Compilers
from mlsysc.runtime import Program, timing
from mlsysc.runtime.workload import Workload

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "i8": torch.int8,
    "i32": torch.int32,
}
SCALAR = 0.1


def arguments(program: Program, shapes: Shapes) -> list[Any]:
    def draw(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if dtype.is_floating_point:
            return torch.randn(shape, dtype=dtype, device="cuda")
        return torch.randint(16, shape, dtype=dtype, device="cuda")

    pairs = zip(program.spec.arguments, shapes, strict=True)
    return [
        draw(shape, TYPES[value.dtype.name]) if isinstance(shape, tuple) else shape or SCALAR
        for value, shape in pairs
    ]


def measure(
    case: Case, size: tuple[int, ...], programs: dict[str, Program], seconds: float
) -> dict[str, float]:
    first = next(iter(programs.values()))
    workload = Workload(first, arguments(first, case.shapes(*size)))
    contenders = {name: workload.contender(program) for name, program in programs.items()}
    # A contender that leaves the card idle for long would cool it down for the others.
    slow = [name for name in contenders if name in ("rung=1", "rung=2")]
    times: dict[str, float] = {}
    for names in filter(None, (slow, [name for name in contenders if name not in slow])):
        chosen = {name: contenders[name] for name in names}
        times |= timing.compare(chosen, seconds=seconds * len(names)).seconds
    return {name: round(1e6 * each, 2) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=0.07, help="of GPU time, for each pair")
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=list(CASES))
    options, start = parser.parse_args(), time.monotonic()
    cases = {name: CASES[name] for name in options.kernels}
    rows: list[dict[str, Any]] = []
    kept: dict[str, dict[str, Program]] = {}
    with Compilers(timeout=40) as compilers:
        builds = {
            name: {str(choice): compilers.submit(*case.job(choice)) for choice in case.choices}
            for name, case in cases.items()
        }
        for name, case in cases.items():
            refused = {
                choice: build.exception() for choice, build in builds[name].items() if build.exception()
            }
            for choice, failure in refused.items():
                print(f"{name}, {choice}: {str(failure).splitlines()[0]}", file=sys.stderr)
            programs = {
                choice: build.result() for choice, build in builds[name].items() if choice not in refused
            }
            kept[name] = programs
            for size in case.sizes if programs else []:
                try:
                    times = measure(case, size, programs, options.seconds)
                except mlsysc.Error as failure:
                    print(f"{name}, {size}: {failure}", file=sys.stderr)
                    continue
                rows.append({"kernel": name, "size": size, "microseconds": times})
            lines = ",\n".join(map(json.dumps, rows))
            options.output.write_text(
                f'{{"gpu": {json.dumps(torch.cuda.get_device_name())}, "rows": [\n{lines}\n]}}\n'
            )
    timed.save(timed.beside(options.output), kept)
    print(f"{sum(len(row['microseconds']) for row in rows)} pairs in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
