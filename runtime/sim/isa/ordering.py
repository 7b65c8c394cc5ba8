"""Release, acquire and fences on ordinary memory (PTX ISA chapter 8, and 9.7.13.4)."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..memory import Region
from ..paths import Wait
from ..races import FENCED_GLOBAL, FENCED_SHARED, Clock, fence_proxy, join
from ..values import Array

# A scope is the number of levels that it reaches, out of CTA, cluster and device.
SCOPES = {"cta": 1, "cluster": 2, "gpu": 3, "sys": 3, "gl": 3}
DEVICE = SCOPES["gpu"]

_Released = dict[int, Clock]  # By the CTA, cluster or device within which it can be acquired.


@dataclass
class Fences:
    """A fence turns the relaxed writes after it into releases, and the reads before it into acquires."""

    released: list[Clock] = field(default_factory=lambda: [{}, {}, {}])  # By level.
    observed: list[Clock] = field(default_factory=lambda: [{}, {}, {}])
    last_polled: dict[object, bytes] = field(default_factory=dict)


def _domains(warp: Warp) -> tuple[int, int, int]:
    return warp.cta.agent, warp.cta.cluster.agent, 0


@dataclass(frozen=True)
class Ordering:
    """The semantics and scope of an access that is not weak."""

    acquires: bool
    releases: bool
    scope: int

    @staticmethod
    def parse(d: Decoder, always_strong: bool = False) -> Ordering | None:
        d.ignore("weak", "mmio")
        semantics = d.option("relaxed", "volatile", "acquire", "release", "acq_rel")
        scope = SCOPES.get(d.option(*SCOPES), DEVICE)
        if not semantics and not always_strong:
            return None
        return Ordering(semantics in ("acquire", "acq_rel"), semantics in ("release", "acq_rel"), scope)

    def read(self, warp: Warp, region: Region, offsets: Array) -> None:
        found = (region.released.get(offset) for offset in offsets.tolist())
        observed = warp.unit(Fences).observed
        for released in {id(released): released for released in found if released}.values():
            for level, domain in enumerate(_domains(warp)[: self.scope]):
                if domain in released:
                    join(warp.clock if self.acquires else observed[level], released[domain])

    def write(self, warp: Warp, region: Region, offsets: Array, continues: bool, wakes: bool = True) -> None:
        """An atomic `continues` the releases that it overwrites; a store ends them."""
        if wakes:
            warp.machine.wake_memory_pollers()
        if not warp.machine.config.check:
            return
        clocks = [warp.release()] * DEVICE if self.releases else warp.unit(Fences).released
        own = {
            domain: clock
            for domain, clock in zip(_domains(warp)[: self.scope], clocks, strict=False)
            if clock
        }
        merged: dict[int, tuple[_Released, _Released]] = {}
        for offset in set(offsets.tolist()):
            if not (continues and (earlier := region.released.get(offset))):
                region.released[offset] = own
                continue
            if id(earlier) not in merged:
                merged[id(earlier)] = earlier, _merge(earlier, own)
            region.released[offset] = merged[id(earlier)][1]


def _merge(earlier: _Released, own: _Released) -> _Released:
    result = earlier | own
    for domain in own.keys() & earlier.keys():
        result[domain] = earlier[domain].copy()
        join(result[domain], own[domain])
    return result


def poll(warp: Warp, region: Region, offsets: Array, seen: Array) -> Wait | None:
    """Put lanes to sleep that read the same value from the same place as last time."""
    polled, key = warp.unit(Fences).last_polled, offsets.tobytes() + seen.tobytes()
    if polled.get(warp.op) != key:
        polled[warp.op] = key
        return None
    value = int.from_bytes(seen[0].tobytes(), "little")
    return warp.machine.poll(
        warp, lambda: f"for {region.describe(offsets.item(0))} to change from {value}", True
    )


@instruction("fence", "membar")
def fence(d: Decoder) -> Run:
    semantics = d.option("sc", "acq_rel", "acquire", "release")
    scope = SCOPES[d.choice(*SCOPES)]
    d.ignore("mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    d.operands(0)

    def run(warp: Warp, lanes: int) -> None:
        fences = warp.unit(Fences)
        if semantics != "release":
            for observed in fences.observed[:scope]:
                join(warp.clock, observed)
        if semantics != "acquire":
            fences.released[:scope] = [warp.release()] * scope

    return run


@instruction("fence.proxy", "membar.proxy")
def proxy_fence(d: Decoder) -> Run:
    proxy = d.choice("async", "async::generic", "alias", "tensormap::generic")
    spaces = {"shared": [FENCED_SHARED], "global": [FENCED_GLOBAL]}.get(
        d.space(), [FENCED_SHARED, FENCED_GLOBAL]
    )
    d.ignore(*SCOPES, "acquire", "release", "sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    if not proxy.startswith("async"):
        return lambda warp, lanes: None

    def run(warp: Warp, lanes: int) -> None:
        for fenced in spaces:
            fence_proxy(warp.clock, fenced)
        warp.clock[warp.agent] += 1

    return run
