"""The shape of one launch, checked against the limits of the hardware."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mlsysc.errors import LaunchError

from .program import RESERVED_SHARED_BYTES, Program

Dims = tuple[int, int, int]

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_CTA_THREADS, MAX_SM_THREADS, MAX_SM_CTAS, MAX_CLUSTER_CTAS = 1024, 2048, 32, 16
# The most shared memory that one CTA can have, by compute capability.
_SHARED_KIB = {"80": 163, "86": 99, "87": 163, "89": 99, "120": 99, "121": 99}
_DEFAULT_SHARED_KIB = 227


@dataclass(frozen=True)
class Config:
    grid: Dims
    block: Dims
    cluster: Dims
    shared_bytes: int
    seed: int
    check: bool
    strict: bool
    sms: int
    patience: int
    roles: Sequence[Mapping[str, Any]]
    shared: Sequence[Mapping[str, Any]]

    @property
    def clusters(self) -> tuple[int, ...]:
        return tuple(ctas // size for ctas, size in zip(self.grid, self.cluster, strict=True))

    def role(self, warp: int) -> str:
        for role in self.roles:
            if 0 <= warp - role["first_warp"] < role["warps"]:
                return f" ({role['name']})"
        return ""

    def resident_clusters(self, program: Program) -> int:
        """How many clusters the device holds at once, leaving registers aside."""
        return max(1, self.sms * self.ctas_per_sm(program) // math.prod(self.cluster))

    def ctas_per_sm(self, program: Program) -> int:
        by_memory = (shared_limit(program) + RESERVED_SHARED_BYTES) // (
            program.dynamic_shared_start + self.shared_bytes
        )
        return max(1, min(by_memory, MAX_SM_THREADS // math.prod(self.block), MAX_SM_CTAS))

    def validate(self, program: Program) -> None:
        directives, name = program.kernel.directives, program.kernel.name
        threads = math.prod(self.block)
        most = min(MAX_CTA_THREADS, math.prod(directives.get("maxntid", [MAX_CTA_THREADS])))
        if threads > most:
            raise launch_error(f"block {self.block} has {threads} threads; kernel {name} allows {most}")
        for what, given, directive in (
            ("block", self.block, "reqntid"),
            ("cluster", self.cluster, "reqnctapercluster"),
        ):
            if directive in directives and given != (required := (*directives[directive], 1, 1)[:3]):
                raise launch_error(f"{what} is {given}, but kernel {name} requires {required}")
        if math.prod(self.cluster) > MAX_CLUSTER_CTAS:
            raise launch_error(f"cluster {self.cluster} has more than {MAX_CLUSTER_CTAS} CTAs")
        if any(ctas % size for ctas, size in zip(self.grid, self.cluster, strict=True)):
            raise launch_error(f"grid {self.grid} is not a multiple of cluster {self.cluster}")
        needed = program.static_shared_end - RESERVED_SHARED_BYTES + self.shared_bytes
        if needed > shared_limit(program):
            raise launch_error(
                f"kernel {name} needs {needed} bytes of shared memory; "
                f"{program.module.target} has {shared_limit(program)}"
            )


def launch_error(message: str) -> LaunchError:
    return LaunchError(f"error: {message}")


def shared_limit(program: Program) -> int:
    return _SHARED_KIB.get(program.module.target.strip("sm_af"), _DEFAULT_SHARED_KIB) << 10


def integer(value: Any, what: str, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise launch_error(f"{what} must be an integer, not {value!r:.60}") from None
    if least is not None and number < least:
        raise launch_error(f"{what} must be at least {least}, not {number}")
    return number


def dims(value: Any, what: str, limits: Dims) -> Dims:
    """One to three extents, padded with ones."""
    listed = list(value) if isinstance(value, tuple | list) else [value]
    if not 1 <= len(listed) <= 3:
        raise launch_error(f"{what} must have one to three extents, not {len(listed)}")
    x, y, z = (integer(extent, f"each extent of {what}", 1) for extent in [*listed, 1, 1][:3])
    if any(map(operator.gt, (x, y, z), limits)):
        raise launch_error(f"{what} {(x, y, z)} is beyond the limit of {limits}")
    return x, y, z


def records(value: Any, what: str, **required: type) -> list[Mapping[str, Any]]:
    """A list of mappings that each have the `required` keys, with values of those types."""
    listed = value or []
    if not isinstance(listed, tuple | list) or not all(
        isinstance(item, Mapping) and all(isinstance(item.get(k), kind) for k, kind in required.items())
        for item in listed
    ):
        raise launch_error(f"{what} must be a list of dicts with the keys {', '.join(required)}")
    return list(listed)
