"""Tune each shape of the GEMM suite, then time the winner and the default beside cuBLAS.

    python bench/tuned.py [--budget 60] [--group small]... [--shape MxNxK]... [--json FILE]

The winner is timed afresh, so the luck of the search does not count. No tuning record is read or written.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from gemm import HEADER, SUITE, Gemm, _shape, format_row, machine, measure
from products import need_gpu

import mlsysc

GROUPS = [group for group in SUITE if group != "dual"]
TIMEOUT = 10.0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--group", action="append", choices=GROUPS, help="repeatable; the default is all")
    parser.add_argument("--shape", action="append", type=_shape, metavar="MxNxK", help="repeatable")
    parser.add_argument("--budget", type=float, default=60.0, help="seconds of tuning for each shape")
    parser.add_argument("--seconds", type=float, default=1.0, help="GPU time for each final comparison")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    need_gpu()

    groups = options.group or ([] if options.shape else GROUPS)
    cases = [Gemm(group, shape) for group in groups for shape in SUITE[group]]
    rows: list[dict[str, Any]] = []
    print(machine()["gpu"], HEADER, sep="\n")
    for case in cases + [Gemm("given", shape) for shape in options.shape or []]:
        started = time.monotonic()
        tuning = mlsysc.tune(case.source(), seconds=options.budget, save=False)
        search = {"search_seconds": time.monotonic() - started, "candidates": len(tuning.candidates)}
        programs = {"default": mlsysc.compile(case.source(), tuned=False), "tuned": tuning.program}
        default, tuned = measure(case, programs, options.seconds, TIMEOUT)
        remark = " ({}; {candidates} tried in {search_seconds:.0f} s)".format(
            tuning.schedule or "default", **search
        )
        print(format_row(default), format_row(tuned) + remark, sep="\n", flush=True)
        for each in tuning.candidates:
            if each.outcome in ("wrong", "failed"):
                print(f"  {each.outcome}: {each.schedule}: {each.detail}")
        rows += [default, tuned | search]
    if any("error" in row for row in rows):
        return 1
    for name in ("default", "tuned"):
        ratios = [row["ratio"] for row in rows if row["name"] == name]
        print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")
    if options.json:
        options.json.write_text(json.dumps({**machine(), "rows": rows}, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
