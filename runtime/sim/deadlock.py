"""Reports for kernels that never finish: who waits for what."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from .grid import Cluster, Cta, Warp
from .hazards import Place, Violation
from .values import lane_indices

_MAX_NOTES = 12


def listing(noun: str, numbers: Iterable[int]) -> str:
    """Such as "warps 0-3, 8"."""
    ordered = sorted(set(numbers))
    runs = [[n for _, n in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}{'s' * (len(ordered) > 1)} {text}"


def _state(cta: Cta) -> list[tuple[Place | None, str]]:
    """A sentence for each group of warps that do the same, those that wait first."""
    ops = cta.machine.program.ops
    groups: dict[tuple[Place | None, str, str], list[int]] = {}
    for warp in cta.warps:
        sleeping = [path for path in warp.paths if path.wait and not path.wait.over]
        for path in sleeping or warp.paths:
            if path.wait and sleeping:
                place, doing = ops[path.pc - 1].place, f"waiting {path.wait.describe()}"
            elif missing := path.missing & warp.live:
                place = ops[path.pc].place
                doing = f"waiting at {place.opcode} for {listing('lane', lane_indices(missing).tolist())}"
            else:
                place, doing = None, "still running"
            groups.setdefault((place, warp.role, doing), []).append(warp.index)
        if not warp.paths:
            groups.setdefault((None, warp.role, "exited"), []).append(warp.index)
    sentences = [
        (place, f"{listing('warp', warps)}{role} of {cta.name}: {doing}")
        for (place, role, doing), warps in groups.items()
    ]
    return sorted(sentences, key=lambda sentence: sentence[0] is None)


def _notes(states: list[tuple[Place | None, str]]) -> list[str]:
    notes = [place.note(text) if place else text for place, text in states]
    hidden = len(notes) - _MAX_NOTES
    return notes if hidden <= 0 else [*notes[:_MAX_NOTES], f"and {hidden} more groups of warps"]


def deadlock(running: list[Cluster], kept_out: int) -> Violation:
    """`kept_out` counts the clusters for which the device has no room."""
    clusters = sorted(running, key=lambda cluster: cluster.position[::-1])
    states = [state for cluster in clusters for cta in cluster.ctas for state in _state(cta)]
    notes = _notes(states)
    if kept_out:
        notes.append(f"{kept_out} clusters of the grid cannot start until one of these {len(clusters)} exits")
    place = next((place for place, _ in states if place), None)
    return Violation("deadlock", "every warp that has not exited is waiting", *notes, place=place)


def endless_loop(warp: Warp) -> Violation:
    return Violation(
        "endless-loop",
        f"{warp.name} is still running after {warp.machine.config.patience:,} instructions in which "
        "no warp exited or used a new address of global memory",
        *_notes(_state(warp.cta)),
        "if the loop does end, pass a larger patience= to sim.launch",
        place=warp.op.place,
    )
