"""Time softmax, RMSNorm, cross-entropy and cumsum on rows of every length, from `lang` and from linalg.

    python bench/rows.py [--group lang|linalg] [--only softmax] [--quick]

The peer is a copy that moves the least bytes that the work needs. It needs a GPU and a CUDA build of PyTorch.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from products import parser_for
from races import Race, run
from tutorial import ELEMENTS, each_row, normal, race

import mlsysc
from mlsysc import lang
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import build_all
from mlsysc.compiler.source import Source
from mlsysc.lang import array, bf16, i64

LENGTHS = (256, 1024, 4096, 16384, 32768, 65536, 131072, 262144)
TILE_ELEMENTS = 4096
WORKS = ("softmax", "rms_norm", "cumsum", "cross_entropy")


def softmax(x: Any) -> Any:
    powers = lang.exp(x - x.max(1, skip_nan=True, keepdims=True))
    return powers * (1 / powers.sum(1, keepdims=True))


FORMULAS = {
    "softmax": softmax,
    "rms_norm": lambda x: x * lang.rsqrt((x * x).mean(1, keepdims=True) + 1e-5),
    "cumsum": lambda x: x.cumsum(1),
}


@lang.kernel
def cross_entropy(x: Any, labels: Any, *, height: int, width: int) -> Any:
    losses = lang.empty(x.shape[0], lang.f32)
    for i in lang.grid(lang.cdiv(x.shape[0], height)):
        scores = x.load((i * height, 0), (height, width), fill=-math.inf).to(lang.f32)
        peak = scores.max(1, skip_nan=True)
        picked = x[i * height + lang.arange(height), labels.load(i * height, height)]
        losses.store(i * height, lang.log(lang.exp(scores - peak[:, None]).sum(1)) + peak - picked)
    return losses


def in_lang(work: str, width: int) -> Any:
    tile, rows = {"height": max(TILE_ELEMENTS // width, 1), "width": width}, array(bf16, None, None)
    if work == "cross_entropy":
        return cross_entropy.specialize(rows, array(i64, None), **tile)
    return each_row.specialize(rows, formula=FORMULAS[work], **tile)


def _fold(name: str, source: str, first: str, body: str) -> str:
    return f"""%{name}_first = arith.constant dense<{first}> : !each
    %{name} = linalg.generic {{indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}}
        ins(%{source} : !all) outs(%{name}_first : !each) {{
      ^bb0(%a: f32, %b: f32): {body}
        linalg.yield %c : f32
    }} -> !each"""


def _by_row(name: str, of_row: str, body: str) -> str:
    return f"""%{name} = linalg.generic
        {{indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}}
        ins(%wide, %{of_row} : !all, !each) outs(%wide : !all) {{
      ^bb0(%a: f32, %b: f32, %unused: f32): {body}
        linalg.yield %c : f32
    }} -> !all"""


def in_linalg(work: str, width: int) -> str:
    """As a framework would write it: one op at a time, in f32."""
    rows, labels = ELEMENTS // width, ""
    result, last = "!narrow", "%y = arith.truncf %exact : !all to !narrow"
    if work == "softmax":
        ops = ["%exact = linalg.softmax dimension(1) ins(%wide : !all) outs(%wide : !all) -> !all"]
    elif work == "rms_norm":
        scaled = f"""%n = arith.constant {width}.0 : f32  %tiny = arith.constant 1.0e-5 : f32
        %mean = arith.divf %b, %n : f32  %safe = arith.addf %mean, %tiny : f32
        %scale = math.rsqrt %safe : f32  %c = arith.mulf %a, %scale : f32"""
        squared = "%square = arith.mulf %a, %a : f32  %c = arith.addf %square, %b : f32"
        ops = [_fold("sums", "wide", "0.0", squared), _by_row("exact", "sums", scaled)]
    elif work == "cumsum":
        ops = [
            """%zeros = arith.constant dense<0.0> : !each
    %exact, %totals = tm_tensor.scan dimension(1) inclusive(true)
        ins(%wide : !all) outs(%wide, %zeros : !all, !each) {
      ^bb0(%a: f32, %b: f32): %c = arith.addf %a, %b : f32
        tm_tensor.yield %c : f32
    } -> !all, !each"""
        ]
    else:
        labels, result = f", %labels: tensor<{rows}xi64>", "!each"
        ops = [
            _fold("peaks", "wide", "0xFF800000", "%c = arith.maxnumf %a, %b : f32"),
            _by_row("powers", "peaks", "%less = arith.subf %a, %b : f32  %c = math.exp %less : f32"),
            _fold("sums", "powers", "0.0", "%c = arith.addf %a, %b : f32"),
        ]
        last = f"""%y = linalg.map ins(%peaks, %sums, %labels : !each, !each, tensor<{rows}xi64>)
        outs(%sums : !each) (%peak: f32, %sum: f32, %label: i64, %unused: f32) {{
      %row = linalg.index 0 : index  %column = arith.index_cast %label : i64 to index
      %picked = tensor.extract %wide[%row, %column] : !all
      %log = math.log %sum : f32  %all = arith.addf %log, %peak : f32  %c = arith.subf %all, %picked : f32
      linalg.yield %c : f32
    }}"""
    body = "\n    ".join(["%wide = arith.extf %x : !narrow to !all", *ops, last])
    return f"""!narrow = tensor<{rows}x{width}xbf16>
!all = tensor<{rows}x{width}xf32>
!each = tensor<{rows}xf32>
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @{work}(%x: !narrow{labels}) -> {result} {{
    {body}
    return %y : {result}
}}"""


SOURCES: dict[str, Callable[[str, int], Any]] = {"lang": in_lang, "linalg": in_linalg}


def inputs(work: str, width: int) -> list[Any]:
    import torch

    x = normal(ELEMENTS // width, width)
    return [x, torch.randint(width, [len(x)], device="cuda")] if work == "cross_entropy" else [x]


def exact(work: str, x: Any, *labels: Any) -> Any:
    from torch.nn import functional

    if work == "cross_entropy":
        return functional.cross_entropy(x, *labels, reduction="none")
    return functional.rms_norm(x, x.shape[1:], eps=1e-5) if work == "rms_norm" else getattr(x, work)(1)


@functools.cache
def _program(group: str, work: str, width: int, schedule: str | None) -> Any:
    return mlsysc.compile(SOURCES[group](work, width), schedule=schedule)


def _run(group: str, work: str, width: int, *arrays: Any, schedule: str | None) -> Any:
    return _program(group, work, width, schedule)(*arrays)


CASES = [(group, work, width) for width in LENGTHS for work in WORKS for group in SOURCES]


def races() -> Iterator[Race]:
    for group, work, width in CASES:
        given, ours = functools.partial(inputs, work, width), functools.partial(_run, group, work, width)
        moved = (2 if work == "cross_entropy" else 4) * ELEMENTS
        yield race(group, f"{group} {work} {width}", given, ours, functools.partial(exact, work), moved)


if __name__ == "__main__":
    build_all((Source.of(SOURCES[group](work, width)), Options()) for group, work, width in CASES)
    sys.exit(run(list(races()), parser_for(__doc__)))
