"""What each GPU can do. Passes ask for a capability or a limit, never for a name."""

import difflib
import re
from dataclasses import dataclass
from typing import Any

from mlir import ir

from mlsysc.errors import CompileError

ATTRIBUTE = "mlsysc.target"
KIB = 1024
WARP_SIZE = 32
WARPGROUP_WARPS = 4
MAX_CLUSTER_SIZE = 8
REGISTERS_PER_SM = 65536
MAX_REGISTERS_PER_THREAD = 255


@dataclass(frozen=True)
class Target:
    """One GPU architecture."""

    name: str
    shared_bytes: int
    """The most shared memory that one CTA can have."""
    sms: int
    """The SMs of a typical card, for the heuristic. Launches use the real number."""
    ptx_version: int
    """The oldest PTX ISA, times ten, that has all that we emit for it."""
    tma: bool = False
    im2col: bool = False
    """Whether convolutions use TMA's im2col mode."""
    bounded_tma: bool = False
    """Whether TMA copies tiles whose rows have a bound. Only Hopper has run that."""
    clusters: bool = False
    wgmma: bool = False
    stmatrix: bool = False
    sets_registers: bool = False
    dependent_launch: bool = False
    suspends_on_barrier: bool = False
    """Whether it has `mbarrier.try_wait`."""
    fp8: bool = False
    wide_atomics: bool = False
    """Whether it adds bf16, and vectors of floats, atomically."""
    tensor_columns: int = 0
    """The columns of tensor memory, where its MMAs (tcgen05) accumulate there."""
    tensor_integers: bool = True
    """Whether those MMAs take integers too."""
    launch_control: bool = False
    """Whether a worker can cancel one that has not been launched, and do its work."""


_SINCE_HOPPER = {
    "tma": True,
    "stmatrix": True,
    "dependent_launch": True,
    "suspends_on_barrier": True,
    "fp8": True,
    "wide_atomics": True,
}
_HOPPER = _SINCE_HOPPER | dict.fromkeys(
    ("im2col", "bounded_tma", "clusters", "wgmma", "sets_registers"), True
)
_WITH_TENSOR_MEMORY: dict[str, Any] = {
    **_SINCE_HOPPER,
    "clusters": True,
    "sets_registers": True,
    "tensor_columns": 512,
    "launch_control": True,
}
TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", 163 * KIB, 108, 80),
        Target("sm_86", 99 * KIB, 82, 80),
        Target("sm_87", 163 * KIB, 16, 80),
        Target("sm_89", 99 * KIB, 128, 84, fp8=True),
        Target("sm_90a", 227 * KIB, 132, 83, **_HOPPER),
        Target("sm_100a", 227 * KIB, 148, 87, **_WITH_TENSOR_MEMORY),
        Target("sm_103a", 227 * KIB, 148, 88, tensor_integers=False, **_WITH_TENSOR_MEMORY),
        Target("sm_110a", 227 * KIB, 20, 90, **_WITH_TENSOR_MEMORY),
        Target("sm_120", 99 * KIB, 170, 87, **_SINCE_HOPPER),
        Target("sm_121", 99 * KIB, 48, 88, **_SINCE_HOPPER),
    )
}
DEFAULT_TARGET = "sm_90a"


def find_target(name: str) -> Target:
    """The target of this name, in any case and with or without its final `a`."""
    for target in TARGETS.values():
        if name.strip().lower().removesuffix("a") == target.name.removesuffix("a"):
            return target
    nearest = difflib.get_close_matches(name.lower(), TARGETS, n=1)
    guess = f"did you mean {nearest[0]}? " if nearest else ""
    if re.fullmatch(r"sm_[1-7]\d", name):
        guess = "cards older than sm_80 are not supported. "
    raise CompileError(f"error: unknown target {name!r}\nnote: {guess}The targets are {', '.join(TARGETS)}")


def targets_with(capability: str) -> str:
    """The targets that have a capability, for an error message."""
    return ", ".join(name for name, target in TARGETS.items() if getattr(target, capability))


def target_of(op: ir.OpView | ir.Operation) -> Target:
    """The target that the module around `op` is compiled for."""
    holder: ir.Operation | None = op.operation
    while holder is not None:
        if ATTRIBUTE in holder.attributes:
            return find_target(str(holder.attributes[ATTRIBUTE]).strip('"'))
        holder = holder.parent
    return TARGETS[DEFAULT_TARGET]
