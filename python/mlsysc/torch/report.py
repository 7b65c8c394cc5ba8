"""What became of a graph, for people."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import fx

from mlsysc.torch.nodes import source_line


@dataclass(frozen=True)
class Leftover:
    """An op that PyTorch runs."""

    op: str
    reason: str
    count: int
    place: str | None
    """The `file:line` of one of its uses, if that is known."""


@dataclass(frozen=True)
class Report:
    """One graph of a model. Training has two for each of `torch.compile`'s, the forward and the backward."""

    graph: str
    launches: int
    """Kernel launches and calls of `mlsysc.ops`, in each run."""
    programs: int
    """The distinct linalg functions that were compiled, or found in the cache."""
    left: tuple[Leftover, ...]

    def __str__(self) -> str:
        left = sum(each.count for each in self.left)
        ours = f"mlsysc: {self.graph}: {self.launches} launches, {self.programs} programs"
        return "\n  ".join([f"{ours}, {left or 'no'} ops left to PyTorch", *lines(self.left)])


def lines(left: Sequence[Leftover]) -> list[str]:
    """One for each reason, with the place of its first op."""
    by_reason: dict[str, list[Leftover]] = {}
    for each in left:
        by_reason.setdefault(each.reason, []).append(each)
    return [
        ", ".join(each.op + (f" ({each.count} times)" if each.count > 1 else "") for each in ops)
        + f": {reason}"
        + (f" [{ops[0].place}]" if ops[0].place else "")
        for reason, ops in by_reason.items()
    ]


def leftovers(reasons: Mapping[fx.Node, str]) -> tuple[Leftover, ...]:
    keys = {node: (str(node.target), reason) for node, reason in reasons.items()}
    examples = {key: node for node, key in reversed(keys.items())}
    return tuple(
        Leftover(*key, count, source_line(examples[key])) for key, count in Counter(keys.values()).items()
    )
