"""Time the nine rungs of the ladder at 4096 x 4096 x 4096 beside cuBLAS, and draw them.

    python bench/ladder.py --json ladder.json --svg ladder.svg    # needs a GPU and a CUDA build of PyTorch
    python bench/ladder.py --read ladder.json --svg ladder.svg    # draws and prints an earlier result

The table is printed as Markdown.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from gemm import Gemm, machine, measure_all

from mlsysc.passes.heuristic.rungs import TITLES
from mlsysc.tools.chart import Bar, bar_chart

CASE = Gemm("ladder", (4096, 4096, 4096))


def measure(rungs: list[int], seconds: float) -> dict[str, Any]:
    (rows,) = measure_all([CASE], {f"{rung}. {TITLES[rung]}": {"rung": rung} for rung in rungs}, seconds)
    return {**machine(), "rows": rows}


def _speed(tflops: float) -> str:
    return f"{tflops:.0f}" if tflops >= 100 else f"{tflops:.3g}"


def _peer(result: dict[str, Any]) -> dict[str, Any]:
    """cuBLAS as one more row."""
    microseconds = next(row["peer_microseconds"] for row in result["rows"] if "error" not in row)
    return {
        "name": "cuBLAS",
        "microseconds": microseconds,
        "tflops": CASE.flops / microseconds / 1e6,
        "ratio": 1,
    }


def table(result: dict[str, Any]) -> str:
    lines = ["| Rung | us | TFLOP/s | Of cuBLAS | Schedule |", "|---|---:|---:|---:|---|"]
    for row in (*result["rows"], _peer(result)):
        if "error" in row:
            cells = ["", "", "", " ".join(row["error"].split())]
        else:
            schedule = f"`{row['schedule']}`" if row.get("schedule") else ""
            cells = [f"{row['microseconds']:,.1f}", _speed(row["tflops"]), f"{row['ratio']:.3f}", schedule]
        lines.append(f"| {' | '.join([row['name'], *cells])} |")
    return "\n".join(lines)


def chart(result: dict[str, Any]) -> str:
    bars = [
        Bar(row["name"], 0, "failed")
        if "error" in row
        else Bar(row["name"], row["tflops"], _speed(row["tflops"]), row["name"] == "cuBLAS")
        for row in (*result["rows"], _peer(result))
    ]
    subtitle = f"TFLOP/s at {' x '.join(map(str, CASE.shape))}, {CASE.dtype}, on {result['gpu']}"
    return bar_chart("One matmul, nine schedules", subtitle, bars)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--read", type=Path, metavar="FILE", help="take the result from here, and time nothing"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the result here")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write the chart here")
    parser.add_argument(
        "--rung", action="append", type=int, choices=TITLES, help="repeatable; the default is all"
    )
    parser.add_argument("--seconds", type=float, default=3.0, help="GPU time for all rungs together")
    options = parser.parse_args()

    if options.read:
        result = json.loads(options.read.read_text())
    else:
        result = measure(options.rung or list(TITLES), options.seconds)
    errors = [row["error"] for row in result["rows"] if "error" in row]
    if len(errors) == len(result["rows"]):
        sys.exit(errors[0])
    print(table(result))
    if options.json:
        options.json.write_text(json.dumps(result, indent=1) + "\n")
    if options.svg:
        options.svg.write_text(chart(result))
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
