"""The manifest as typed, immutable objects. docs/manifest.md describes each field."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mlsysc.runtime.dtypes import DType
from mlsysc.runtime.expressions import Expr

FORMAT = "mlsysc-manifest"
VERSION = 2
_VERSION_1_DTYPES = ("f16", "bf16", "f32", "f64", "f8E4M3FN", "f8E5M2", "i1", "i8", "i16", "i32", "i64")

# Guards see an address modulo this many bytes, which is what TMA and vector accesses need.
ALIGNMENT = 16
# Kernels hold extents and coordinates in 32-bit registers.
MAX_EXTENT = 2**31 - 1
MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Value:
    """An array or a number that kernels use."""

    index: int
    name: str
    kind: str
    dtype: DType
    shape: tuple[Expr, ...]
    written: bool
    clear: bool
    may_alias: tuple[int, ...]
    data: bytes = field(default=b"", repr=False)
    """A constant's elements."""
    needed: Expr = 1
    """Unless this holds, kernels are given the workspace and do not touch it."""

    @property
    def is_argument(self) -> bool:
        return self.kind in ("argument", "scalar")


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    message: str
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class PointerParam:
    value: int
    offset: Expr


@dataclass(frozen=True)
class IntegerParam:
    bits: int
    expr: Expr


@dataclass(frozen=True)
class ScalarParam:
    value: int


@dataclass(frozen=True)
class Im2col:
    """For each axis between the first and the last: where the pixels start and end, and their distance."""

    lower: tuple[int, ...]
    upper: tuple[Expr, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class TensorMapParam:
    value: int
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    box: tuple[int, ...]
    swizzle: int
    l2_promotion: int
    im2col: Im2col | None = None

    def driver_names(self, dtype: DType) -> tuple[str, str, str]:
        """The element type, the swizzle and the promotion, as cuda.h spells them."""
        return (
            f"CU_TENSOR_MAP_DATA_TYPE_{dtype.tensor_map}",
            "CU_TENSOR_MAP_SWIZZLE_" + (f"{self.swizzle}B" if self.swizzle else "NONE"),
            "CU_TENSOR_MAP_L2_PROMOTION_" + (f"L2_{self.l2_promotion}B" if self.l2_promotion else "NONE"),
        )


Param: TypeAlias = PointerParam | IntegerParam | ScalarParam | TensorMapParam


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[Expr, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared_bytes: int
    overlap: bool
    params: tuple[Param, ...]
    schedule: str
    roles: tuple[dict[str, Any], ...]
    shared: tuple[dict[str, Any], ...]
    items: Expr | None = None
    """How many work items to expect, where the CTAs find that out only as they run."""


@dataclass(frozen=True)
class Variant:
    name: str
    guard: Expr
    launches: tuple[Launch, ...]

    @property
    def schedule(self) -> str:
        return "; ".join(dict.fromkeys(launch.schedule for launch in self.launches if launch.schedule))


@dataclass(frozen=True)
class Manifest:
    name: str
    target: str
    values: tuple[Value, ...]
    arguments: tuple[Value, ...]
    results: tuple[int, ...]
    requires: tuple[Requirement, ...]
    variants: tuple[Variant, ...]
    ptxas_version: tuple[int, ...] | None
    sizing_scalars: frozenset[int]
    """The scalar arguments that some expression reads, so that a plan depends on their values."""

    @property
    def least_version(self) -> int:
        """The version to write, so that older releases read all that they can run."""
        params = (param for variant in self.variants for each in variant.launches for param in each.params)
        if any(isinstance(param, TensorMapParam) and param.im2col for param in params):
            return 2
        return (
            1 if all(x.kind != "constant" and x.dtype.name in _VERSION_1_DTYPES for x in self.values) else 2
        )
