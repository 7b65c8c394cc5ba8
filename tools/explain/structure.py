"""Pictures of a kernel's roles and rings, and of its shared memory."""

from collections.abc import Iterator, Mapping
from typing import Any

from mlsysc.compiler.messages import counted
from mlsysc.tools.explain.facts import Kernel, Ring, Role
from mlsysc.tools.explain.markup import COLOURS, Content, box, label, picture, size_text, table, tag

WIDTH = 900
ROLE_WIDTH, ROLE_GAP, ROLE_HEIGHT = 230, 24, 76
RING_WIDTH, RING_PITCH, RING_HEIGHT = 290, 104, 80
SLOT, MOST_SLOTS = 24, 10
BAR_HEIGHT = 44
_ENGINES = {"tma": "TMA", "async": "cp.async", "sync": "loads", "write": "registers"}


def _role(role: Role, x: float, height: float, first_warp: int) -> Iterator[Content]:
    warps = f"warps {first_warp} to {first_warp + role.warps - 1}"
    yield tag("line.life", x1=x + ROLE_WIDTH / 2, x2=x + ROLE_WIDTH / 2, y1=ROLE_HEIGHT, y2=height)
    yield box("role", x, 1, ROLE_WIDTH, ROLE_HEIGHT, role.name)
    yield label("strong", x + 12, 24, role.name, 26)
    yield label("dim", x + 12, 44, warps + (f", {role.registers} registers" if role.registers else ""))
    yield label("dim", x + 12, 63, ", ".join(role.activities), 34)


def _arrow(kind: str, start: float, end: float, y: float) -> Iterator[Content]:
    back = -9 if end > start else 9
    yield tag(f"line.{kind}", x1=start, x2=end + back, y1=y, y2=y)
    yield tag(f"path.{kind}", d=f"M{end},{y} l{back},-5 v10 z")


def _ring(ring: Ring, colour: int, x: float, y: float, centres: list[float]) -> Iterator[Content]:
    yield box("ring", x, y, RING_WIDTH, RING_HEIGHT, ring.name)
    yield label("strong", x + 12, y + 20, f"{ring.name}: {counted(ring.depth, 'slot')}", 34)
    yield label("dim", x + 12, y + 38, " + ".join(buffer.type for buffer in ring.buffers), 44)
    for slot in range(min(ring.depth, MOST_SLOTS)):
        yield box(f"slot.c{colour}", x + 12 + slot * (SLOT + 3), y + 47, SLOT, SLOT)
    for role in ring.producers:
        yield _arrow("fills", centres[role], x, y + 22)
        engines = " and ".join(_ENGINES[engine] for engine in ring.engines)
        yield label(
            "dim",
            centres[role] + 8,
            y + 15,
            f"fills from {engines}" if "write" in ring.engines else f"fills by {engines}",
        )
    for order, role in enumerate(ring.consumers):
        yield _arrow("reads", x, centres[role], y + 52 + 10 * order)
    if ring.consumers:
        yield label("dim", centres[ring.consumers[-1]] + 14, y + 45, "waits, reads, releases")


def roles_and_rings(kernel: Kernel) -> Content:
    """Each role is a column, and each ring a row with arrows from and to the roles that use it."""
    lefts = [1.0 + position * (ROLE_WIDTH + ROLE_GAP) for position in range(len(kernel.roles))]
    centres = [left + ROLE_WIDTH / 2 for left in lefts]
    ring_left = len(lefts) * (ROLE_WIDTH + ROLE_GAP) + 60.0
    height = ROLE_HEIGHT + 2 + len(kernel.rings) * RING_PITCH
    firsts = [sum(role.warps for role in kernel.roles[:position]) for position in range(len(lefts))]
    roles = [
        _role(role, x, height, first) for role, x, first in zip(kernel.roles, lefts, firsts, strict=True)
    ]
    rings = [
        _ring(ring, position % COLOURS, ring_left, ROLE_HEIGHT + 24 + position * RING_PITCH, centres)
        for position, ring in enumerate(kernel.rings)
    ]
    return picture("roles and rings", ring_left + RING_WIDTH + 2, height, roles, rings)


def shared_map(launch: Mapping[str, Any], limit: int, rings: list[str]) -> Content:
    """A bar as long as the target's shared memory, and a table of its regions."""
    regions = sorted(launch.get("shared", ()), key=lambda region: region["offset"])
    scale = (WIDTH - 2) / max(limit, launch["shared_bytes"])
    bar: list[Content] = [box("free", 1, 1, WIDTH - 2, BAR_HEIGHT, "free")]
    rows = []
    # A ring's buffers share its colour, as in the picture of the roles.
    owners = list(dict.fromkeys([*rings, *(region["name"].rpartition(".")[0] for region in regions)]))
    for region in regions:
        owner = owners.index(region["name"].rpartition(".")[0])
        colour = "barrier" if region["kind"] == "barrier" else f"c{owner % COLOURS}"
        slots = region.get("slots", 1)
        each = region["bytes"] / slots
        for slot in range(slots):
            x, hint = 1 + (region["offset"] + slot * each) * scale, f"{region['name']}, slot {slot}"
            bar.append(box(f"slot.{colour}", x, 1, max(each * scale, 2.0), BAR_HEIGHT, hint))
        name = [tag(f"span.swatch.{colour}"), region["name"]]
        rows.append([name, region["kind"], f"{region['offset']:,}", str(slots), size_text(region["bytes"])])
    bar += [
        label("dim", 1, BAR_HEIGHT + 18, "0"),
        label("dim.end", WIDTH - 1, BAR_HEIGHT + 18, size_text(limit)),
    ]
    return [
        tag("p", f"{size_text(launch['shared_bytes'])} of the {size_text(limit)} that a CTA can have."),
        picture("shared memory", WIDTH, BAR_HEIGHT + 24, bar),
        table(["Region", "Kind", "Offset", "Slots", "Size"], rows) if rows else None,
    ]
