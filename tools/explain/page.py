"""Puts the page together."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib import resources
from typing import Any
from xml.etree.ElementTree import tostring

from mlsysc.compiler.messages import counted
from mlsysc.compiler.ptxas import concerns
from mlsysc.dialects.schedule import KEYS
from mlsysc.dialects.target import TARGETS
from mlsysc.runtime.arguments import type_text
from mlsysc.tools.compile import describe
from mlsysc.tools.explain import layouts, listings, structure
from mlsysc.tools.explain.facts import Facts, Kernel
from mlsysc.tools.explain.markup import Content, size_text, table, tag
from mlsysc.tools.explain.roofline import roofline
from mlsysc.tools.explain.timeline import timeline

GENERATOR = "mlsysc explain"
_HEAD_BYTES = 300


def is_ours(content: bytes) -> bool:
    return f'content="{GENERATOR}"'.encode() in content[:_HEAD_BYTES]


def _kernels(facts: Facts) -> Iterator[tuple[Content, dict[str, Any], Kernel]]:
    """The first variant's launches, each with a heading if there are several."""
    launches = facts.program.manifest["variants"][0]["launches"]
    kernels = facts.kernels if len(facts.kernels) == len(launches) else [Kernel() for _ in launches]
    for launch, kernel in zip(launches, kernels, strict=True):
        yield tag("h3", launch["kernel"]) if len(launches) > 1 else None, launch, kernel


def _overview(facts: Facts) -> Iterator[Content]:
    rows = [
        [
            *(
                str(kernel.get(key, "unknown"))
                for key in ("name", "variant", "threads", "registers", "spill_bytes")
            ),
            size_text(kernel["shared_bytes"]),
        ]
        for kernel in describe(facts.program)["kernels"]
    ]
    yield table(["Kernel", "Variant", "Threads", "Registers", "Bytes spilled", "Shared memory"], rows)
    yield (tag("p.warning", concern) for concern in concerns(facts.program.manifest.get("ptxas", {})))
    if len(facts.program.spec.variants) > 1:
        yield tag("p.dim", "The first variant that suits the arrays runs. The pictures are of the first.")


def _schedule(facts: Facts) -> Iterator[Content]:
    for heading, launch, kernel in _kernels(facts):
        chosen = [item.partition("=")[::2] for item in launch.get("schedule", "").split(",") if item]
        rows = [
            [
                tag("code", f"{key}={value}"),
                kernel.reasons.get(key, "already chosen in the IR"),
                tag("span.dim", KEYS[key].doc if key in KEYS else ""),
            ]
            for key, value in chosen
        ]
        yield heading, table(["Choice", "Why", "Meaning"], rows)
    if remarks := facts.program.remarks:
        yield tag("h3", "What was given up"), (tag("p.warning", remark) for remark in remarks)


def _passes(facts: Facts) -> Iterator[Content]:
    seconds = sum(step.seconds for step in facts.history)
    yield tag(
        "p",
        f"{counted(len(facts.history), 'pass')} took {seconds * 1000:.0f} ms. "
        "Renumbered values do not count as changes.",
    )
    views = tag(
        "span.views", tag("button", "Changes", id="show-changes"), tag("button", "Whole IR", id="show-whole")
    )
    bar = tag("div.bar", tag("span", id="pass-purpose"), views)
    yield tag(
        "div.panes", tag("div.list", id="pass-list"), tag("div.pane", bar, tag("div.code", id="pass-code"))
    )


def _roles(facts: Facts) -> Iterator[Content]:
    for heading, launch, kernel in _kernels(facts):
        yield heading
        if kernel.roles:
            yield structure.roles_and_rings(kernel)
        else:
            rows = [
                [role["name"], str(role["first_warp"]), str(role["warps"])]
                for role in launch.get("roles", ())
            ]
            yield table(["Role", "First warp", "Warps"], rows)


def _shared(facts: Facts) -> Iterator[Content]:
    limit = TARGETS[facts.program.target].shared_bytes
    for heading, launch, kernel in _kernels(facts):
        yield heading, structure.shared_map(launch, limit, [ring.name for ring in kernel.rings])


