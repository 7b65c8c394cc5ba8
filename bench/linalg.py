"""Time linalg functions of the kinds that models have, in bf16, beside PyTorch.

    python bench/linalg.py [--group convolution] [--only 56x56] [--schedule default --schedule swap=1]

Convolutions are channels last, beside cuDNN. Kernels that wait for memory run beside a copy of their bytes.
"""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from products import normal, parser_for
from races import Race, copy_of, error, run

import mlsysc
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import build_all
from mlsysc.compiler.source import Source

Shape = Sequence[int]
# The batch, the image's side, channels, filters, the window's side and the stride.
CONVOLUTIONS = [
    (128, 224, 3, 64, 7, 2),
    (128, 56, 64, 64, 3, 1),
    (128, 56, 128, 128, 3, 2),
    (128, 28, 128, 128, 3, 1),
    (128, 28, 512, 1024, 1, 2),
    (128, 14, 256, 256, 3, 1),
    (128, 7, 512, 512, 3, 1),
    (8, 64, 320, 320, 3, 1),
    (8, 16, 1280, 1280, 3, 1),
]
# The rows, the depth, and the columns of each product.
PRODUCTS = [
    (1, 2048, [2048]),
    (1, 2048, [2048, 512, 512]),
    (1, 8192, [2048]),
    (1, 4096, [14336]),
    (1, 2048, [128256]),
    (128, 768, [768] * 3),
    (2048, 768, [768] * 3),
]
COLUMN_SUMS = [(16384, 768), (8192, 3072)]
SOURCES: dict[str, str] = {}


def _type(shape: Shape, element: str = "bf16") -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def _function(inputs: Sequence[Shape], outputs: Sequence[Shape], ops: Sequence[str], first: str = "") -> str:
    """Each op is given up to its `outs`. It sums in f32, and its result is rounded to bf16."""
    lines = ["%zero = arith.constant 0.0 : f32", first]
    for at, (op, shape) in enumerate(zip(ops, outputs, strict=True)):
        wide = _type(shape, "f32")
        lines += [
            f"%zeros{at} = tensor.splat %zero : {wide}",
            f"%sum{at} = {op.replace('OUTS', f'outs(%zeros{at} : {wide})')}".replace("WIDE", wide),
            f"%y{at} = arith.truncf %sum{at} : {wide} to {_type(shape)}",
        ]
    arguments = ", ".join(f"%x{at}: {_type(shape)}" for at, shape in enumerate(inputs))
    names, types = ", ".join(f"%y{at}" for at in range(len(outputs))), ", ".join(map(_type, outputs))
    return "\n".join([f"func.func @f({arguments}) -> ({types}) {{", *lines, f"return {names} : {types}", "}"])


@cache
def _program(name: str, schedule: str | None) -> Any:
    return mlsysc.compile(SOURCES[name], schedule=schedule)


def _race(group: str, name: str, work: float, source: str, shapes: Sequence[Shape], plain: Any) -> Race:
    """`plain` computes the first result in PyTorch."""
    SOURCES[name] = source

    def errors(result: Any, *inputs: Any) -> list[float]:
        first = result[0] if isinstance(result, tuple) else result
        return [error(first, plain(*(each.float() for each in inputs)).double())]

    return Race(
        group,
        name,
        work,
        lambda: [normal(*shape) for shape in shapes],
        lambda *inputs, schedule: _program(name, schedule)(*inputs),
        lambda *inputs: (
            (lambda: plain(*inputs)) if group in ("convolution", "shared") else copy_of(int(work))
        ),
        errors,
        is_one_program=False,
    )


def _convolution(batch: int, side: int, channels: int, filters: int, window: int, stride: int) -> Race:
    edge, out = window // 2, (side - 1) // stride + 1
    x, w = (batch, side, side, channels), (filters, window, window, channels)
    padded, pad = _type((batch, side + 2 * edge, side + 2 * edge, channels)), f"[0, {edge}, {edge}, 0]"
    first = f"""%none = arith.constant 0.0 : bf16
        %padded = tensor.pad %x0 low{pad} high{pad} {{
          ^bb0(%n: index, %h: index, %w: index, %c: index): tensor.yield %none : bf16
        }} : {_type(x)} to {padded}"""
    op = f"""linalg.conv_2d_nhwc_fhwc {{strides = dense<{stride}> : tensor<2xi64>}}
        ins(%padded, %x1 : {padded}, {_type(w)}) OUTS -> WIDE"""

    def plain(image: Any, weights: Any) -> Any:
        import torch

        image, weights = image.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2)
        return torch.nn.functional.conv2d(image, weights, None, stride, edge).permute(0, 2, 3, 1)

    name = f"{batch}x{side}x{side} {channels}>{filters} {window}x{window}/{stride}"
    work = 2 * batch * out * out * filters * window * window * channels
    return _race(
        "convolution", name, work, _function([x, w], [(batch, out, out, filters)], [op], first), [x, w], plain
    )


def _products(rows: int, depth: int, widths: Sequence[int]) -> Race:
    shapes = [(rows, depth), *((width, depth) for width in widths)]
    maps = ", ".join(f"affine_map<(m, n, k) -> ({axes})>" for axes in ("m, k", "n, k", "m, n"))
    ops = [
        f"linalg.matmul indexing_maps = [{maps}] "
        f"ins(%x0, %x{at} : {_type(shapes[0])}, {_type(shape)}) OUTS -> WIDE"
        for at, shape in enumerate(shapes[1:], 1)
    ]
    source = _function(shapes, [(rows, width) for width in widths], ops)
    name, work = f"{rows}x{'+'.join(map(str, widths))}x{depth}", 2 * rows * depth * sum(widths)

    def plain(x: Any, *weights: Any) -> Any:
        products = [x @ each.T for each in weights]
        return products[0]

    return _race("one-row" if rows == 1 else "shared", name, work, source, shapes, plain)


def _column_sums(rows: int, columns: int) -> Race:
    shape = rows, columns
    first = f"%wide = arith.extf %x0 : {_type(shape)} to {_type(shape, 'f32')}"
    op = f"linalg.reduce {{ arith.addf }} ins(%wide : {_type(shape, 'f32')}) OUTS dimensions = [0]"
    source = _function([shape], [[columns]], [op], first)
    return _race(
        "sum", f"columns of {rows}x{columns}", 2 * rows * columns, source, [shape], lambda x: x.sum(0)
    )


RACES = [
    *(_convolution(*case) for case in CONVOLUTIONS),
    *(_products(*case) for case in PRODUCTS),
    *(_column_sums(*case) for case in COLUMN_SUMS),
]

if __name__ == "__main__":
    build_all(
        [(Source.of(source), Options()) for source in SOURCES.values()]
    )  # On all cores, into the cache.
    sys.exit(run(RACES, parser_for(__doc__)))
