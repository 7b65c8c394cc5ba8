"""Reads input as people save it."""

import codecs
import os
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlsysc.compiler.messages import nearest, refusal

MAX_BYTES = 16 * 2**20
MAX_NESTING = 100
MAX_RANK = 16
BYTECODE_MAGIC = b"ML\xefR"
ELF_MAGIC = b"\x7fELF"
STANDARD_INPUT = "<stdin>"
SUFFIXES = (".mlir", ".mlirbc")

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
STRING_OR_COMMENT = r'"(?:[^"\\\n]|\\.)*+"?|//[^\n]*'
_ODD_SPACE = "\f\v\xa0\u2000-\u200a\u202f\u3000"
_INVISIBLE = "\ufeff\u200b-\u200f\u2060\x1a"
_PASTED = re.compile(f"({STRING_OR_COMMENT})|([{_ODD_SPACE}])|[{_INVISIBLE}]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*+[mK]")  # In text that was saved from a terminal.


@dataclass(frozen=True)
class Source:
    """MLIR text or bytecode, and the name that errors call it by."""

    name: str
    content: str | bytes
    is_printed: bool = field(default=False, compare=False)
    """Whether MLIR printed it from a module, so that it is sure to parse."""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Source":
        """Read a file, or standard input for `-`."""
        name = os.fspath(path)
        if name == "-":
            return Source.decode(STANDARD_INPUT, sys.stdin.buffer.read(MAX_BYTES + 1))
        try:
            with open(name, "rb") as file:
                return Source.decode(name, file.read(MAX_BYTES + 1))
        except (OSError, ValueError) as failure:
            reason = getattr(failure, "strerror", None) or failure
            raise refusal(f"cannot read this file: {reason}", _similar_file(Path(name)), at=name) from None

    @staticmethod
    def of(source: Any) -> "Source":
        """Whatever `mlsysc.compile` takes."""
        if isinstance(source, Source):
            return source
        if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_file_name(source)):
            return Source.read(source)
        if callable(getattr(source, "mlir", None)):
            return replace(Source.of(source.mlir()), is_printed=True)
        if hasattr(source, "operation"):
            return replace(Source.of(source.operation.get_asm(enable_debug_info=True)), is_printed=True)
        if isinstance(source, str):
            source = source.encode(errors="replace")
        if not isinstance(source, bytes | bytearray):
            note = "give a path, MLIR text, a module or a kernel of mlsysc.lang"
            raise refusal(f"cannot compile an object of type {type(source).__name__}", note)
        return Source.decode("<source>", bytes(source))

    @staticmethod
    def decode(name: str, data: bytes) -> "Source":
        name = name.encode(errors="replace").decode()  # MLIR takes only valid UTF-8.
        if len(data) > MAX_BYTES:
            raise refusal(f"the input is larger than the limit of {MAX_BYTES >> 20} MiB", at=name)
        if data.startswith(BYTECODE_MAGIC):
            return Source(name, data)
        if data.startswith(ELF_MAGIC):
            raise refusal("this is a binary file, not MLIR", "`mlsysc run` takes a saved cubin", at=name)
        text = re.sub(r"\r\r?\n|\r", "\n", _text_of(data)).rstrip("\0")
        if "\0" in text:
            raise refusal("this is a binary file, not MLIR text or bytecode", at=name)
        text = _COLOUR.sub("", text)
        return Source(name, _PASTED.sub(lambda found: found[1] or (" " if found[2] else ""), text))


def _is_file_name(text: str) -> bool:
    return "\n" not in text and "{" not in text and (text.endswith(SUFFIXES) or os.path.isfile(text))


def _similar_file(path: Path) -> str | None:
    try:
        return None if path.exists() else nearest(str(path), map(str, path.parent.glob("*.mlir")))
    except (OSError, ValueError):
        return None


def _text_of(data: bytes) -> str:
    """Only comments and names are ever outside ASCII, so a legacy encoding need not be guessed."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding:
        return data.decode(encoding, errors="replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
