"""The kernels, schedules and sizes that `mlsysc estimate` is compared with a card on.

The model's constants were adjusted on the cases marked `calibrates` and on no others. Its form was chosen
with the errors of the others in view, except for those that are marked `is_fresh`.
"""

import functools
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source

ROOT = Path(__file__).resolve().parents[2]
TARGET = "sm_90a"
Shapes = list[tuple[int, ...] | int | None]
"""One for each argument: an array's shape, an integer, or None for a float."""


@dataclass(frozen=True)
class Choice:
    """One way to compile a kernel."""

    schedule: str = ""
    constants: dict[str, Any] = field(default_factory=dict)
    rung: int | None = None

    def __str__(self) -> str:
        parts = [f"{key}={value}" for key, value in self.constants.items()]
        return (
            " ".join([*parts, self.schedule, f"rung={self.rung}" if self.rung else ""]).strip() or "default"
        )


@dataclass(frozen=True)
class Case:
    file: str
    """From the repository's root, with `:name` for a kernel in Python."""
    shapes: Callable[..., Shapes]
    sizes: Sequence[tuple[int, ...]]
    choices: Sequence[Choice]
    calibrates: bool = False
    is_fresh: bool = False

    def job(self, choice: Choice) -> tuple[Source, Options]:
        path, _, name = self.file.partition(":")
        source = _kernels(path)[name].specialize(**choice.constants) if name else ROOT / path
        return Source.of(source), Options(TARGET, choice.schedule, choice.rung, tuned=False)


@functools.cache
def _kernels(path: str) -> dict[str, Any]:
    return runpy.run_path(str(ROOT / path))


def schedules(*texts: str, **constants: Any) -> list[Choice]:
    return [Choice(text, constants) for text in texts]


def each(**constants: Sequence[Any]) -> list[Choice]:
    """The default schedule, with the first value of each constant, then the second, and so on."""
    return [
        Choice("", dict(zip(constants, row, strict=True))) for row in zip(*constants.values(), strict=True)
    ]


PLAIN = "warp_specialize=0,cluster=1x1"
SEQUENTIAL = f"{PLAIN},stages=1"
MMA_SYNC = "mma=sync,copy=async"
LOOPS = (
    "",
    "stages=2",
    "ping_pong=0",
    "overlap=0",
    f"{PLAIN},stages=2",
    SEQUENTIAL,
    "copy=async",
    "persistent=0",
)
PRODUCTS = [(4096, 4096, 4096), (2048, 2048, 2048), (1024, 8192, 1024), (512, 4096, 8192), (8192, 3072, 512)]
ROWS = [(16384, 8192), (4096, 8192), (1024, 4096), (32768, 2048)]
NATURAL, MORE = "examples/natural/kernels.py", "examples/natural/more_kernels.py"
LAYERS = "examples/natural/layers.py"

