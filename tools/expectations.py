"""`--verify-diagnostics`: compares the errors that arose with `// expected-error {{...}}` comments."""

import re
from dataclasses import dataclass

_KINDS = "error|warning|remark|note"
_EXPECTED = re.compile(
    rf"expected-(?P<kind>{_KINDS})(?P<pattern>-re)? *(?:@(?P<where>[+-]\d+|above|below|unknown))? *"
    r"\{\{(?P<text>.*)\}\}\s*$"
)
_DIAGNOSTIC = re.compile(rf"(?:(?P<file>.*?)(?::(?P<line>\d+):\d+)?: )??(?P<kind>{_KINDS}): (?P<text>.*)")


@dataclass
class _Message:
    line: int | None
    kind: str
    text: str


def _pattern(text: str, has_patterns: bool) -> str:
    """With `-re`, only the parts within `{{ }}` are regular expressions."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if has_patterns else [text]
    return "".join(f"(?:{part})" if position % 2 else re.escape(part) for position, part in enumerate(parts))


def _expected(source: str) -> list[tuple[int, _Message]]:
    found = [_EXPECTED.search(line) for line in source.split("\n")]
    code = [number for number, match in enumerate(found, 1) if not match]
    expected = []
    for number, match in enumerate(found, 1):
        if not match:
            continue
        line: int | None
        match match["where"]:
            case "above":
                line = max((other for other in code if other < number), default=0)
            case "below":
                line = min((other for other in code if other > number), default=0)
            case "unknown":
                line = None
            case offset:
                line = number + int(offset or 0)
        expected.append(
            (number, _Message(line, match["kind"], _pattern(match["text"], bool(match["pattern"]))))
        )
    return expected


def _produced(reports: list[str]) -> list[_Message]:
    """A note without a place of its own belongs to the line of its error."""
    produced: list[_Message] = []
    for report in reports:
        line = None
        for position, text in enumerate(report.split("\n")):
            if match := _DIAGNOSTIC.fullmatch(text):
                line = int(match["line"]) if match["line"] else line
                produced.append(_Message(line, match["kind"], match["text"]))
            elif position:
                produced[-1].text += f"\n{text}"
            else:
                produced.append(_Message(None, "error", text))
    return produced


def mismatches(name: str, source: str, reports: list[str]) -> list[str]:
    """An error for each unmet expectation, and for each unexpected diagnostic other than a note."""
    unmatched, problems = _produced(reports), []
    for number, wanted in _expected(source):
        for message in unmatched:
            if (message.line, message.kind) == (wanted.line, wanted.kind) and re.search(
                wanted.text, message.text
            ):
                unmatched.remove(message)
                break
        else:
            problems.append(f"{name}:{number}:1: error: this expected {wanted.kind} was not produced")
    return problems + [
        f"{name}:{message.line or 1}:1: error: unexpected {message.kind}: {message.text}"
        for message in unmatched
        if message.kind != "note"
    ]
