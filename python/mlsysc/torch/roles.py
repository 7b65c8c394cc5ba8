"""Decides who runs each node of a graph."""

import operator
from collections.abc import Hashable, Mapping
from enum import Enum, auto

import torch
from torch import fx

from mlsysc.compiler.messages import summary
from mlsysc.torch.aten import TABLE, Declined, Kind
from mlsysc.torch.nodes import (
    WRITE,
    aliases_of,
    depends_on_data,
    is_alias,
    kind_of,
    operands_of,
    results_of,
    root_of,
    signature_of,
    value_of,
)
from mlsysc.torch.rewrites import is_seed
from mlsysc.torch.settings import Settings
from mlsysc.torch.sizes import SYMBOLIC, is_dense, memory_order, static
from mlsysc.torch.whole_ops import KERNELS
from mlsysc.torch.writer import try_alone

aten = torch.ops.aten
_CONVERSIONS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_STRIDED = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)
_NOT_COMPUTING = ("mlsysc", "_c10d_functional", "c10d_functional", "_dtensor", "fsdp", "inductor")
"""Namespaces of ops that are not left over: those are ours, or they move data between processes."""


class Role(Enum):
    GIVEN = auto()
    """An input, a constant or the output."""
    NUMBER = auto()
    """A formula in the sizes of the inputs."""
    VIEW = auto()
    """A view that a program can be handed, or can take itself."""
    FREE = auto()
    """So cheap that each program which needs it computes it."""
    LINALG = auto()
    KERNEL = auto()
    PYTORCH = auto()


class Roles(dict[fx.Node, Role]):
    """`reasons` says why PyTorch runs a node. It starts with the nodes whose programs did not compile."""

    def __init__(
        self, graph: fx.Graph, settings: Settings, failed: Mapping[fx.Node, str], uses_kernels: bool = True
    ) -> None:
        self.settings, self.uses_kernels, self.reasons = settings, uses_kernels, dict(failed)
        self._tried: dict[Hashable, str | None] = {}
        mutations = (
            node
            for node in graph.nodes
            if getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        )
        self._written = {root_of(operand) for node in mutations for operand in operands_of(node)[:1]}
        for node in graph.nodes:
            self[node] = self._role(node)

    def _role(self, node: fx.Node) -> Role:
        if node.op != "call_function":
            return Role.GIVEN
        if isinstance(value_of(node), SYMBOLIC) and not depends_on_data(node):
            return Role.NUMBER
        if node.target is operator.getitem:
            return self[node.args[0]] if self[node.args[0]] is not Role.GIVEN else Role.PYTORCH
        reason = self.reasons.get(node) or self._obstacle(node)
        kernel = KERNELS.get(node.target) if self.uses_kernels else None
        if kernel and not reason and kernel.suits(*fx.map_arg(node.args, value_of)):
            return Role.KERNEL
        if reason := reason or self._declined(node):
            if _computes(node):
                self.reasons[node] = reason
            return Role.PYTORCH
        return Role.VIEW if kind_of(node) is Kind.VIEW else Role.FREE if self._is_free(node) else Role.LINALG

    def _obstacle(self, node: fx.Node) -> str | None:
        """What keeps any kernel of ours from running a node."""
        if str(node.target).startswith("aten._scaled_dot_product"):
            return "our attention takes plain float16 and bfloat16, in heads of 8, 16, ..., 256"
        if node.target not in TABLE and node.target not in KERNELS and node.target is not WRITE:
            return "it is not in our table"
        results, operands = results_of(node), [x for each in operands_of(node) for x in results_of(each)]
        if not results or any(
            x.layout != torch.strided or x.is_neg() or x.is_nested for x in (*results, *operands)
        ):
            return "its tensors are not plain arrays"
        if not self.settings.takes(device := results[0].device):
            return f'it is on the device {device}; on the CPU, pass the option device="sim"'
        if any(x.device != device and (x.dim() or x.device.type != "cpu") for x in operands):
            return "its tensors are on several devices"
        if node.kwargs.get("pin_memory"):
            return "its result is in pinned memory"
        if any(map(depends_on_data, (node, *node.all_input_nodes))):
            return "its sizes depend on the data"
        return None

    def _declined(self, node: fx.Node) -> str | None:
        if node.target is WRITE:
            is_plain = node.args[0].op == "placeholder" and all(
                kind_of(view) is Kind.VIEW for view in aliases_of(node.args[0])[1:]
            )
            if not is_plain or not _can_be_stored(value_of(node.args[0])):
                return "it writes an input that is broadcast, or has views that we cannot follow"
        elif node.target not in TABLE:
            return "it is not in our table"
        elif kind_of(node) is not Kind.VIEW and not all(map(_can_be_stored, results_of(node))):
            return "elements of its result share memory"
        elif (
            any(each.target in _STRIDED for each in aliases_of(node)[1:])
            and value_of(node).storage_offset() != 0
        ):
            return "its result is read by absolute offsets"
        signature = signature_of(node)
        if signature not in self._tried:
            self._tried[signature] = None
            try:
                try_alone(node, self.settings.insists)
            except Declined as declined:
                self._tried[signature] = str(declined)
            except Exception as fault:
                self._tried[signature] = f"our entry for it raised {summary(fault)}"
        return self._tried[signature]

    def _is_free(self, node: fx.Node) -> bool:
        """A tensor that reads nothing, a widened one, or a copy that keeps the order of the axes."""
        if node in self._written or kind_of(node) is Kind.CREATION:
            return node not in self._written
        if node.target not in (*_CONVERSIONS, aten.clone.default) or root_of(node.args[0]) in self._written:
            return False
        old, new = value_of(node.args[0]), value_of(node)
        is_cheap = old.dtype == new.dtype or (old.is_floating_point() and old.itemsize < new.itemsize)
        return is_cheap and memory_order(old) == memory_order(new) and old.device == new.device

    def base_of(self, node: fx.Node) -> fx.Node:
        """What a node is a view of, or itself."""
        while self[node] is Role.VIEW:
            node = node.args[0]
        return node

    def sources_of(self, node: fx.Node) -> set[fx.Node]:
        """The nodes that a program must compute or be handed, to compute this one."""
        bases = {self.base_of(operand) for operand in operands_of(node)}
        return {
            each for base in bases for each in (self.sources_of(base) if self[base] is Role.FREE else [base])
        }


def _can_be_stored(result: torch.Tensor) -> bool:
    return is_dense(result) or not any(static(stride) == 0 for stride in result.stride())


def _computes(node: fx.Node) -> bool:
    """Whether a node is work that a kernel of ours might have done, unlike a view, a check or a transfer."""
    results, operands = results_of(node), [x for each in operands_of(node) for x in results_of(each)]
    is_wrapped = getattr(node.target, "__name__", "").startswith("auto_functionalized")
    is_foreign = (
        getattr(node.args[0] if is_wrapped else node.target, "namespace", None) in _NOT_COMPUTING
        and node.target not in TABLE
    )
    if not results or is_alias(node) or is_seed(node) or is_foreign:
        return False
    if all(x.dim() == 0 and x.device.type == "cpu" for x in (*results, *operands)):
        return False  # Tracing turns arithmetic on Python's floats into such tensors.
    return not (node.target in _CONVERSIONS and operands[0].device != results[0].device)
