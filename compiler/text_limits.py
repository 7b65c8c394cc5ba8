"""Refuses MLIR text that would overflow the stack of MLIR's parser or printer, or stall them."""

import re
from dataclasses import dataclass

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import MAX_BYTES, MAX_NESTING, MAX_RANK, STRING_OR_COMMENT

MAX_LOCATION_NESTING = 1000
"""Exporters chain an alias for each frame of a call stack. Locations are flattened at once."""
MAX_OPERATORS = 1000
MAX_EXPANDED_BYTES = 4 * MAX_BYTES

_GAP = r"(?:\s|//[^\n]*+)*+"
_TOKEN = re.compile(
    rf'(?P<op>(?<![\w$.#!@-])(?:module\b|[a-zA-Z_][\w$]*+\.)|"[\w$.]++"(?=\s*+\()|%)'
    rf"|{STRING_OR_COMMENT}|->|[<>]=|(?P<rank><(?:\s*+[0-9?]++\s*+x){{{MAX_RANK + 1}}})"
    rf"|(?P<signs>(?:-\s*+){{{MAX_NESTING + 1}}})"
    # Upstream's verifiers of reshapes and packs abort on a negative axis or tile size.
    r"|(?P<negative>(?:_shape\s++%[\w$.#-]++|(?:reassociation|inner_tiles)\s*+=)\s*+\[[\[\]\d\s,]{0,999}+-)"
    r"|(?P<open>[(\[{<])|(?P<close>[)\]}>])"
    rf"|(?P<alias>[#!][\w$.-]++)(?:(?P<definition>(?={_GAP}=(?P<location>{_GAP}loc\b)?)))?"
    r"|(?P<operator>[+*]|(?<![,\[])(?<!, )-|\b(?:floordiv|ceildiv|mod)\b)"
)
_END_OF_EXPRESSION = re.compile("[,:=]")


@dataclass
class _Expansion:
    """What some text is once its aliases have been replaced by their values."""

    start: int = 0
    added: int = 0
    depth: int = 0
    is_location: bool = False


class _Scan:
    def __init__(self, text: str) -> None:
        self.text = text
        self.depth = self.operators = self.position = 0
        self.aliases: dict[str, _Expansion] = {}
        self.current = self.ops = _Expansion()
        """The definition that is being read, or else all the ops."""

    def take(self, token: re.Match[str]) -> str | None:
        """What is wrong at this token, if anything."""
        if self.operators and _END_OF_EXPRESSION.search(self.text, self.position, token.start()):
            self.operators = 0
        self.position = token.end()
        match token.lastgroup:
            case "open":
                self.depth += 1
                self.current.depth = max(self.current.depth, self.depth)
                if self.depth > MAX_NESTING:
                    return f"brackets are nested deeper than the limit of {MAX_NESTING}"
            case "close":
                self.depth = max(self.depth - 1, 0)
            case "operator":
                self.operators += 1
                if self.operators > MAX_OPERATORS:
                    return f"this expression has more operators than the limit of {MAX_OPERATORS}"
            case "signs":
                return f"minus signs are nested deeper than the limit of {MAX_NESTING}"
            case "negative":
                return "the numbers in this list must not be negative"
            case "rank":
                return f"this type has more dimensions than the limit of {MAX_RANK}"
            case "op" if self.depth == 0:
                self._begin(self.ops, token.start())
            case "definition" if self.depth == 0:
                defined = _Expansion(token.end(), is_location=token["location"] is not None)
                self._begin(defined, token.start())
                self.aliases[token["alias"]] = defined
            case "alias" | "definition" if token["alias"] in self.aliases:
                return self._use(self.aliases[token["alias"]])
        return None

    def _begin(self, following: _Expansion, position: int) -> None:
        if self.current is not self.ops:
            self.current.added += position - self.current.start
        self.current = following

    def _use(self, alias: _Expansion) -> str | None:
        current, most = self.current, MAX_LOCATION_NESTING if alias.is_location else MAX_NESTING
        if self.depth + alias.depth > most:
            return f"with its aliases replaced, this is nested deeper than the limit of {most}"
        current.depth = max(current.depth, self.depth + alias.depth)
        current.added += 0 if current is self.ops and alias.is_location else alias.added
        if current is not self.ops and current.added > MAX_BYTES:
            return f"this alias expands to more than the limit of {MAX_BYTES >> 20} MiB"
        if current.added > MAX_EXPANDED_BYTES:
            return f"the aliases that ops use expand to more than the limit of {MAX_EXPANDED_BYTES >> 20} MiB"
        return None


def check_limits(name: str, text: str) -> None:
    """Refuse text that is nested too deeply, has too high a rank, or whose aliases expand without bound."""
    scan = _Scan(text)
    for token in _TOKEN.finditer(text):
        if problem := scan.take(token):
            line = text.count("\n", 0, token.start()) + 1
            column = token.start() - text.rfind("\n", 0, token.start())
            raise refusal(problem, at=f"{name}:{line}:{column}")