def _layouts(facts: Facts) -> Iterator[Content]:
    found = {
        layout: makers for kernel in facts.kernels for layout, makers in kernel.layouts.items() if layout.dims
    }
    yield tag(
        "p",
        "Which thread holds each element of a tile. Point at one for its register."
        if found
        else "No pass showed a tile in registers.",
    )
    yield (layouts.in_registers(layout, makers) for layout, makers in found.items())


def _banks(facts: Facts) -> Iterator[Content]:
    buffers = dict.fromkeys(
        each for kernel in facts.kernels for ring in kernel.rings for each in ring.buffers
    )
    if buffers:
        yield tag(
            "p",
            "Each cell is 16 bytes of a buffer's row, numbered by its group of four banks. "
            "An MMA reads a column of cells at once, and cells of one group take turns.",
        )
    yield map(layouts.in_shared_memory, buffers)
    yield tag("h3", "On the simulator")
    if isinstance(facts.simulation, str):
        yield tag("p.lines", facts.simulation)
        return
    shapes, counters = facts.simulation
    conflicts = counted(counters.bank_conflicts.total(), "extra turn")
    moved = size_text(counters.shared_read_bytes + counters.shared_written_bytes)
    yield tag(
        "p", f"Arguments of {shapes} moved {moved} through shared memory, with {conflicts} and no hazard."
    )
    if counters.bank_conflicts:
        rows = [[tag("code", line), f"{count:,}"] for line, count in counters.bank_conflicts.most_common()]
        yield table(["Source line", "Extra turns"], rows)


def _ptx(facts: Facts) -> Iterator[Content]:
    yield tag(
        "p",
        "Click a source line to mark its PTX, or a line of PTX to mark its source. "
        "The badges count lines of PTX.",
    )
    yield tag("div.panes.even", tag("div.code", id="source-code"), tag("div.code", id="ptx-code"))


def render(facts: Facts) -> str:
    program = facts.program
    sections = {
        "kernels": ("Kernels", _overview(facts)),
        "schedule": ("Why this schedule", _schedule(facts)),
        "passes": ("IR after each pass", _passes(facts)),
        "roles": ("Roles and rings", _roles(facts)),
        "shared": ("Shared memory", _shared(facts)),
        "layouts": ("Layouts", _layouts(facts)),
        "banks": ("Bank conflicts", _banks(facts)),
        "ptx": ("PTX", _ptx(facts)),
        "timeline": ("Timeline", timeline(facts.estimate)),
        "roofline": ("Roofline", roofline(program.target, facts.cost)),
    }
    data = listings.passes(facts.history)
    data |= {"source": facts.source.split("\n"), "ptx": listings.located_ptx(program.located_ptx, facts.file)}
    style, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    fingerprint = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{fingerprint}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        _meta("generator", GENERATOR),
        _meta("viewport", "width=device-width, initial-scale=1"),
        _meta("Content-Security-Policy", policy, key="http-equiv"),
        tag("title", f"{program.name} for {program.target}"),
        tag("style", style),
    )
    signature = ", ".join(map(type_text, program.spec.arguments))
    body = tag(
        "body",
        tag("nav", (tag("a", title, href=f"#{name}") for name, (title, _) in sections.items())),
        tag(
            "main",
            tag("h1", program.name, tag("span.dim", f" for {program.target}")),
            tag("p.dim", f"{facts.file} ({signature})"),
            (
                tag("section", tag("h2", title), content, id=name)
                for name, (title, content) in sections.items()
            ),
        ),
        # A script's text is not escaped, so it must have no `<` that could end it.
        tag(
            "script",
            json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            type="application/json",
            id="data",
        ),
        tag("script", script),
    )
    return "<!DOCTYPE html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", method="html")


def _meta(name: str, content: str, key: str = "name") -> Content:
    element = tag("meta")
    element.attrib |= {key: name, "content": content}
    return element
