"""Reads a profiled program's rows as tracks of spans, and writes them as a trace that Perfetto opens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlsysc.passes.profile.records import HEADER_ROWS, LAUNCH_KEY, Clocks, Span, Summary

UNWRITTEN = -1
"""What a result holds before a kernel writes it."""
_WORD = 2**32
_NANOSECONDS_PER_MICROSECOND = 1000


@dataclass(frozen=True)
class Track:
    """One warpgroup of one CTA. Spans count cycles from the start of its role."""

    kernel: str
    cta: int
    sm: int
    name: str
    clocks: Clocks
    spans: tuple[Span, ...]
    dropped: int
    sites: Sequence[Mapping[str, str]]

    @property
    def cycles(self) -> int:
        return (self.clocks.last_cycle - self.clocks.first_cycle) % _WORD

    @property
    def nanoseconds(self) -> int:
        return (self.clocks.last_nanosecond - self.clocks.first_nanosecond) % _WORD

    @property
    def recorded_cycles(self) -> int:
        """The time up to the last span, if later ones found no row."""
        return self.spans[-1].last_cycle if self.dropped else self.cycles


def read_tracks(launches: Sequence[Mapping[str, Any]], rows: NDArray[np.int32]) -> list[Track]:
    """The tracks that ran, given the manifest's launches of the variant that ran."""
    tracks = []
    for launch, ctas in zip(launches, rows, strict=False):
        names, sites = launch[LAUNCH_KEY]["tracks"], launch[LAUNCH_KEY]["sites"]
        for cta, number in np.ndindex(len(ctas), len(names)):
            own = ctas[cta, number]
            summary, clocks = Summary(*own[0, :2].tolist()), Clocks(*own[1].tolist())
            if summary.spans == UNWRITTEN:
                continue
            spans = tuple(
                Span((first - clocks.first_cycle) % _WORD, (last - clocks.first_cycle) % _WORD, site)
                for first, last, site, _ in own[HEADER_ROWS:][: summary.spans].tolist()
            )
            dropped = summary.spans - len(spans)
            tracks.append(
                Track(launch["kernel"], cta, summary.sm, names[number], clocks, spans, dropped, sites)
            )
    return tracks


def shares(tracks: Sequence[Track]) -> dict[str, dict[str, dict[str, float]]]:
    """For each kernel and each name of a track, the part of the time that goes to work and to each wait."""
    cycles: dict[str, dict[str, Counter[str]]] = {}
    for track in tracks:
        counts = cycles.setdefault(track.kernel, {}).setdefault(track.name, Counter())
        counts["work"] += track.recorded_cycles
        for first, last, site in track.spans:
            if track.sites[site]["kind"] == "wait":
                counts[track.sites[site]["name"]] += last - first
                counts["work"] -= last - first
    return {
        kernel: {
            name: {what: count / max(counts.total(), 1) for what, count in counts.most_common()}
            for name, counts in names.items()
        }
        for kernel, names in cycles.items()
    }


def perfetto(tracks: Sequence[Track], description: str) -> dict[str, Any]:
    """The Trace Event Format: a process for each CTA, and a thread for each of its warpgroups."""
    events: list[dict[str, Any]] = []
    processes: dict[tuple[str, int], tuple[int, Track]] = {}
    period = sum(track.nanoseconds for track in tracks) / max(sum(track.cycles for track in tracks), 1)
    for thread, track in enumerate(tracks, 1):
        process, first = processes.setdefault((track.kernel, track.cta), (thread, track))
        where = {"pid": process, "tid": thread}
        if first is track:
            title = f"{track.kernel} CTA {track.cta} (SM {track.sm})"
            events.append({"ph": "M", "name": "process_name", **where, "args": {"name": title}})
        events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": track.name}})
        # SMs share only the coarse nanoseconds. Within one, cycles align the tracks exactly.
        start: float = _since(tracks[0].clocks.first_nanosecond, first.clocks.first_nanosecond)
        start += period * _since(first.clocks.first_cycle, track.clocks.first_cycle)
        whole = {"name": track.name, "kind": "work", "source": ""}
        ordered = sorted(track.spans, key=lambda span: (span.first_cycle, -span.last_cycle))
        for begin, end, site in [(0, track.cycles, whole), *((b, e, track.sites[s]) for b, e, s in ordered)]:
            times = {"ts": round(start + period * begin), "dur": round(start + period * end)}
            times["dur"] -= times["ts"]  # Rounded first, so that spans still nest.
            details = {"cycles": end - begin, "source": site["source"]}
            events.append(
                {"ph": "X", "name": site["name"], "cat": site["kind"], **where, **times, "args": details}
            )
    spans = [event for event in events if event["ph"] == "X"]
    origin = min((event["ts"] for event in spans), default=0)
    for event in spans:
        event["ts"] = (event["ts"] - origin) / _NANOSECONDS_PER_MICROSECOND
        event["dur"] /= _NANOSECONDS_PER_MICROSECOND
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"device": description}}


def _since(earlier: int, later: int) -> int:
    """The signed difference of two counters that wrap."""
    return (later - earlier + _WORD // 2) % _WORD - _WORD // 2
