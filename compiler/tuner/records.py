"""Tuning records on disk. Each is a JSON file of its own, so a damaged one costs no other."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlsysc.compiler import cache
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.errors import CompileError
from mlsysc.runtime import present_target
from mlsysc.runtime.storage import digest, write_together

VARIABLE = "MLSYSC_TUNING_DIR"
FORMAT = "mlsysc-tuning"
VERSION = 1
MAX_BYTES = 2**16

# Strings are kept. Comments, locations and spacing say nothing about what is computed.
_IMMATERIAL = re.compile(
    r'("(?:[^"\\\n]|\\.)*+")|//[^\n]*|^#loc\d*+ = [^\n]*|\bloc\((?:#loc\d*|"[^"\n]*+"[\d:]*|unknown)\)|\s',
    re.M,
)
_SCHEDULE = re.compile(r"(\w+=[\w.]+(,\w+=[\w.]+)*)?", re.ASCII)

generation = 0
"""Counts the records that this process has written, so that what it holds in memory can follow them."""


def folder() -> Path:
    named = os.environ.get(VARIABLE)
    return Path(os.path.expanduser(named)) if named else cache.folder() / "tuning"


def key(*parts: str | int) -> str:
    """The name of a record. It holds nothing of the compiler's version, so records outlast upgrades."""
    return digest(json.dumps(parts).encode())[:32]


def key_of(source: Source, options: Options) -> str:
    """For a source, with everything that was asked of its compilation."""
    content = source.content
    text = digest(content) if isinstance(content, bytes) else _IMMATERIAL.sub(r"\1", content)
    target = (options.target or present_target() or "sm_90").strip().lower().removesuffix("a")
    edits = [f"{edit.kind}={edit.text}" for edit in options.edits]
    return key("source", text, target, options.function or "", options.schedule, options.rung or 0, *edits)


def path_of(name: str) -> Path:
    return folder() / f"{name}.json"


def constants_key(source: Source, options: Options) -> str:
    """For the constants of a kernel. The source that they give has a record of its own, with the schedule."""
    return key("constants", key_of(source, options))


def _checksum(name: str, schedule: str, constants: Mapping[str, str]) -> str:
    return key(name, schedule, *(f"{each}={text}" for each, text in sorted(constants.items())))


def prepare() -> None:
    """Fail now, and not after the search, if no record could be written."""
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder(), os.W_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        note = f"set {VARIABLE} to another folder"
        raise refusal(f"cannot keep tuning records here: {error.strerror}", note, at=str(folder())) from None


def save(name: str, schedule: str, about: dict[str, Any], constants: Mapping[str, str] | None = None) -> Path:
    """`about` is for people, and nothing reads it."""
    global generation
    prepare()
    record = {
        "format": FORMAT,
        "version": VERSION,
        "schedule": schedule,
        **({} if constants is None else {"constants": constants}),
        "checksum": _checksum(name, schedule, constants or {}),
    }
    write_together({path_of(name): (json.dumps(record | {"about": about}, indent=1) + "\n").encode()})
    generation += 1
    return path_of(name)


def ignore(name: str, problem: str) -> None:
    message = (
        f"{path_of(name)}: this tuning record is ignored: {problem}\nnote: tune again, or delete the file"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def ignore_refused(name: str, error: CompileError) -> None:
    """A record from another release may name a schedule that this one refuses."""
    ignore(name, f"its schedule does not compile: {str(error).splitlines()[0].rpartition('error: ')[2]}")


def find(name: str) -> str | None:
    """The schedule in a record."""
    return (_read(name) or {}).get("schedule")


def constants_for(source: Source, options: Options) -> tuple[str, dict[str, str]] | None:
    """The name of the record with a kernel's tuned constants, and those as `--set` spells them."""
    if not options.tuned or not os.path.isdir(folder()):
        return None
    name = constants_key(source, options)
    return (name, constants) if (constants := (_read(name) or {}).get("constants")) else None


def _read(name: str) -> dict[str, Any] | None:
    """A record that cannot be used is reported, and counts as missing."""
    path = path_of(name)
    if not os.path.lexists(path):
        return None
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is not a file of at most {MAX_BYTES >> 10} KiB")
        return _checked(name, path.read_bytes())
    except OSError as error:
        ignore(name, f"it cannot be read ({error.strerror})")
    except ValueError as error:
        ignore(name, str(error))
    return None


def _checked(name: str, content: bytes) -> dict[str, Any]:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    if (
        not isinstance(record, dict)
        or record.get("format") != FORMAT
        or type(record.get("version")) is not int
    ):
        raise ValueError("it is not a tuning record")
    if record["version"] != VERSION:
        raise ValueError(f"it has version {record['version']}, and this mlsysc reads version {VERSION}")
    schedule = record.get("schedule")
    if not isinstance(schedule, str) or not _SCHEDULE.fullmatch(schedule):
        raise ValueError("its schedule is damaged")
    constants = record.get("constants", {})
    if not isinstance(constants, dict) or not all(isinstance(text, str) for text in constants.values()):
        raise ValueError("its constants are damaged")
    if record.get("checksum", checksum := _checksum(name, schedule, constants)) != checksum:
        raise ValueError('its schedule does not match its checksum (to edit one by hand, delete "checksum")')
    return record


def applied(source: Source, options: Options) -> tuple[Options, str | None]:
    """Options that need no record any more, and the name of the one whose keys they took in, if any."""
    plain = replace(options, tuned=False)
    if not options.tuned or not os.path.isdir(folder()):
        return plain, None
    name = key_of(source, options)
    if not (schedule := find(name)):
        return plain, None
    return replace(plain, schedule=schedule).with_schedule(options.schedule), name
