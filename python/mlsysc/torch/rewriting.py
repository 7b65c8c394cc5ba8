"""Replaces the products and attention of a Dynamo graph by our ops, and leaves all else as it is.

    gate = linear(x, G); up = linear(x, U); y = silu(gate) * up; z = y + r
becomes
    z = torch.ops.mlsysc.matmul(x, U.mT, gate=G.mT, activation="silu", residual=r)
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from mlsysc.ops.attending import HEAD_DIMS
from mlsysc.runtime import gpus
from mlsysc.torch import library  # noqa: F401 (It defines torch.ops.mlsysc.)
from mlsysc.torch.graphs import arguments, example, is_known, may_delay, only_user, operation, same_shape

# PyTorch's f32 products follow its own switches for tf32, so they stay with it.
TYPES = (torch.float16, torch.bfloat16)
ALIGNED_ELEMENTS = 8
OLDEST_GPU = (8, 0)


@dataclass
class Product:
    """Nodes that one kernel can stand for. The last of them gives the result."""

    nodes: list[fx.Node]
    a: fx.Node
    b: fx.Node
    is_linear: bool
    """Whether `b` and `gate` are weights of shape [N, K]."""
    bias: fx.Node | None = None
    activation: str | None = None
    gate: fx.Node | None = None
    residual: fx.Node | None = None
    dtype: torch.dtype = field(init=False)

    def __post_init__(self) -> None:
        self.dtype = example(self.a).dtype


@dataclass(frozen=True)
class Rewriter:
    graph: fx.Graph
    device: str | None
    """With `sim`, tensors on the CPU are ours too."""

    def run(self) -> None:
        # Last to first, so that of two products that are added, the later takes the earlier as its residual.
        for node in reversed(list(self.graph.nodes)):
            if node.users and (product := self._product(node)):
                self._replace_product(self._extended(product))
            elif operation(node) == "attention":
                self._replace_attention(node)

    def _takes(self, result: fx.Node, *operands: Any) -> bool:
        """Under autocast the result's type differs from the operands', and PyTorch keeps the node."""
        tensors = [example(node) for node in (result, *operands)]
        if any(x is None or x.dtype != tensors[0].dtype or x.device != tensors[0].device for x in tensors):
            return False
        place = tensors[0].device
        on_gpu = place.type == "cuda" and gpus() and gpus()[place.index].capability >= OLDEST_GPU
        return tensors[0].dtype in TYPES and bool(on_gpu or (place.type == "cpu" and self.device == "sim"))

    def _product(self, node: Any) -> Product | None:
        if operation(node) == "linear":
            given = arguments(node, "input", "weight", "bias")
            a, b, bias = given["input"], given["weight"], given.get("bias")
        elif operation(node) == "matmul" and len(node.args) == 2 and not node.kwargs:
            (a, b), bias = node.args, None
        else:
            return None
        if not self._takes(node, a, b, *filter(None, [bias])) or min(example(a).dim(), example(b).dim()) < 2:
            return None
        # Kernels are compiled for N and K, and are fast only where rows are aligned.
        is_fixed = all(type(size) is int and size % ALIGNED_ELEMENTS == 0 for size in example(b).shape[-2:])
        bias_fits = bias is None or same_shape(example(bias).shape, example(node).shape[-1:])
        if not (is_fixed and bias_fits and example(node).is_contiguous()):
            return None
        return Product([node], a, b, operation(node) == "linear", bias)

    def _extended(self, product: Product) -> Product:
        """Take in the elementwise nodes that follow. A gradient would need the value before an activation."""
        if not example(product.nodes[-1]).requires_grad:
            self._take_activation(product)
            self._take_gate(product)
        last = product.nodes[-1]
        if (other := self._partner(last, "add")) and self._takes_in(product, [only_user(last)]):
            product.residual = other
        return product

    def _takes_in(self, product: Product, nodes: list[Any]) -> bool:
        """Add nodes if the result stays dense and nothing that the product reads is written meanwhile."""
        merged = sorted([*product.nodes, *nodes])
        if fits := example(merged[-1]).is_contiguous() and may_delay(merged[0], merged[-1]):
            product.nodes = merged
        return bool(fits)

    def _partner(self, node: fx.Node, name: str) -> fx.Node | None:
        """The other operand, of the same shape and type, of the one binary operation that uses a node."""
        user = only_user(node)
        if user is None or operation(user) != name or user.kwargs or len(user.args) != 2:
            return None
        others = [operand for operand in user.args if operand is not node]
        if len(others) != 1 or not self._takes(user, node, *others):
            return None
        return others[0] if same_shape(example(others[0]).shape, example(node).shape) else None

    def _take_activation(self, product: Product) -> None:
        user = only_user(product.nodes[-1])
        if (activation := _activation(user)) and self._takes_in(product, [user]):
            product.activation = activation

    def _take_gate(self, product: Product) -> None:
        """Either of the two products may be the later one, which is met first."""
        last = product.nodes[-1]
        if (partner := self._partner(last, "mul")) is None or len(partner.users) != 1:
            return
        other = self._product(partner.args[0] if _activation(partner) and partner.args else partner)
        if other is None or other.a is not product.a or other.is_linear != product.is_linear:
            return
        self._take_activation(other)
        gate, up = (product, other) if product.activation else (other, product)
        if other.nodes[-1] is not partner or up.activation or gate.bias or example(partner).requires_grad:
            return
        weights = (example(each.b).shape for each in (gate, up))
        if same_shape(*weights) and self._takes_in(product, [*other.nodes, only_user(last)]):
            product.gate, product.activation, product.b, product.bias = gate.b, gate.activation, up.b, up.bias

    def _replace_product(self, product: Product) -> None:
        with self.graph.inserting_before(product.nodes[-1]):
            b, gate = (
                self.graph.call_method("transpose", (weight, -1, -2))
                if weight and product.is_linear
                else weight
                for weight in (product.b, product.gate)
            )
            epilogue = product.bias, product.activation, gate, product.residual, product.dtype
            operands = product.a, b, None, None, *epilogue, False, False
            self._replace(product.nodes, torch.ops.mlsysc.matmul.default, operands)

    def _replace(self, nodes: list[fx.Node], op: Any, operands: tuple[Any, ...]) -> None:
        call = self.graph.call_function(op, (*operands, None, None, self.device))
        call.meta.update(nodes[-1].meta)
        nodes[-1].replace_all_uses_with(call)
        for node in reversed(nodes):
            self.graph.erase_node(node)

    def _replace_attention(self, node: fx.Node) -> None:
        given = arguments(node, "query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")
        operands = [given[name] for name in ("query", "key", "value")]
        causal, scale = given.get("is_causal", False), given.get("scale")
        is_plain = given.get("attn_mask") is None and not given.get("dropout_p")
        if not (is_plain and isinstance(causal, bool) and isinstance(scale, int | float | None)):
            return
        if not self._takes(node, *operands) or any(example(each).dim() != 4 for each in (node, *operands)):
            return
        result, (q, k, v) = example(node), map(example, operands)
        fits = (
            same_shape(k.shape, v.shape)
            and same_shape(q.shape, result.shape)
            and is_known(q.shape[0] == k.shape[0])
        )
        if result.requires_grad or not fits or not any(is_known(q.shape[-1] == width) for width in HEAD_DIMS):
            return
        # Later views were traced for PyTorch's strides, so the result must have them.
        heads_inside = not result.is_contiguous()
        if not heads_inside or result.transpose(1, 2).is_contiguous():
            with self.graph.inserting_before(node):
                settings = "top_left" if causal else None, scale, heads_inside
                self._replace([node], torch.ops.mlsysc.attention.default, (*operands, *settings))


def _activation(node: Any) -> str | None:
    name = operation(node)
    if name == "gelu":
        return {"none": name, "tanh": "gelu_tanh"}.get(node.kwargs.get("approximate", "none"))
    return name if name in ("relu", "silu") else None
