"""A program on disk: a cubin, and beside it a manifest that holds the PTX."""

import base64
import contextlib
import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlsysc.errors import LaunchError
from mlsysc.runtime.manifest import FORMAT
from mlsysc.runtime.validation import check_version, damaged, is_manifest

MAX_BYTES = 256 * 2**20

# The first character of each stored PTX line says which of the two texts have it.
_IN_BOTH, _ONLY_LOCATED, _ONLY_PLAIN = " ", "+", "-"


def pack_ptx(plain: str, located: str) -> str:
    """Store the PTX with and without line information as one compressed text."""
    lines, marked, matched = plain.split("\n"), [], 0
    for line in located.split("\n"):
        shared = matched < len(lines) and line == lines[matched]
        marked.append((_IN_BOTH if shared else _ONLY_LOCATED) + line)
        matched += shared
    marked += [_ONLY_PLAIN + line for line in lines[matched:]]
    return base64.b64encode(zlib.compress("\n".join(marked).encode(errors="surrogateescape"))).decode()


def unpack_ptx(packed: Any) -> tuple[str, str]:
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(base64.b64decode(packed, validate=True), MAX_BYTES)
    except (TypeError, ValueError, zlib.error):
        raise damaged("its PTX cannot be decoded") from None
    if not inflater.eof:
        raise damaged(f"its PTX is cut short, or longer than {MAX_BYTES >> 20} MiB")
    lines = text.decode(errors="surrogateescape").split("\n")
    plain = "\n".join(line[1:] for line in lines if line[:1] != _ONLY_LOCATED)
    return plain, "\n".join(line[1:] for line in lines if line[:1] != _ONLY_PLAIN)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(manifest: Mapping[str, Any]) -> str:
    """A digest of the content alone, which reformatting the file does not change."""
    return digest(json.dumps(manifest, sort_keys=True).encode())


def save(
    path: Path, manifest: Mapping[str, Any], cubin: bytes, more: Mapping[Path, bytes] | None = None
) -> Path:
    if not path.name or path.suffix.lower() == ".json":
        raise LaunchError(
            f"{path}: error: give the cubin's name, such as kernel.cubin; the manifest follows it"
        )
    beside = path.with_suffix(".json")
    refuse_foreign(beside, _looks_like_manifest, "an mlsysc manifest")
    stored = {"format": FORMAT, **manifest, "checksum": _checksum(manifest)}
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
    write_together({path: cubin, beside: f"{{\n{lines}\n}}\n".encode(), **(more or {})})
    return beside


def _looks_like_manifest(content: bytes) -> bool:
    try:
        return is_manifest(json.loads(content))
    except (ValueError, RecursionError):
        # A manifest that was cut short may be replaced: compiling again is how it gets mended.
        return b"".join(content[:100].split()).startswith(f'{{"format":"{FORMAT}"'.encode())


def refuse_foreign(path: Path, is_ours: Callable[[bytes], bool], kind: str) -> None:
    """Protect a file whose name we derived, and which the user therefore never asked to replace."""
    if os.path.isfile(path) and (content := _read(path)) and not is_ours(content):
        raise LaunchError(
            f"{path}: error: this file exists and is not {kind}, so it was left as it is.\n"
            "note: move it, or choose another output name"
        )


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replace the files only once all are written in full, so that a failure leaves the old ones."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            target = Path(os.path.realpath(path))
            if target.exists() and not target.is_file():
                raise LaunchError(f"{path}: error: cannot write here: this is not a regular file")
            drafts[target] = target.with_name(f".mlsysc-{uuid.uuid4().hex}.tmp")
            drafts[target].write_bytes(content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise LaunchError(f"{path}: error: cannot write this file: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise LaunchError(f"{path}: error: this is not a regular file")
        if path.stat().st_size > MAX_BYTES:
            raise LaunchError(f"{path}: error: this file is larger than the limit of {MAX_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise LaunchError(f"{path}: error: cannot read this file: {error.strerror}") from None


def read(path: Path) -> tuple[Path, bytes, bytes]:
    """The manifest's path, its bytes and the cubin, given the path of either."""
    if path.suffix == ".json":
        return path, _read(path), _read(path.with_suffix(".cubin"))
    if path.suffix in (".mlir", ".mlirbc"):
        raise LaunchError(
            f"{path}: error: this names MLIR, not a saved cubin.\nnote: mlsysc.compile takes MLIR"
        )
    cubin, beside = _read(path), path.with_suffix(".json")
    if not beside.exists():
        raise LaunchError(
            f"{path}: error: its manifest {beside.name} is missing.\n"
            "note: a cubin runs only with the JSON file that was saved beside it"
        )
    return beside, _read(beside), cubin


def decode(content: bytes) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(content)
        check_version(manifest)
        stated = manifest.pop("checksum", None)
        intact = stated is None or stated == _checksum(manifest)
    except RecursionError:
        raise damaged("it is nested too deeply") from None
    except ValueError as error:
        raise damaged(f"it is not valid JSON ({error})") from None
    if not intact:
        raise damaged('its content does not match its checksum (to edit one by hand, delete "checksum")')
    return manifest
