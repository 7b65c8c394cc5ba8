"""Cuts a graph into the runs of nodes that each become one program.

A node that PyTorch or a whole kernel runs ends a region. So does the first reduction that needs one of its
products, as a layer's norm does, a dropout of one, or a second convolution; the cut is then made where the
fewest bytes cross it. Regions are therefore small enough to compile side by side, and those of equal layers
come out equal.
"""

import operator
from dataclasses import dataclass, field

import torch
from torch import fx

from mlsysc.torch.aten import Kind
from mlsysc.torch.nodes import WRITE, device_of, kind_of, results_of
from mlsysc.torch.roles import Role, Roles
from mlsysc.torch.sizes import example

CONVOLUTION, PAD = torch.ops.aten.convolution.default, torch.ops.aten.constant_pad_nd.default
RANDOM = (torch.ops.mlsysc.uniform.default, torch.ops.mlsysc.normal.default)
MOST_PRODUCTS = 6
MOST_NODES = 192
LARGE_BYTES = 2**26


@dataclass(eq=False)
class Region:
    nodes: list[fx.Node]
    results: list[fx.Node] = field(default_factory=list)
    """Those of the nodes that are needed in memory afterwards."""


def _bytes(node: fx.Node) -> int:
    return sum(example(x.numel()) * x.itemsize for x in results_of(node))


class _Cutter:
    def __init__(self, roles: Roles) -> None:
        outside = (node for node, role in roles.items() if role in (Role.GIVEN, Role.KERNEL, Role.PYTORCH))
        self.stored = {roles.base_of(operand) for node in outside for operand in node.all_input_nodes}
        """What must be in memory wherever the cuts are."""
        self.sources = {
            node: roles.sources_of(node)
            for node, role in roles.items()
            if role is Role.LINALG or (role is Role.FREE and node in self.stored)
        }
        self.last_reader = {source: node for node, sources in self.sources.items() for source in sources}
        self.steps: list[Region | fx.Node] = []
        self.open: list[fx.Node] = []
        self.after_product: set[fx.Node] = set()
        """The open nodes that are products, or need one."""
        self.random: set[fx.Node] = set()
        """Random numbers, and the masks made of them. Drawing those would hold up a product's epilogue."""

    def add(self, node: fx.Node) -> None:
        products = [at for at, each in enumerate(self.open) if kind_of(each) is Kind.PRODUCT]
        if node.target is operator.getitem:
            pass
        elif self.open and device_of(self.open[0]) != device_of(node):
            self.cut(len(self.open))
        elif products and self.starts_a_region(node, len(products)):
            self.cut(self.cheapest_cut(products[-1] + 1, node))
        elif not products and kind_of(node) is Kind.PRODUCT and self.frees_a_gradient(node):
            self.cut(len(self.open))
        elif len(self.open) >= MOST_NODES and node.target is not WRITE:
            self.cut(self.cheapest_cut(MOST_NODES // 2, node))
        self.open.append(node)
        if node.target in RANDOM or (self.sources[node] and self.sources[node] <= self.random):
            self.random.add(node)
        if kind_of(node) is Kind.PRODUCT or self.sources[node] & self.after_product:
            self.after_product.add(node)

    def starts_a_region(self, node: fx.Node, products: int) -> bool:
        if kind_of(node) is Kind.REDUCTION or self.sources[node] & self.random:
            return bool(self.sources[node] & self.after_product)
        return node.target is CONVOLUTION or (kind_of(node) is Kind.PRODUCT and products >= MOST_PRODUCTS)

    def frees_a_gradient(self, product: fx.Node) -> bool:
        """A backward graph is at its peak of memory here, so a large gradient goes before products allocate.

        Padding a factor costs nothing only within a program.
        """
        read = set[fx.Node]().union(*(self.sources[node] for node in self.open))
        ending = (
            node for node in read if node.name.startswith("tangents") and self.last_reader[node] < product
        )
        return sum(map(_bytes, ending)) >= LARGE_BYTES and all(node.target is not PAD for node in self.open)

    def cheapest_cut(self, first: int, following: fx.Node) -> int:
        nodes = [*self.open, following]

        def traffic(cut: int) -> int:
            """What is needed on both sides is read once more, and stored if it is not in memory anyway."""
            before = set(nodes[:cut])
            used = before.union(*(self.sources[node] for node in before))
            crossing = (node for node in used if self.last_reader.get(node, node) >= nodes[cut])
            return sum(_bytes(node) * (1 + (node in before and node not in self.stored)) for node in crossing)

        cuts = (at for at in range(len(self.open), first - 1, -1) if nodes[at].target is not operator.getitem)
        return min(cuts, key=lambda at: (nodes[at].target is WRITE, traffic(at)))

    def cut(self, place: int) -> None:
        nodes, self.open, self.after_product = self.open[:place], self.open[place:], set()
        if nodes:
            results = [
                node for node in nodes if node in self.stored or self.last_reader.get(node, node) > nodes[-1]
            ]
            self.steps.append(Region(nodes, [node for node in results if node.target is not WRITE]))


def steps_of(roles: Roles) -> list[Region | fx.Node]:
    """The regions, and between them the nodes that PyTorch and the kernels of `ops` run, in order."""
    cutter = _Cutter(roles)
    for node, role in roles.items():
        if node in cutter.sources:
            cutter.add(node)
        elif role in (Role.KERNEL, Role.PYTORCH):
            cutter.cut(len(cutter.open))
            cutter.steps.append(node)
    cutter.cut(len(cutter.open))
    return cutter.steps
