"""Turns the JSON of race.py into the table and the chart of the docs.

python bench/natural/report.py race.json docs/natural.svg
"""

import argparse
import json
from pathlib import Path

from mlsysc.tools.chart import Bar, bar_chart


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    groups = list(json.loads(options.results.read_text()).values())

    print("| Kernel | us | Triton's us | Ratio |\n|---|---:|---:|---:|")
    for group in groups:
        for name, case in group["cases"].items():
            print(f"| `{name}` | {case['ours_us']} | {case['peer_us']} | {case['ratio']:.3f} |")
        print(f"| Geometric mean | | | **{group['geometric_mean']:.3f}** |")

    cases = sorted(groups[0]["cases"].items(), key=lambda item: -item[1]["ratio"])
    bars = [Bar(name, case["ratio"], f"{case['ratio']:.2f}") for name, case in cases]
    subtitle = f"Speed over the same algorithm in tuned Triton, on an {cases[0][1]['card']}"
    peer = Bar("Triton", 1, "1.00", is_peer=True)
    options.chart.write_text(bar_chart("Ten kernels, written the natural way", subtitle, [*bars, peer]))


if __name__ == "__main__":
    main()