CASES = {
    "matmul": Case(
        "examples/matmul.mlir",
        lambda m, n, k: [(m, k), (n, k)],
        [*PRODUCTS, (128, 8192, 8192)],
        schedules(
            *(f"tile={tile},cluster=1x1" for tile in ("128x256x64", "128x128x64", "64x128x64", "64x64x64")),
            "tile=128x256x64,cluster=2x1",
            "tile=128x128x64,stages=2",
            "tile=128x128x64,epilogue=direct,persistent=0",
            f"tile=128x128x64,{SEQUENTIAL}",
            f"tile=128x128x64,{PLAIN},copy=async",
            f"tile=128x128x32,{MMA_SYNC}",
            f"tile=128x128x64,{SEQUENTIAL},copy=sync",
        ),
        calibrates=True,
    ),
    "attention": Case(
        "examples/lang/attention.py:attention",
        lambda heads, length: [*[(1, heads, length, 128)] * 3, None],
        [(64, 1024), (32, 4096), (8, 2048)],
        [
            *schedules(*LOOPS[:6]),
            *schedules("", "persistent=0", causal=True),
            *schedules("", MMA_SYNC, step=64),
        ],
        calibrates=True,
    ),
    "softmax": Case(
        "examples/lang/softmax.py:softmax",
        lambda rows, columns: [(rows, columns)],
        ROWS,
        schedules("", "consumers=1", "consumers=4", "persistent=1"),
        calibrates=True,
    ),
    "long_softmax": Case(
        "examples/lang/softmax.py:softmax",
        lambda rows, columns: [(rows, columns)],
        [(1024, 65536), (128, 65536), (2048, 50000)],
        schedules("", "consumers=2", "persistent=1", width=65536),
        calibrates=True,
    ),
    "dropout": Case(
        "examples/lang/dropout.py:dropout",
        lambda length: [(length,), None, 7],
        [(2**26,), (2**22,)],
        each(width=(512, 2048, 8192)),
        calibrates=True,
    ),
    "int8_gemm": Case(
        f"{MORE}:int8_gemm",
        lambda m, n, k: [(m, k), (n, k), (n,)],
        [(2048, 4096, 4096), (64, 8192, 8192), (512, 2048, 1024)],
        [*each(rows=(64, 128, 16), columns=(128, 128, 64)), *schedules("stages=2", SEQUENTIAL, "swap=0")],
        calibrates=True,
    ),
    "normed_gemm": Case(
        f"{MORE}:normed_gemm",
        lambda m, n, k: [(m, k), (k,), (k, n)],
        PRODUCTS[1:4],
        [*each(rows=(128, 64), columns=(128, 64)), *schedules("stages=2", SEQUENTIAL, "copy=async")],
        calibrates=True,
    ),
    "column_sums": Case(
        f"{MORE}:column_sums",
        lambda rows, columns: [(rows, columns)],
        [(16384, 8192), (4096, 1024), (1024, 32768)],
        [*each(tile=((64, 64), (16, 256))), *schedules("split_k=1", "stages=1")],
        calibrates=True,
    ),
    "ladder": Case(
        "examples/matmul.mlir",
        lambda m, n, k: [(m, k), (n, k)],
        [(2048, 2048, 2048), (4096, 4096, 4096)],
        [Choice(rung=rung) for rung in range(1, 10)],
    ),
    "dual_gemm": Case(
        "examples/dual_gemm.mlir",
        lambda m, n, k: [(m, k), (k, n), (k, n)],
        PRODUCTS,
        schedules(
            "",
            "stages=2",
            "stages=3",
            f"{PLAIN},stages=3",
            SEQUENTIAL,
            "copy=async",
            "persistent=0",
            MMA_SYNC,
        ),
    ),
    "lora": Case(
        f"{NATURAL}:lora",
        lambda m, n, k: [(m, k), (k, n), (k, 16), (16, n)],
        PRODUCTS,
        [
            *schedules("", "stages=2", SEQUENTIAL, columns=128),
            *each(rows=(128, 64, 64), columns=(256, 128, 64)),
        ],
    ),
    "int4_gemm": Case(
        f"{NATURAL}:int4_gemm",
        lambda m, n, k: [(m, k), (k // 8, n), (k // 128, n)],
        [(2048, 4096, 4096), (256, 14336, 4096), (16, 14336, 4096), (1024, 2048, 2048), (64, 8192, 8192)],
        [*each(rows=(128, 64, 16, 128), columns=(128, 128, 64, 64)), *schedules("stages=2", SEQUENTIAL)],
    ),
    "convolution": Case(
        f"{NATURAL}:convolution",
        lambda images, side, channels: [(images, side, side, channels), (channels, 3, 3, channels)],
        [(64, 28, 256), (32, 56, 128), (64, 14, 512), (16, 28, 256), (128, 14, 256)],
        [*each(rows=(128, 64, 128), columns=(128, 128, 64)), *schedules("stages=2", SEQUENTIAL)],
    ),
    "sigmoid_attention": Case(
        "examples/lang/two_dots.py:sigmoid_attention",
        lambda rows, keys: [(rows, 128), (keys, 128), (keys, 128)],
        [(65536, 1024), (16896, 8192), (8192, 4096), (32768, 2048), (131072, 256)],
        schedules(*LOOPS),
    ),
    "mlp": Case(
        "examples/lang/two_dots.py:mlp",
        lambda rows, hidden: [(rows, 128), (128, hidden), (hidden,), (hidden, 128)],
        [(65536, 1024), (16896, 8192), (8192, 4096), (32768, 2048), (131072, 256)],
        schedules(*LOOPS, MMA_SYNC),
    ),
    "attention_backward": Case(
        f"{NATURAL}:attention_backward",
        lambda heads, length: [*[(heads, length, 128)] * 4, (heads, length), (heads, length), None],
        [(64, 2048), (128, 512), (16, 4096), (16, 1024), (32, 2048)],
        [*schedules("", "stages=2", SEQUENTIAL), *each(rows=(64, 128), step=(64, 32))],
    ),
    "linear_attention": Case(
        f"{NATURAL}:linear_attention",
        lambda heads, length: [*[(heads, length, 128)] * 3, None],
        [(128, 2048), (32, 4096), (512, 512), (64, 1024), (256, 1024)],
        [*schedules("", "stages=2", SEQUENTIAL), *each(chunk=(64, 64), columns=(32, 128))],
    ),
    "cross_entropy": Case(
        f"{NATURAL}:cross_entropy",
        lambda rows, columns: [(rows, columns), (rows,)],
        [(2048, 128256), (4096, 32768), (128, 131072), (8192, 8192), (1024, 50304)],
        [*each(step=(1024, 2048, 4096, 8192)), *schedules("stages=1")],
        calibrates=True,
    ),
    "rms_norm_fp8": Case(
        f"{NATURAL}:rms_norm_fp8",
        lambda rows, columns: [(rows, columns), (columns,), None],
        ROWS,
        schedules("", "consumers=1", "consumers=4", "persistent=1"),
    ),
    "layer_norm_backward": Case(
        f"{NATURAL}:layer_norm_backward",
        lambda rows, columns: [(rows, columns), (rows, columns), (columns,), (rows,), (rows,)],
        [(16384, 4096), (4096, 4096), (8192, 2048), (32768, 3072)],
        [*each(strip=(8, 32, 128)), *schedules("stages=1")],
    ),
    "weight_gradient": Case(
        f"{MORE}:weight_gradient",
        lambda tokens, m, n: [(tokens, m), (tokens, n)],
        [(16384, 768, 768), (4096, 4096, 1024), (8192, 2048, 2048)],
        [*each(rows=(128, 64), columns=(128, 128)), *schedules("stages=2", SEQUENTIAL, MMA_SYNC)],
        is_fresh=True,
    ),
    "biased_attention": Case(
        f"{MORE}:biased_attention",
        lambda heads, length: [*[(heads, length, 128)] * 3, (length, length), None],
        [(32, 2048), (128, 512), (8, 4096)],
        [*each(rows=(128, 64), step=(64, 64)), *schedules("stages=2", "overlap=0", SEQUENTIAL)],
        is_fresh=True,
    ),
    "decayed_attention": Case(
        f"{MORE}:decayed_attention",
        lambda heads, length: [*[(heads, length, 128)] * 3, (heads, length)],
        [(128, 2048), (32, 4096), (512, 256)],
        [*each(columns=(128, 64)), *schedules("stages=2", SEQUENTIAL)],
        is_fresh=True,
    ),
    "softmax_backward": Case(
        f"{MORE}:softmax_backward",
        lambda rows, columns: [(rows, columns)] * 2,
        [(8192, 8192), (1024, 32768), (16384, 2048)],
        [*each(step=(512, 2048, 8192)), *schedules("stages=1")],
    ),
    "integer_gemm": Case(
        f"{LAYERS}:integer_gemm",
        lambda m, n, k: [(m, k), (k, n), (m,), (n,)],
        [(4096, 4096, 4096), (512, 8192, 2048)],
        schedules("", "stages=2", "widen=0", SEQUENTIAL),
        is_fresh=True,
    ),
    "small_mlp": Case(
        f"{LAYERS}:small_mlp",
        lambda m, hidden: [(m, 128), (128, hidden), (hidden, 128)],
        [(262144, 512), (16384, 2048)],
        [*each(step=(64, 128)), *schedules("overlap=0", SEQUENTIAL)],
        is_fresh=True,
    ),
    "linear_logsumexp": Case(
        f"{LAYERS}:linear_logsumexp",
        lambda m, n, k: [(m, k), (n, k)],
        [(16384, 8000, 1024), (32768, 1024, 512)],
        [*each(side=(128, 64)), *schedules("stages=2", SEQUENTIAL)],
        is_fresh=True,
    ),
    "nearest": Case(
        f"{LAYERS}:nearest",
        lambda m, n: [(m, 64), (n, 64)],
        [(262144, 1024), (32768, 4096)],
        [*each(rows=(128, 128, 64), step=(64, 128, 64)), *schedules("occupancy=1", SEQUENTIAL)],
        is_fresh=True,
    ),
    "short_convolution": Case(
        f"{LAYERS}:short_convolution",
        lambda batch, length, width: [(batch, length, width), (4, width)],
        [(8, 2048, 4096), (2, 4096, 1024)],
        each(tile=((32, 128), (8, 128), (64, 256))),
        is_fresh=True,
    ),
    "vector_decode": Case(
        f"{LAYERS}:vector_decode",
        lambda heads, length: [(heads, 128), *[(heads, length, 128)] * 2, None],
        [(1024, 1024), (256, 2048)],
        [*each(step=(32, 64, 128)), *schedules("stages=1")],
        is_fresh=True,
    ),
}
