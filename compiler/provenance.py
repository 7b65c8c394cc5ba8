"""Lowered IR carries its source in a last comment, so that `run --check` still has a reference."""

import base64
import re
import zlib

from mlsysc.compiler.source import MAX_BYTES

_PREFIX = "// mlsysc.source v1 "
_COMMENT = re.compile(rf"^{re.escape(_PREFIX)}([A-Za-z0-9+/=]+)[ \t]*$", re.MULTILINE)


def comment(source: str) -> str:
    return f"{_PREFIX}{base64.b64encode(zlib.compress(source.encode(), 9)).decode()}\n"


def source_in(content: str | bytes) -> str | None:
    """The source that a text carries. A damaged comment is only a comment."""
    found = _COMMENT.search(content) if isinstance(content, str) else None
    if found is None:
        return None
    inflater = zlib.decompressobj()
    try:
        source = inflater.decompress(base64.b64decode(found[1]), MAX_BYTES).decode()
    except (ValueError, zlib.error):
        return None
    return source if inflater.eof else None
