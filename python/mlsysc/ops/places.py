"""Where an op runs, and what it is compiled for."""

from collections.abc import Mapping
from typing import Any

from mlsysc.compiler.messages import refusal
from mlsysc.runtime import gpus
from mlsysc.runtime.arrays.view import HOST
from mlsysc.runtime.cuda.driver import current_gpu

ScheduleLike = str | Mapping[str, Any] | None


def resolve_target(target: str | None, home: int) -> str:
    """The target that was asked for, or that of the GPU that holds the arrays or is present."""
    from mlsysc.compiler.cards import default_target, target_for
    from mlsysc.dialects.target import find_target

    if not isinstance(target, str | None):
        raise refusal(f"target must be a string, not {target!r}")
    if target is not None:
        return find_target(target).name
    return default_target() if home == HOST else target_for(gpus()[home])


def gpu_for(target: str, home: int, device: str | None) -> int | None:
    """The GPU that will run a call whose arrays are at `home`, if one will."""
    if device == "sim":
        return None
    cards = [gpus()[home]] if home != HOST else filter(None, (current_gpu(), *gpus()))
    return next((gpu.ordinal for gpu in cards if gpu.runs_ptx(target)), None)
