"""How long the simulator takes for a matmul with the checker on, and how much memory.

    python bench/simulator.py [--sizes 256 512 1024] [--schedule=KEY=VALUE,...] [--json simulator.json]

Each size runs in a fresh process, so that its peak memory, which includes the compiler's, is its own.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import mlsysc

SOURCE = """
func.func @matmul(%a: !half, %b: !half) -> !single {
  %zero = arith.constant dense<0.0> : !single
  %c = linalg.matmul ins(%a, %b : !half, !half) outs(%zero : !single) -> !single
  return %c : !single
}
"""
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(size: int, schedule: str | None) -> dict[str, Any]:
    aliases = f"!half = tensor<{size}x{size}xf16>\n!single = tensor<{size}x{size}xf32>"
    program = mlsysc.compile(aliases + SOURCE, target="sm_90a", schedule=schedule)
    a, b = np.random.default_rng(0).integers(-3, 4, (2, size, size)).astype(np.float16)
    wall, processor = time.perf_counter(), time.process_time()
    c = program(a, b, device="sim")
    result = {
        "size": size,
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - processor,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT / 1e6,
        "instructions": sum(counters.instructions for counters in program.last_run.counters),
    }
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 512, 1024])
    parser.add_argument("--schedule")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    print("M=N=K  seconds  CPU seconds  peak MB  warp instructions  CPU s per GFLOP")
    results = []
    for size in options.sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(row := pool.submit(measure, size, options.schedule).result())
        print(
            f"{size:5} {row['seconds']:8.2f} {row['cpu_seconds']:12.2f} {row['peak_mb']:8.0f} "
            f"{row['instructions']:18,} {row['cpu_seconds'] / (2 * size**3 / 1e9):16.2f}"
        )
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
