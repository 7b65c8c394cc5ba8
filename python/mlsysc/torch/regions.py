"""Cuts a graph into the runs of nodes that each become one program.

A node that PyTorch or a whole kernel runs ends a region. So does the first reduction that needs one of its
products, as a layer's norm does; the cut is then made where the fewest bytes cross it. Regions are therefore
small enough to compile side by side, and those of equal layers come out equal.
"""

import operator
from dataclasses import dataclass, field

from torch import fx

from mlsysc.torch.aten import Kind
from mlsysc.torch.nodes import WRITE, kind_of, results_of
from mlsysc.torch.roles import Role, Roles, device_of
from mlsysc.torch.sizes import example

MOST_PRODUCTS = 6
MOST_NODES = 192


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

    def add(self, node: fx.Node) -> None:
        products = [at for at, each in enumerate(self.open) if kind_of(each) is Kind.PRODUCT]
        if node.target is operator.getitem:
            pass
        elif self.open and device_of(self.open[0]) != device_of(node):
            self.cut(len(self.open))
        elif (kind_of(node) is Kind.REDUCTION and self.sources[node] & self.after_product) or (
            kind_of(node) is Kind.PRODUCT and len(products) == MOST_PRODUCTS
        ):
            self.cut(self.cheapest_cut(products[-1] + 1, node))
        elif len(self.open) >= MOST_NODES and node.target is not WRITE:
            self.cut(self.cheapest_cut(MOST_NODES // 2, node))
        self.open.append(node)
        if kind_of(node) is Kind.PRODUCT or self.sources[node] & self.after_product:
            self.after_product.add(node)

    def cheapest_cut(self, first: int, following: fx.Node) -> int:
        nodes = [*self.open, following]

        def traffic(cut: int) -> int:
            written = [node for node in nodes[:cut] if self.last_reader.get(node, node) >= nodes[cut]]
            read = set().union(*(self.sources[node] for node in nodes[cut:])) - set(nodes[cut:])
            return sum(map(_bytes, [*read, *(node for node in written if node not in self.stored)]))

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
