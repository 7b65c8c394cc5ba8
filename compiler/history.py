"""The IR after each pass of a compilation, and what changed from one to the next."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from mlsysc.compiler.lowering import Lowering
from mlsysc.compiler.parsing import to_text
from mlsysc.compiler.pipeline import Call

# One new op renumbers all later values, and one new region indents all inside it. Neither is a change.
_INCIDENTAL = re.compile(r"%[\w$.#-]+|\^\w+")
# difflib's exact matching is quadratic in the number of equal lines. Past this, it ignores common ones.
_EXACT_LINES = 1500


@dataclass(frozen=True)
class Snapshot:
    call: Call
    seconds: float
    before: str
    after: str


def run_recorded(work: Lowering, calls: Sequence[Call], text: str | None = None) -> list[Snapshot]:
    """Run passes, and keep the IR around each. `text` is the IR now, if the caller has it."""
    history: list[Snapshot] = []
    first = text or to_text(work.module)

    def record(work: Lowering, call: Call, seconds: float) -> None:
        history.append(Snapshot(call, seconds, history[-1].after if history else first, to_text(work.module)))

    work.run(calls, record)
    return history


def matcher(before: str, after: str) -> difflib.SequenceMatcher[str]:
    """Compares two modules line by line."""
    old, new = (
        [_INCIDENTAL.sub("", line.lstrip()) for line in text.split("\n")[:-1]] for text in (before, after)
    )
    return difflib.SequenceMatcher(None, old, new, autojunk=len(new) > _EXACT_LINES)


def difference(before: str, after: str, context: int = 2) -> list[str]:
    """The changed lines with some around them, each marked `+`, `-` or with a space."""
    old, new, lines = before.split("\n")[:-1], after.split("\n")[:-1], []
    groups = list(matcher(before, after).get_grouped_opcodes(context))
    if not groups:  # Only which value is used where has changed.
        groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(context))
    for group in groups:
        lines.append(f"@@ line {group[0][3] + 1}")
        for kind, old_start, old_end, new_start, new_end in group:
            if kind != "equal":
                lines += [f"-{line}" for line in old[old_start:old_end]]
            lines += [f"{' ' if kind == 'equal' else '+'}{line}" for line in new[new_start:new_end]]
    return lines
