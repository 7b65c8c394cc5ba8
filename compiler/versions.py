"""The versions that IR files carry.

Input and `tile` IR are stable: a release reads every earlier version, and a file without one is version 1.
Lower stages are internal: a release reads only its own version.
"""

import re

from mlir import ir

from mlsysc import dialects
from mlsysc.compiler.messages import refusal

TILE_ATTRIBUTE = "mlsysc.tile_version"
TILE_VERSION = 1
LOWERED_ATTRIBUTE = "mlsysc.version"

_STATED = re.compile(
    r'//[^\n]*|"?\b(mlsysc\.(?:tile_)?version)"?\s*=\s*([^\s,:}]{1,20})|"(?:[^"\\\n]|\\.)*+"?'
)


def check(name: str, text: str) -> None:
    """Refuse text of another version. This comes before parsing, which would blame some changed op."""
    for found in _STATED.finditer(text):
        attribute, stated = found.groups()
        if attribute is None:
            continue
        at = f"{name}:{text.count(chr(10), 0, found.start()) + 1}"
        at += f":{found.start() - text.rfind(chr(10), 0, found.start())}"
        if attribute == LOWERED_ATTRIBUTE and stated != str(dialects.IR_VERSION):
            raise refusal(
                f"this lowered IR has version {stated}; this mlsysc reads version {dialects.IR_VERSION}",
                "stages below `tile` are internal: emit it again from the linalg or tile source",
                at=at,
            )
        if attribute == TILE_ATTRIBUTE and stated not in map(str, range(1, TILE_VERSION + 1)):
            raise refusal(
                f"this tile IR has version {stated}; this mlsysc reads versions up to {TILE_VERSION}",
                "upgrade mlsysc",
                at=at,
            )


def stamp(module: ir.Module, lowered: bool) -> None:
    """Record the version of a module that is about to be written out."""
    attributes = module.operation.attributes
    name, version = (LOWERED_ATTRIBUTE, dialects.IR_VERSION) if lowered else (TILE_ATTRIBUTE, TILE_VERSION)
    if TILE_ATTRIBUTE in attributes:
        del attributes[TILE_ATTRIBUTE]
    attributes[name] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), version)
