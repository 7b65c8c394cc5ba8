"""Passes that go wrong in each way that a pass can."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import pipe, tile
from mlsysc.passes.kit import V, before, erase, error, register_pass, replace, walk


@register_pass("throws")
@dataclass(frozen=True)
class Throws:
    def run(self, module):
        return {}["missing"]


@register_pass("refuses")
@dataclass(frozen=True)
class Refuses:
    def run(self, module):
        raise error(walk(module, tile.StoreOp)[0], "no stores here", "remove it")


@register_pass("invalidates")
@dataclass(frozen=True)
class Invalidates:
    def run(self, module):
        walk(module, tile.LoadOp)[0].result.set_type(ir.IndexType.get())


@register_pass("aborts")
@dataclass(frozen=True)
class Aborts:
    def run(self, module):
        walk(module, tile.LoadOp)[0].operation.erase()


@register_pass("adds-instead")
@dataclass(frozen=True)
class AddsInstead:
    def run(self, module):
        for op in walk(module, arith.MulFOp):
            with before(op):
                replace(op, [V(op.lhs) + op.rhs])


@register_pass("swaps-factors")
@dataclass(frozen=True)
class SwapsFactors:
    """Harmless."""

    def run(self, module):
        for op in walk(module, arith.MulFOp):
            with before(op):
                replace(op, [V(op.rhs) * op.lhs])


@register_pass("releases-early")
@dataclass(frozen=True)
class ReleasesEarly:
    """Frees a slot without waiting for the MMAs that read it."""

    def run(self, module):
        for release in walk(module, pipe.ReleaseOp):
            with before(release):
                pipe.ReleaseOp(release.ring, [])
            erase(release)
