"""Why each schedule key has its value, kept on the kernel for `mlsysc explain`.

The reasons ride in the kernel's location, so that they do not crowd the printed IR.
"""

import json

from mlir import ir

_PREFIX = "reasons:"


def reasons_of(kernel: ir.OpView) -> dict[str, str]:
    """A sentence for each key that was chosen for a `tile.grid` or `pipe.kernel`."""
    location = kernel.location
    if not location.is_a_name() or not location.name_str.startswith(_PREFIX):
        return {}
    try:
        return {
            str(key): str(why) for key, why in json.loads(location.name_str.removeprefix(_PREFIX)).items()
        }
    except (ValueError, AttributeError):  # A user's own location that happens to have the prefix.
        return {}


def add_reasons(kernel: ir.OpView, reasons: dict[str, str]) -> None:
    """Record reasons for the keys that have none yet."""
    earlier = reasons_of(kernel)
    source = kernel.location.child_loc if earlier else kernel.location
    kernel.operation.location = ir.Location.name(_PREFIX + json.dumps(reasons | earlier), source)
