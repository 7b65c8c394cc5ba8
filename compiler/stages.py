"""The pipeline, from top to bottom.

A stage ends at a level that `--emit` can print. Its groups are named after the folders of `passes/`, though
the passes for tensor memory and for the order of work items have their own.

Every pass leaves alone what it has already done or does not recognise, so IR from any point of the
pipeline compiles by running all of it.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Step:
    """A pass of ours or of upstream MLIR, with its options as in `name{key=value}`."""

    name: str
    optional: bool = False
    """Whether the result is still right without it."""
    group: str = ""


def _grouped(**groups: list[Step]) -> tuple[Step, ...]:
    return tuple(replace(step, group=name) for name, steps in groups.items() for step in steps)


STAGES: dict[str, tuple[Step, ...]] = {
    "tile": _grouped(
        linalg=[
            Step("check-directives"),
            Step("apply-transforms"),
            Step("normalize-linalg"),
            Step("tile-linalg"),
        ],
    ),
    "pipe": _grouped(
        tile=[
            Step("expand-custom"),
            Step("check-tile"),
            Step("normalize-loops"),
            Step("count-indices", optional=True),
            Step("narrow-loads", optional=True),
            Step("cse", optional=True),
            Step("find-windows", optional=True),
            Step("expand-scales"),
            Step("pad-rows", optional=True),
            Step("swap-operands", optional=True),
            Step("promote-sums", optional=True),
            Step("split-masks", optional=True),
            Step("split-k", optional=True),
            Step("stream-k", optional=True),
            Step("variants"),
            Step("hoist-loads", optional=True),
            Step("unroll-loops", optional=True),
            Step("widen-gathers", optional=True),
        ],
        heuristic=[Step("choose-schedule")],
        work=[
            Step("map-work"),
            Step("spread-rows", optional=True),
            Step("split-in-cluster", optional=True),
            Step("cluster", optional=True),
            Step("persistent", optional=True),
        ],
        copies=[
            Step("async-copy", optional=True),
            Step("multicast", optional=True),
            Step("cache-hints", optional=True),
        ],
        mma=[
            Step("async-mma", optional=True),
            Step("tensor-mma", optional=True),
            Step("pair-mmas", optional=True),
        ],
        planner=[Step("pipeline", optional=True)],
        roles=[
            Step("warp-specialize", optional=True),
            Step("specialize-mma", optional=True),
            Step("specialize-updates", optional=True),
            Step("ping-pong", optional=True),
            Step("cse", optional=True),
        ],
        layouts=[
            Step("order-memory"),
            Step("assign-layouts"),
            Step("defer-reductions", optional=True),
            Step("coalesce-stores", optional=True),
            Step("lower-conversions"),
        ],
        stores=[Step("stage-epilogue", optional=True), Step("cut-stores", optional=True)],
        polish=[
            Step("skip-updates", optional=True),
            Step("cut-reads", optional=True),
            Step("sink-reads", optional=True),
            Step("group-copies", optional=True),
            Step("skip-identities", optional=True),
            Step("polynomial-exp2", optional=True),
            Step("read-ahead", optional=True),
            Step("longest-first", optional=True),
            Step("launch-control", optional=True),
        ],
        allocation=[Step("allocate-tensor-memory"), Step("allocate-shared")],
    ),
    "nvgpu": _grouped(
        threads=[
            Step("derive-waits"),
            Step("lower-work"),
            Step("lower-turns"),
            Step("lower-rings"),
            Step("lower-to-threads"),
            Step("cse", optional=True),
        ],
    ),
    "nvvm": _grouped(
        upstream=[
            Step("convert-nvgpu-to-nvvm"),
            Step("convert-scf-to-cf"),
            Step("convert-nvvm-to-llvm"),
            Step("finalize-memref-to-llvm"),
            Step("convert-arith-to-llvm"),
            Step("convert-cf-to-llvm"),
            Step("reconcile-unrealized-casts"),
        ],
    ),
}
