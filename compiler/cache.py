"""Compiled programs on disk, shared between processes. Any trouble with it only costs a compilation.

An entry is one file, which appears by an atomic rename and starts with a digest of the rest. So there are
no locks, and a truncated or damaged entry is a miss.
"""

import contextlib
import functools
import glob
import hashlib
import importlib.util
import json
import os
from pathlib import Path

import mlsysc
from mlsysc import runtime
from mlsysc.compiler import ptxas
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.errors import Error
from mlsysc.runtime.storage import MAX_BYTES, digest, write_together

VARIABLE = "MLSYSC_CACHE_DIR"
FORMAT = 1
MAX_TOTAL_BYTES = 2**30
SUFFIX = ".program"
_PACKAGES = ("compiler", "dialects", "passes", "runtime")


def folder() -> Path:
    if named := os.environ.get(VARIABLE):
        return Path(os.path.expanduser(named))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mlsysc")


@functools.cache
def compiler_digest() -> str:
    """A digest of our own code, so that neither an upgrade nor an edit in a checkout finds old entries."""
    hashed = hashlib.sha256(mlsysc.__version__.encode())
    for package in (*_PACKAGES, "_generated"):
        spec = importlib.util.find_spec(f"mlsysc.{package}")
        for root in (spec and spec.submodule_search_locations) or ():
            for name in sorted(glob.glob("**/*.[ps][yo]", root_dir=root, recursive=True)):
                with contextlib.suppress(OSError), open(os.path.join(root, name), "rb") as file:
                    hashed.update(os.fsencode(name) + hashlib.sha256(file.read()).digest())
    return hashed.hexdigest()


def needs_plugins(source: Source) -> bool:
    """Whether a source may hold the op of a plugin. Bytecode keeps an op's name apart from its dialect's."""
    return "tile.custom" in source.content if isinstance(source.content, str) else b"custom" in source.content


def may_hold(source: Source, options: Options) -> bool:
    """A plugin may import, read or print anything, so no key could say that its result still holds."""
    return options.cache and not options.runs_plugins and not needs_plugins(source)


def key(source: Source, options: Options) -> str:
    """A digest of all that the program depends on. The name is in it because the line information has it."""
    assembler = ptxas.locate()
    status = os.stat(assembler) if assembler else None
    parts = (
        FORMAT,
        compiler_digest(),
        status and (assembler, status.st_size, status.st_mtime_ns),
        options.target or runtime.present_target(),
        options,
        source,
    )
    return digest(ascii(parts).encode())


def fetch(key: str) -> "runtime.Program | None":
    path = folder() / f"{key}{SUFFIX}"
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        stated, _, content = path.read_bytes().partition(b"\n")
        if stated != digest(key.encode() + content).encode():
            return None
        manifest, _, cubin = content.partition(b"\n")
        program = runtime.Program(json.loads(manifest), cubin or None)
    except (OSError, ValueError, Error):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return program


def store(key: str, program: "runtime.Program") -> None:
    content = json.dumps(program.manifest).encode() + b"\n" + (program.cubin or b"")
    with contextlib.suppress(OSError, Error):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_together(
            {folder() / f"{key}{SUFFIX}": digest(key.encode() + content).encode() + b"\n" + content}
        )
        # Listing the folder takes longer than a hit, so only one store in 16 does it.
        if key.startswith("0"):
            trim(MAX_TOTAL_BYTES)


def entries() -> list[tuple[Path, os.stat_result]]:
    """The entries, the most recently used first."""
    found = []
    for path in folder().glob(f"*{SUFFIX}"):
        with contextlib.suppress(OSError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)


def trim(limit: int) -> None:
    """Remove the least recently used entries beyond a total size."""
    for path, status in entries():
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)
