"""The pipeline, from top to bottom.

Every pass leaves alone what it has already done or does not recognise, so IR from any point of the
pipeline compiles by running all of it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """A pass of ours or of upstream MLIR, with its options as in `name{key=value}`."""

    name: str
    optional: bool = False
    """Whether the result is still right without it."""


STAGES: dict[str, tuple[Step, ...]] = {
    "tile": (
        Step("check-directives"),
        Step("apply-transforms"),
        Step("normalize-linalg"),
        Step("tile-linalg"),
    ),
    "pipe": (
        Step("check-tile"),
        Step("normalize-loops"),
        Step("narrow-loads", optional=True),
        Step("cse", optional=True),
        Step("expand-scales"),
        Step("swap-operands", optional=True),
        Step("promote-sums", optional=True),
        Step("split-masks", optional=True),
        Step("split-k", optional=True),
        Step("stream-k", optional=True),
        Step("variants"),
        Step("widen-gathers", optional=True),
        Step("choose-schedule"),
        Step("map-work"),
        Step("cluster", optional=True),
        Step("persistent", optional=True),
        Step("async-copy", optional=True),
        Step("multicast", optional=True),
        Step("cache-hints", optional=True),
        Step("async-mma", optional=True),
        Step("tensor-mma", optional=True),
        Step("pair-mmas", optional=True),
        Step("pipeline", optional=True),
        Step("warp-specialize", optional=True),
        Step("specialize-mma", optional=True),
        Step("specialize-updates", optional=True),
        Step("ping-pong", optional=True),
        Step("cse", optional=True),
        Step("order-memory"),
        Step("assign-layouts"),
        Step("coalesce-stores", optional=True),
        Step("lower-conversions"),
        Step("stage-epilogue", optional=True),
        Step("cut-stores", optional=True),
        Step("skip-updates", optional=True),
        Step("cut-reads", optional=True),
        Step("sink-reads", optional=True),
        Step("group-copies", optional=True),
        Step("skip-identities", optional=True),
        Step("polynomial-exp2", optional=True),
        Step("longest-first", optional=True),
        Step("launch-control", optional=True),
        Step("allocate-tensor-memory"),
        Step("allocate-shared"),
    ),
    "nvgpu": (
        Step("derive-waits"),
        Step("lower-work"),
        Step("lower-turns"),
        Step("lower-rings"),
        Step("lower-to-threads"),
        Step("cse", optional=True),
    ),
    "nvvm": (
        Step("convert-nvgpu-to-nvvm"),
        Step("convert-scf-to-cf"),
        Step("convert-nvvm-to-llvm"),
        Step("finalize-memref-to-llvm"),
        Step("convert-arith-to-llvm"),
        Step("convert-cf-to-llvm"),
        Step("reconcile-unrealized-casts"),
    ),
}
