"""What `mlsysc profile` costs: a 4096 x 4096 x 4096 matmul with the profiler, beside the same without.

python bench/profiler.py [--json profiler.json]    # needs a GPU
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from gemm import Gemm

from mlsysc.compiler.check import random_arguments
from mlsysc.compiler.driver import build
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.runtime import gpus, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.workload import Workload
from mlsysc.tools.profile import DEFAULT_CTAS, with_profiler

CASE = Gemm("profiler", (4096, 4096, 4096))
PLAIN = "no profiler"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--seconds", type=float, default=2.0, help="GPU time for all contenders together")
    options = parser.parse_args()
    if not gpus():
        sys.exit(f"error: this benchmark needs a GPU: {why_no_gpu()}")

    settings = {PLAIN: Options()}
    settings |= {f"--ctas={ctas}": with_profiler(Options(), ctas) for ctas in (DEFAULT_CTAS, gpus()[0].sms)}
    programs = {name: build(Source.of(CASE.source()), each) for name, each in settings.items()}
    arguments = random_arguments(programs[PLAIN])
    workloads = {name: Workload(program, arguments) for name, program in programs.items()}
    results = [each.to_numpy(each.run(programs[name])[0]) for name, each in workloads.items()]
    if not all(np.array_equal(result, results[0]) for result in results):
        sys.exit("error: the profiler changed the result")

    contenders = {name: each.contender(programs[name]) for name, each in workloads.items()}
    comparison = timing.compare(contenders, peer=PLAIN, seconds=options.seconds)
    rows = {
        name: {"microseconds": 1e6 * seconds, "cost": seconds / comparison.seconds[PLAIN] - 1}
        for name, seconds in comparison.seconds.items()
    }
    print(f"{gpus()[0].name}, noise {comparison.noise:.1%}")
    for name, row in rows.items():
        print("{:<12} {microseconds:7.1f} us {cost:+7.1%}".format(name, **row))
    if options.json:
        report = {"gpu": gpus()[0].name, "noise": comparison.noise, "rows": rows}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
