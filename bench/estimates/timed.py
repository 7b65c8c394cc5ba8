"""The programs that were timed, kept so that the estimate is compared with a card on the very same code.

Each is a manifest with its PTX as plain text, which compresses well beside the others.
"""

import functools
import json
import lzma
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlsysc.runtime import Program

_WITH_PATHS = ("source", "remarks", "place")
_KERNEL = re.compile(r"^(?=\t// \.globl\t)", re.MULTILINE)


def beside(measured: Path) -> Path:
    return measured.with_suffix(".programs.xz")


def _without_paths(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_paths(item) for key, item in data.items() if key not in _WITH_PATHS}
    return list(map(_without_paths, data)) if isinstance(data, list) else data


def _entry(program: Program) -> dict[str, Any]:
    """No case has sizes that need a general variant, which is most of the text."""
    variants = [variant for variant in program.manifest["variants"] if variant["name"] != "general"]
    launched = {launch["kernel"] for variant in variants for launch in variant["launches"]}
    head, *kernels = _KERNEL.split(program.ptx)
    kept = [text for at, text in enumerate(kernels) if at == 0 or text.split()[2] in launched]
    return _without_paths(program.manifest | {"variants": variants, "ptx": head + "".join(kept)})


def save(path: Path, programs: Mapping[str, Mapping[str, Program]]) -> None:
    entries = {name: {choice: _entry(x) for choice, x in own.items()} for name, own in programs.items()}
    path.write_bytes(lzma.compress(json.dumps(entries).encode()))


@functools.cache
def _entries(path: Path) -> Any:
    return json.loads(lzma.decompress(path.read_bytes()))


def load(path: Path, kernel: str, choice: str) -> Program:
    entry = _entries(path)[kernel][choice]
    return Program(entry, None, entry["ptx"])
