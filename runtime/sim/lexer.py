"""Split PTX into tokens, and read its numbers and operands."""

import re
import struct

from mlsysc.errors import LaunchError

from .syntax import Address, Name, Number, Operand, Pair, Vector, ptx_error

MAX_TEXT_BYTES = 64 << 20
END = "the end of the text"

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z) | \n | "[^"\n]*"
      | (?:\d+\.\d*|\d+(?=[eE][-+]?\d))(?:[eE][-+]?\d+)?
      | [\w%$.]+(?:::[\w.]+)* | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_AFTER_OPERAND = frozenset(",;}")
_NAME = re.compile(r"[A-Za-z_%$][\w$.]*", re.ASCII)
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})U?")
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_FLOAT = re.compile(r"[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


class Tokens:
    """A cursor over the tokens of one text."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_TEXT_BYTES:
            raise ptx_error(1, f"the PTX has {len(text)} characters; the limit is {MAX_TEXT_BYTES}")
        self.texts: list[str] = []
        self.lines: list[int] = []
        self.position = 0
        self._plain: dict[str, Name | Number] = {}  # Operands of one token, most of which come again.
        line = 1
        for token in _TOKEN.findall(text):
            if token == "\n" or token.startswith(("//", "/*")):
                line += token.count("\n")
            else:
                self.texts.append(token)
                self.lines.append(line)
        self.texts.append(END)
        self.lines.append(self.lines[-1] if self.lines else 1)

    @property
    def line(self) -> int:
        return self.lines[self.position]

    def peek(self, ahead: int = 0) -> str:
        return self.texts[min(self.position + ahead, len(self.texts) - 1)]

    def take(self) -> str:
        token = self.texts[self.position]
        if token is END:
            raise ptx_error(self.line, "the text ends in the middle of a statement or a body")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.texts[self.position] == token
        self.position += found
        return found

    def unexpected(self, wanted: str) -> LaunchError:
        token = self.peek()
        return ptx_error(self.line, f"expected {wanted}, found {token if token is END else repr(token[:40])}")

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def skip_line(self, line: int) -> None:
        while self.line == line and self.peek() is not END:
            self.position += 1

    def skip_braces(self) -> None:
        self.expect("{")
        depth = 1
        while depth:
            try:
                end = self.texts.index("}", self.position)
            except ValueError:
                end = len(self.texts) - 1
            depth += self.texts[self.position : end].count("{") - 1
            self.position = end
            self.take()

    def name(self) -> str:
        if not _NAME.fullmatch(self.peek()):
            raise self.unexpected("a name")
        return self.take()

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        match = _INTEGER.fullmatch(self.peek())
        if not match:
            raise self.unexpected("an integer")
        digits = match[1]
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        if value >> 64:
            raise self.unexpected("an integer of at most 64 bits")
        self.take()
        return sign * value

    def number(self) -> Number:
        negative = self.peek() == "-"
        token = self.peek(negative)
        if _FLOAT_BITS.fullmatch(token) and not negative:
            raw = bytes.fromhex(self.take()[2:])[::-1]
            return Number(struct.unpack("<f" if len(raw) == 4 else "<d", raw)[0], raw)
        if not token.isdigit() and _FLOAT.fullmatch(token):
            self.position += 1 + negative
            return Number(-float(token) if negative else float(token))
        return Number(self.integer())

    def _offset(self) -> int:
        return self.integer() if self.accept("+") or self.peek() == "-" else 0

    def scalar(self) -> Name | Number:
        token, start = self.texts[self.position], self.position
        if token in self._plain and self.texts[start + 1] in _AFTER_OPERAND:
            self.position += 1
            return self._plain[token]
        found = self._scalar()
        if self.position == start + 1:
            self._plain[token] = found
        return found

    def _scalar(self) -> Name | Number:
        if self.peek()[0] in "-0123456789":
            return self.number()
        negated = self.accept("!")
        return Name(self.name(), negated, self._offset())

    def vector(self, closer: str) -> Vector:
        items: list[Operand] = []
        while not self.accept(closer):
            if items:
                self.expect(",")
            items.append(self.scalar())
        return Vector(tuple(items))

    def operand(self) -> Operand:
        if self.texts[self.position] in self._plain and self.texts[self.position + 1] != "|":
            return self.scalar()
        if self.accept("{"):
            return self.vector("}")
        if self.accept("("):
            return self.vector(")")
        if self.accept("["):
            base = self.number() if self.peek()[0].isdigit() else Name(self.name())
            offset, coordinates = self._offset(), None
            if self.accept(","):
                self.expect("{")
                coordinates = self.vector("}")
            self.expect("]")
            return Address(base, offset, coordinates)
        first = self.scalar()
        if isinstance(first, Name) and self.accept("|"):
            return Pair(first, Name(self.name()))
        return first
