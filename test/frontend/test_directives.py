"""Every size relation is checked at launch, and every directive is obeyed or reported."""

import numpy as np
import pytest
from programs import grids, written_out

import mlsysc
from mlsysc.compiler import reference
from mlsysc.testing import run_passes

HEAD = "func.func @f(%x: [?xf32], %y: [?xf32], %z: [?xf32], %n: index) -> [?xf32] {\n"
PAD = "{ ^bb0(%i: index): %zero = arith.constant 0.0 : f32 tensor.yield %zero : f32 }"
COPY = "{ ^bb0(%a: f32, %b: f32): linalg.yield %a : f32 } -> [?xf32]"
GENERIC = 'linalg.generic {iterator_types = ["parallel"], indexing_maps = [<i|INDEX>, <i|i>]} '
GENERIC += "ins(%x : [?xf32]) outs(%y : [?xf32]) " + COPY

# An op, then the sizes of %x, %y and %z and the value of %n: first a set that fits, then some that do not.
RELATIONS = [
    (
        "linalg.conv_1d ins(%x, %y : [?xf32], [?xf32]) outs(%z : [?xf32]) -> [?xf32]",
        (10, 3, 8, 0),
        (9, 3, 8, 0),
    ),
    ("linalg.conv_1d ins(%x, %y : [?xf32], [?xf32]) outs(%z : [?xf32]) -> [?xf32]", (1, 3, 0, 0)),
    (GENERIC.replace("INDEX", "i * 2 + 1"), (8, 4, 0, 0), (7, 4, 0, 0)),
    (GENERIC.replace("INDEX", "5 - i"), (6, 6, 0, 0), (9, 7, 0, 0), (5, 2, 0, 0)),
    (GENERIC.replace("INDEX", "i floordiv 2"), (3, 6, 0, 0), (3, 7, 0, 0)),
    (GENERIC.replace("INDEX", "i mod 4"), (3, 3, 0, 0), (3, 4, 0, 0)),
    (GENERIC.replace("INDEX", "0"), (1, 3, 0, 0), (0, 3, 0, 0)),
    ("tensor.extract_slice %x[%n] [%n] [2] : [?xf32] to [?xf32]", (8, 0, 0, 3), (7, 0, 0, 3), (8, 0, 0, -1)),
    (
        "tensor.insert_slice %y into %x[2] [%n] [1] : [?xf32] into [?xf32]",
        (5, 3, 0, 3),
        (4, 3, 0, 3),
        (9, 2, 0, 3),
    ),
    ("tensor.empty(%n) : [?xf32]", (0, 0, 0, 0), (0, 0, 0, -1)),
    (f"tensor.pad %x low[%n] high[1] {PAD} : [?xf32] to [?xf32]", (3, 0, 0, 2), (3, 0, 0, -5)),
    (
        "linalg.softmax dimension(0) ins(%x : [?xf32]) outs(%y : [?xf32]) -> [?xf32]",
        (3, 3, 0, 0),
        (3, 4, 0, 0),
    ),
    (
        "tensor.extract %y[%n] : [?xf32] %s = tensor.insert %r into %x[%n] : [?xf32]",
        (3, 3, 0, 2),
        (2, 3, 0, 2),
        (3, 2, 0, 2),
    ),
]


@pytest.mark.parametrize("relation", RELATIONS, ids=lambda relation: relation[0].split()[0])
def test_sizes_are_checked_at_launch(relation):
    op, fitting, *others = relation
    source = written_out(f"{HEAD}%r = {op}\nreturn {'%s' if '%s' in op else '%r'} : [?xf32]\n}}")
    result = run_passes(source, "tile-linalg")

    def run(*sizes):
        return reference.evaluate(result, [*(np.ones(size, np.float32) for size in sizes[:3]), sizes[3]])

    run(*fitting)
    for sizes in others:
        with pytest.raises(mlsysc.LaunchError, match=r"'(linalg|tensor)\.\w+' needs"):
            run(*sizes)


PRODUCTS = """func.func @f(%a: [64x64xf16] ARGUMENT, %c: [64x64xf32]) -> ([64x64xf32], [64x64xf32]) FUNCTION {
  %p = linalg.matmul FIRST ins(%a, %a : [64x64xf16], [64x64xf16]) outs(%c : [64x64xf32]) -> [64x64xf32]
  %q = linalg.matmul SECOND ins(%a, %a : [64x64xf16], [64x64xf16]) outs(%p : [64x64xf32]) -> [64x64xf32]
  %unused = math.exp %c UNUSED : [64x64xf32]
  %r = math.sin %c LAST : [64x64xf32]
  return RETURN %q, %r : [64x64xf32], [64x64xf32]
}"""


def products(**attributes):
    source = PRODUCTS
    for place in ("argument", "function", "first", "second", "unused", "last", "return"):
        text = attributes.get(place.replace("return", "end"))
        text = text if text is None or " " in text else f'mlsysc.schedule = "{text}"'
        source = source.replace(
            place.upper(), f"{'attributes' * (place == 'function')} {{{text}}}" if text else ""
        )
    return source


def test_each_op_may_have_its_own_schedule():
    first, second, _ = grids(products(first="tile=64x32x16,stages=2", second="tile=32x64x32"))
    assert 'schedule = "tile=64x32x16,stages=2"' in first and 'schedule = "tile=32x64x32"' in second
    assert "tile=32x32x32" in grids(products(function="tile=32x32x32"))[0]


@pytest.mark.parametrize("place", ["function", "second"])
def test_a_schedule_that_cannot_be_had_is_an_error_wherever_it_stands(place):
    with pytest.raises(mlsysc.CompileError, match="sm_80 cannot do copy=tma"):
        mlsysc.compile(written_out(products(**{place: "copy=tma"})), target="sm_80")


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (
            {"first": 'mlsysc.shedule = ""'},
            r"2:8: error: unknown attribute mlsysc.shedule\nnote: did you mean mlsysc.schedule",
        ),
        ({"function": 'mlsys.schedule = ""'}, "unknown attribute mlsys.schedule"),
        ({"argument": "mlsysc.aligned = 16"}, "unknown attribute mlsysc.aligned"),
        ({"first": "stagez=2"}, "2:8: error: unknown schedule key 'stagez' in mlsysc.schedule"),
        ({"function": 'mlsysc.target = "sm_80"'}, "mlsysc.target has no effect on 'func.func'"),
        ({"end": "stages=2"}, "mlsysc.schedule has no effect on 'func.return'"),
        ({"unused": "stages=2"}, "4:13: error: mlsysc.schedule has no effect here"),
        (
            {"last": "split_k=2"},
            "split_k=2 in this mlsysc.schedule has no effect: this op's kernel has no dot",
        ),
        (
            {"first": "stages=2", "function": "stages=3"},
            "stages=2 in this mlsysc.schedule contradicts stages=3",
        ),
    ],
)
def test_a_directive_that_would_be_ignored_is_an_error(attributes, message):
    with pytest.raises(mlsysc.CompileError, match=message):
        grids(products(**attributes))
