"""What a convolution is compiled for."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlsysc.ops.variants import Argument, types_of

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule

BATCHES = (1, 2, 4, 8, 16, 32, 64, 128)
"""The batch sizes that get a schedule. Any other takes that of the next one up, or of the last."""
FEW_CHANNELS = 16
"""Fewer than this do not fill one step of an MMA."""


@dataclass(frozen=True)
class Axis:
    """The height or the width."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int
    outputs: int

    def input(self, output: Any, tap: Any) -> Any:
        """The pixel that a tap reads for an output."""
        return output * self.stride - self.padding + tap * self.dilation

    @property
    def is_pointwise(self) -> bool:
        return self.taps == self.stride == 1 and self.size == self.outputs


@dataclass(frozen=True)
class ConvolutionForm:
    arguments: tuple[Argument, ...]
    channels: int
    filters: int
    groups: int
    down: Axis
    across: Axis
    channels_last: frozenset[str]
    """The arguments, and `out`, that the kernel takes with that axis last."""
    result: str
    activation: str | None = None
    in_place: bool = False

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels > 1

    @property
    def folds(self) -> bool:
        """Whether each row of a filter becomes one tap, whose channels are those of all the row's taps."""
        return self.groups == 1 and self.channels < FEW_CHANNELS and self.across.taps > 1

    def folded(self) -> "ConvolutionForm":
        """The convolution that is left to do after that."""
        if not self.folds:
            return self
        channels = -(-self.channels * self.across.taps // FEW_CHANNELS) * FEW_CHANNELS
        return replace(
            self, channels=channels, across=Axis(self.across.outputs, 1, 1, 0, 1, self.across.outputs)
        )

    def variants(self, target: str, request: str) -> "list[Schedule]":
        return list(dict.fromkeys(self.choose(batch, target, request) for batch in BATCHES))

    def choose(self, batch: int, target: str, request: str) -> "Schedule":
        from mlsysc.ops.convolution.schedules import schedule_for

        return schedule_for(
            self.folded(), next((n for n in BATCHES if batch <= n), BATCHES[-1]), target, request
        )

    def kernel(self, schedule: "Schedule", target: str, request: str) -> Any:
        from mlsysc.ops.convolution.kernels import conv2d

        return conv2d.specialize(*types_of(self.arguments), form=self, schedule=schedule)
