"""The file of timings that `sample_schedules.py` writes and `fit_model.py` reads.

It is CSV. A row with a card and a shape has cuBLAS's microseconds, and those below it the schedules that ran
beside that. A schedule is its values for `KEYS`, and an empty cell is a key that it leaves open.
"""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from products import PEER

from mlsysc.dialects.schedule import Schedule

COMMITTED = Path(__file__).with_suffix(".csv")
KEYS = ("tile", "cluster", "split_k", "cluster_sum", "raster", "ping_pong", "consumers")


class Race(NamedTuple):
    card: str
    shape: tuple[int, ...]
    peer: float
    times: dict[Schedule, float]


def append(path: Path, card: str, shape: Sequence[int], times: Mapping[str, float]) -> None:
    """`times` has microseconds by schedule, and for the peer."""
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, ["us", "card", "shape", *KEYS], lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        model = re.search(r"[A-Z]+\d+", card)
        writer.writerow(
            {"us": times[PEER], "card": model[0] if model else card, "shape": "x".join(map(str, shape))}
        )
        for name in (name for name in times if name != PEER):
            writer.writerow({"us": times[name], **dict(key.split("=") for key in name.split(","))})


def read(path: Path) -> list[Race]:
    races = []
    for row in csv.DictReader(path.read_text().splitlines()):
        if row["shape"]:
            races.append(Race(row["card"], tuple(map(int, row["shape"].split("x"))), float(row["us"]), {}))
        else:
            schedule = Schedule.parse(",".join(f"{key}={row[key]}" for key in KEYS if row[key]))
            races[-1].times[schedule] = float(row["us"])
    return races
