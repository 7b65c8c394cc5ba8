"""The passes that a compilation runs: the standard stages with the user's edits."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mlir.passmanager import PassManager

from mlsysc.compiler.messages import nearest, quoted, refusal
from mlsysc.compiler.options import Edit
from mlsysc.compiler.pass_options import instantiate
from mlsysc.compiler.stages import STAGES
from mlsysc.passes.registry import NEEDS, PASSES, Needs, Pass

MODULE = "builtin.module"
COMMON_UPSTREAM_PASSES = ("canonicalize", "cse", "loop-invariant-code-motion", "sccp", "symbol-dce")
_CALL = re.compile(r"([^\s{}()]+)\s*(?:\{(.*)\})?", re.DOTALL)
_RESTRICTED = re.compile(r"restricted to '([\w.]+)'")


@dataclass(frozen=True)
class Call:
    """One run of a pass, ours or upstream's. `text` is as in a pass pipeline: `name{key=value}`."""

    text: str
    stage: str = ""
    optional: bool = True
    label: str = ""
    """Unique in a pipeline: the name, then `name#2` and so on."""
    edit: Edit | None = None
    """What put it into the pipeline, if it is not standard."""
    replaces: "Call | None" = None
    group: str = ""

    @cached_property
    def name(self) -> str:
        """The pass's name, also where it is nested as in `gpu.module(cse)`."""
        return re.findall(r"[^\s{}(),]*", re.sub(r"^(?:[\w.]+\()+", "", self.text))[0]

    def resolve(self) -> Pass | PassManager:
        """What runs this call in the current context. Raises if the name or an option is wrong."""
        found = _CALL.fullmatch(self.text)
        if found and found[1] in PASSES:
            return instantiate(found[1], found[2] or "")
        try:
            return PassManager.parse(f"{MODULE}({self.text})")
        except ValueError as failure:
            reason = str(failure)
        if restricted := _RESTRICTED.search(reason):
            return Call(f"{restricted[1]}({self.text})").resolve()
        unknown = re.search(r"'(.*)' does not refer to a registered pass", reason)
        if unknown is None:
            raise refusal(f"cannot run {quoted(self.text)}: {_gist(reason)}")
        if unknown[1] in PASSES:
            raise refusal(f"the pass {unknown[1]} runs on a whole module, so it cannot be nested")
        raise refusal(
            f"unknown pass {quoted(unknown[1])}",
            nearest(unknown[1], [*PASSES, *COMMON_UPSTREAM_PASSES]),
            "`--list-passes` lists the passes, and `--load=FILE.py` adds your own",
        )


def _gist(reason: str) -> str:
    return re.sub(r"^.*?error: ", "", reason.strip().partition("\n")[0]) or "the text is malformed"


def split_pipeline(text: str) -> list[Call]:
    """The calls in `a,b{x=1},gpu.module(c)`, with or without `builtin.module(...)` around them."""
    if wrapped := re.fullmatch(rf"\s*(?:{re.escape(MODULE)}|any)\s*\((.*)\)\s*", text, re.DOTALL):
        text = wrapped[1]
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "({") - (character in ")}")
        if depth < 0:
            break
        if character == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += character
    if depth:
        raise refusal(f"the brackets in {quoted(text)} do not match")
    return [Call(piece.strip()) for piece in pieces if piece.strip()]


def _labelled(calls: Iterable[Call], taken: Iterable[Call] = ()) -> list[Call]:
    seen = Counter(call.name for call in taken)
    labelled = []
    for call in calls:
        seen[call.name] += 1
        labelled.append(
            replace(call, label=call.name + (f"#{seen[call.name]}" if seen[call.name] > 1 else ""))
        )
    return labelled


def position_of(label: str, calls: Sequence[Call]) -> int:
    """Where the pass with this label is."""
    labels = [call.label for call in calls]
    if label not in labels:
        raise refusal(
            f"the pipeline has no pass {quoted(label)}",
            nearest(label, labels),
            "`mlsysc --list-passes` prints the pipeline",
        )
    return labels.index(label)


def through(end: str, calls: Sequence[Call]) -> list[Call]:
    """The calls up to the end of a stage, or up to and including one pass."""
    if end not in STAGES:
        return list(calls[: position_of(end, calls) + 1])
    stages = list(STAGES)
    return [call for call in calls if stages.index(call.stage) <= stages.index(end)]


def _skip(label: str, calls: list[Call]) -> list[Call]:
    if not calls[position_of(label, calls)].optional:
        optional = ", ".join(dict.fromkeys(call.name for call in calls if call.optional))
        raise refusal(
            f"the pass {label} is required, so it cannot be skipped",
            f"`--replace={label}:NEW` runs another in its place. The optional passes are {optional}",
        )
    return [call for call in calls if not (call.optional and label in (call.label, call.name))]


def _add(edit: Edit, calls: list[Call], known: list[Call]) -> list[Call]:
    label, _, text = edit.text.partition(":")
    if not (new := split_pipeline(text)):
        raise refusal(f"--{edit.kind} takes PASS:NEW, not {quoted(edit.text)}")
    start = end = position_of(label.strip(), calls)
    anchor = calls[start]
    new = _labelled((replace(call, stage=anchor.stage, group=anchor.group, edit=edit) for call in new), known)
    known += new
    if edit.kind == "replace":
        end += 1
        new[0] = replace(new[0], optional=anchor.optional, replaces=anchor.replaces or anchor)
    elif edit.kind == "insert-after":
        # Passes that are inserted after the same one keep the order of their flags.
        start += 1
        while start < len(calls) and (earlier := calls[start].edit) and earlier.kind == edit.kind:
            if earlier.text.partition(":")[0] != label:
                break
            start += 1
        end = start
    for call in new:
        call.resolve()
    return [*calls[:start], *new, *calls[end:]]


def plan(edits: Iterable[Edit] = ()) -> list[Call]:
    """The whole pipeline after these edits, which apply in order. It needs a current context."""
    calls = _labelled(
        Call(step.name, stage, step.optional, group=step.group)
        for stage, steps in STAGES.items()
        for step in steps
    )
    known = list(calls)
    for edit in edits:
        if edit.kind == "skip":
            for label in edit.text.split(","):
                calls = _skip(label.strip(), calls)
        else:
            calls = _add(edit, calls, known)
    check_order(calls)
    return calls


def check_order(calls: Sequence[Call]) -> None:
    """Refuse a pass that stands where it would find nothing to do, or undo what later ones rely on."""
    names = [call.name for call in calls]
    for position, name in enumerate(names):
        after, before = NEEDS.get(name, Needs())
        if after in names[position:] and after not in names[:position]:
            raise refusal(
                f"the pass {name} must run after {after}", "`mlsysc --list-passes` prints the pipeline"
            )
        if before in names[:position] and before not in names[position:]:
            raise refusal(
                f"the pass {name} must run before {before}", "`mlsysc --list-passes` prints the pipeline"
            )
