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
        Step("normalize-linalg"),
        Step("tile-linalg"),
    ),
    "pipe": (),
    "nvgpu": (),
    "nvvm": (),
}
