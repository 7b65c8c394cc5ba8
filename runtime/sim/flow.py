"""The order in which the diverged lanes of a warp should run, so that they meet again."""

from collections.abc import Callable, Sequence


def _depth_first(successors: Callable[[int], Sequence[int]]) -> tuple[list[int], list[tuple[int, int]]]:
    """The nodes reachable from 0 in post-order, and the back edges."""
    order, back_edges = [], []
    seen, open_nodes = {0}, {0}
    stack = [(0, iter(successors(0)))]
    while stack:
        node, rest = stack[-1]
        child = next(rest, None)
        if child is None:
            order.append(stack.pop()[0])
            open_nodes.remove(node)
        elif child in open_nodes:
            back_edges.append((node, child))
        elif child not in seen:
            seen.add(child)
            open_nodes.add(child)
            stack.append((child, iter(successors(child))))
    return order, back_edges


def loops(successors: Sequence[Sequence[int]]) -> dict[int, set[int]]:
    """The instructions of each loop, by its first one."""
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, children in enumerate(successors):
        for child in children:
            predecessors[child].append(node)
    found: dict[int, set[int]] = {}
    for latch, header in _depth_first(successors.__getitem__)[1]:
        body, work = found.setdefault(header, {header}), [latch]
        while work:
            if (node := work.pop()) not in body:
                body.add(node)
                work += predecessors[node]
    return found


def ranks(successors: Sequence[Sequence[int]]) -> list[int]:
    """Rank instructions in reverse post-order, with every loop ahead of what follows it.

    Lanes that always run from the lowest rank first wait for each other wherever their paths join,
    however the compiler laid out the blocks. Only speed and the counters depend on this.
    """
    depth = [0] * len(successors)
    for body in loops(successors).values():
        for node in body:
            depth[node] += 1
    order, _ = _depth_first(lambda node: sorted(successors[node], key=depth.__getitem__))
    result = [0] * len(successors)
    for rank, node in enumerate(reversed(order)):
        result[node] = rank
    return result
