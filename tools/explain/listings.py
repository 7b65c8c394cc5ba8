"""The long texts of the page, as data that its script shows a piece at a time."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

from mlsysc.compiler import ptx
from mlsysc.compiler.history import Snapshot, matcher
from mlsysc.tools.listing import purpose

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)
_REPEATED = re.compile(r"\b(\w+)(?:, \1\b){7,}")
_LOC = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")


def _shortened(line: str) -> str:
    """An accumulator's struct type lists 128 fields, on each of hundreds of lines."""
    return _REPEATED.sub(lambda run: f"{run[1]} ... {run[0].count(',') + 1} times", line)


def passes(history: Sequence[Snapshot]) -> dict[str, Any]:
    """Each distinct line once, each version of the IR as line numbers, and the changes between versions."""
    lines: dict[str, int] = {}
    versions: list[list[int]] = []

    def add(text: str) -> None:
        versions.append([lines.setdefault(line, len(lines)) for line in text.split("\n")[:-1]])

    add(history[0].before)
    steps = [{"name": "input", "stage": "input", "purpose": "What the first pass is given.", "version": 0}]
    for step in history:
        changes: list[Any] | None = None
        if step.before != step.after:
            add(step.after)
            changes = matcher(step.before, step.after).get_opcodes()
        call = step.call
        described = {"name": call.label, "stage": call.stage, "purpose": purpose(call.name)}
        steps.append(
            described | {"ms": step.seconds * 1000, "version": len(versions) - 1, "changes": changes}
        )
    return {"lines": [_shortened(line) for line in lines], "versions": versions, "steps": steps}


def located_ptx(text: str, file: str) -> list[tuple[str, int]]:
    """Each line of PTX with the line of `file` that it comes from, or 0."""
    names = {
        number: codecs.escape_decode(name.encode())[0].decode(errors="replace")
        for number, name in _FILE.findall(text)
    }
    ours = {number for number, name in names.items() if name.rpartition("/")[2] == file.rpartition("/")[2]}
    listed, origin = [], 0
    for line in text.splitlines(keepends=True):
        if found := _LOC.match(line):
            # Line 0 marks code that LLVM merged or moved, and lasts until the next line that it is sure of.
            origin = (int(found[2]) or origin) if found[1] in ours else 0
        elif ptx.without_lines(line):
            origin = 0 if line.startswith((".visible", ".entry", ".func")) else origin
            listed.append((line.rstrip().expandtabs(4), origin))
    return listed
