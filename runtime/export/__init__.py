"""A program as a C source and header that need only the CUDA driver. `mlsysc export` is the public way in.

The source is support.c, which is the same for every program, between parts made from the manifest.
"""

import re
from pathlib import Path

from mlsysc.errors import LaunchError
from mlsysc.runtime import storage
from mlsysc.runtime.export.header import BANNER, header
from mlsysc.runtime.export.source import source
from mlsysc.runtime.export.weights import weights_loader
from mlsysc.runtime.models import Model
from mlsysc.runtime.program import Program

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def default_prefix(name: str) -> str:
    prefix = "_".join(re.findall(r"[A-Za-z0-9]+", name))
    return prefix if _PREFIX.fullmatch(prefix) else f"kernel_{prefix}".rstrip("_")


def export(program: Program, path: Path, prefix: str | None = None) -> tuple[Path, Path, str]:
    """Write `path` and the header beside it. Gives both paths, and the prefix of the C names."""
    prefix = default_prefix(program.name) if prefix is None else prefix
    if not _PREFIX.fullmatch(prefix):
        raise LaunchError(f"the prefix {prefix!r} should be a letter and then letters, digits or underscores")
    if path.suffix != ".c":
        raise LaunchError(f"{path}: error: give the source's name, such as kernel.c; the header follows it")
    if program.cubin is None:
        raise LaunchError(f"{program.name} has no cubin to export, since it was compiled without ptxas")
    loader = weights_loader(program, prefix) if isinstance(program, Model) else ""
    files = {
        path: source(program.spec, program.cubin, prefix),
        path.with_suffix(".h"): header(program.spec, prefix, loader),
    }
    for file in files:
        storage.refuse_foreign(
            file, lambda content: content.startswith(BANNER.encode()), "from mlsysc export"
        )
    storage.write_together({file: text.encode("ascii") for file, text in files.items()})
    return path, path.with_suffix(".h"), prefix
