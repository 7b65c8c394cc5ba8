"""A kernel's parameters, added as the lowering asks for them, and what they assume of the caller's arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mlir import ir

from mlsysc.passes.analysis.expr import Expr
from mlsysc.passes.analysis.host import Host, View
from mlsysc.passes.kit import V, constant, int_type
from mlsysc.passes.threads.ptx import GLOBAL_SPACE, pointer_type

TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64


class Parameters:
    """The arguments of one `llvm.func`, and their entries in the manifest."""

    def __init__(self, host: Host, entry: ir.Block) -> None:
        self.host, self.entry = host, entry
        self.entries: list[dict[str, Any]] = []
        self.attributes: list[ir.Attribute] = []
        self.assumptions: list[Expr] = []
        self.tensor_maps: list[V] = []

    def assume(self, conditions: Iterable[Expr]) -> None:
        """Add conditions to the variant's guard."""
        self.assumptions += conditions

    def _get(
        self, entry: dict[str, Any], type: ir.Type, attributes: Callable[[], dict[str, ir.Attribute]] = dict
    ) -> V:
        if entry not in self.entries:
            self.entries.append(entry)
            self.attributes.append(ir.DictAttr.get(attributes()))
            self.entry.add_argument(type, ir.Location.unknown())
        return V(self.entry.arguments[self.entries.index(entry)])

    def integer(self, formula: Expr, bits: int = 32) -> V:
        """A size, a stride or any other integer that the host computes."""
        if isinstance(formula, int):
            return constant(formula, int_type(bits))
        return self._get({"kind": f"i{bits}", "expr": formula}, int_type(bits))

    def scalar(self, position: int, type: ir.Type) -> V:
        """A scalar argument of the function."""
        return self._get({"kind": "scalar", "value": position}, type)

    def pointer(self, view: View) -> V:
        """The address of a view's first element."""
        self.assume(view.assumes)
        return self._get(
            {"kind": "pointer", "value": view.buffer, "offset": view.offset},
            pointer_type(GLOBAL_SPACE),
        )

    def tensor_map(self, view: View, box: Sequence[int], swizzle: int, **mode: Any) -> V:
        """A tensor map, passed by value in constant memory."""
        self.assume(view.assumes)
        entry = {"kind": "tensor_map", "value": view.buffer, "offset": view.offset, "shape": view.shape}
        entry |= {
            "strides": view.strides,
            "box": [1] * (len(view.shape) - len(box)) + list(box),
            "swizzle": swizzle,
            **mode,
        }
        parameter = self._get(entry, pointer_type(), _by_value)
        if parameter not in self.tensor_maps:
            self.tensor_maps.append(parameter)
        return parameter


def _by_value() -> dict[str, ir.Attribute]:
    return {
        "llvm.byval": ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{TENSOR_MAP_BYTES} x i8>")),
        "llvm.align": ir.IntegerAttr.get(int_type(64), TENSOR_MAP_ALIGNMENT),
        "nvvm.grid_constant": ir.UnitAttr.get(),
    }
