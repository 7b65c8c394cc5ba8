"""Time `mlsysc.ops.conv2d` beside cuDNN, in bf16 with channels last.

    python bench/convolution.py [--quick] [--group resnet] [--only 3x3] [--schedule tile=128x128x64]

A case is named by its channels, filters, filter size, stride and image size.
"""

import functools
import sys
from typing import Any

from products import normal, parser_for
from races import Call, Race, error, run

from mlsysc import ops

# Channels, filters, the side of a filter, the stride and the side of an image.
RESNET = [
    (3, 64, 7, 2, 224),
    (64, 64, 1, 1, 56),
    (64, 64, 3, 1, 56),
    (64, 256, 1, 1, 56),
    (256, 64, 1, 1, 56),
]
for width, side in ((128, 28), (256, 14), (512, 7)):
    RESNET += [
        (2 * width, width, 1, 1, 2 * side),
        (width, width, 3, 2, 2 * side),
        (2 * width, 4 * width, 1, 2, 2 * side),
    ]
    RESNET += [(width, 4 * width, 1, 1, side), (4 * width, width, 1, 1, side), (width, width, 3, 1, side)]
UNET = [
    (4, 320, 3, 1, 64),
    (320, 320, 3, 1, 64),
    (320, 320, 3, 2, 64),
    (320, 640, 3, 1, 32),
    (640, 640, 3, 1, 32),
]
UNET += [(1280, 1280, 3, 1, 16), (2560, 1280, 3, 1, 8), (960, 320, 1, 1, 64), (320, 4, 3, 1, 64)]
DEPTHWISE = [(144, 144, 3, 1, 56), (192, 192, 3, 2, 28), (384, 384, 7, 1, 14)]


def _race(group: str, batch: int, channels: int, filters: int, taps: int, stride: int, side: int) -> Race:
    groups = channels if group == "depthwise" else 1
    settings: dict[str, Any] = {"stride": stride, "padding": taps // 2, "groups": groups}

    def inputs() -> list[Any]:
        shapes = (batch, side, side, channels), (filters, taps, taps, channels // groups)
        return [normal(*shape).permute(0, 3, 1, 2) for shape in shapes]

    def peer(x: Any, w: Any) -> Call:
        import torch

        torch.backends.cudnn.benchmark = True
        torch.conv2d(x, w, **settings)
        return functools.partial(torch.conv2d, x, w, **settings)

    def errors(result: Any, x: Any, w: Any) -> list[float]:
        import torch

        result = result.permute(0, 3, 1, 2) if result.is_contiguous() else result  # As the program gives it.
        return [error(result[-2:], torch.conv2d(x[-2:].double(), w.double(), **settings))]

    return Race(
        *(group, f"{group} {channels}>{filters} {taps}x{taps}/{stride} {side}"),
        2 * batch * (side // stride) ** 2 * filters * taps**2 * channels // groups,
        *(inputs, functools.partial(ops.conv2d, **settings), peer, errors),
        is_one_program=taps > 1 or stride > 1,  # The others are `ops.matmul`.
    )


RACES = [
    _race(group, batch, *case)
    for group, batch, cases in (("resnet", 128, RESNET), ("unet", 16, UNET), ("depthwise", 128, DEPTHWISE))
    for case in cases
]

if __name__ == "__main__":
    sys.exit(run(RACES, parser_for(__doc__), [race.name for race in RACES if race.is_one_program]))
