"""Each mistake in a kernel is reported at the line that is marked `# here`."""

import builtins
import runpy

import pytest

import mlsysc

HEADER = """from mlsysc import lang
from mlsysc.lang import array, f16, f32

def helper(v):
    return v if v > 0 else 0  # helper

@lang.kernel
def broken(x: array(f32, None, None), h: array(f16, 64, 64)):
"""
IN_GRID = {
    "x.load((0, 0), (8, 4)) + x.load((0, 0), (4, 8))  # here": r"\[8, 4\] and \[4, 8\] do not broadcast",
    "h.load((0, 0), (16, 32)) @ h.load((0, 0), (16, 32))  # here": r"multiply f16\[16, 32\] by f16\[16, 32\]",
    "h.load((0, 0), (16, 16)) @ x.load((0, 0), (16, 16))  # here": "convert one with",
    "x.load(0, 8)  # here": "needs 2 offsets, not 1",
    "x.load((0, 0), (2, 2, 2))  # here": "cannot fit a tile of rank 3",
    "x.load((0, 0), x.shape)  # here": "known at compile time",
    "x.load((i / 2, 0), 8)  # here": "must be an integer, not f32",
    "x.load((lang.arange(8), 0), 8)  # here": "must be a scalar",
    "x.atomic('or', (0, 0), 1.0)  # here": "cannot or elements of type",
    "x.store((0, 0), lang.zeros(8), combine='exchange')  # here": "the atomics are",
    "x.atomic('mul', (0, 0), 1.0)  # here": "the atomics are",
    "lang.arange(8).sum(1)  # here": "has no axis 1",
    "lang.arange(8)[3, 4]  # here": "is indexed with",
    "lang.arange(8)[8]  # here": "8 is outside an axis of 8",
    "lang.arange(8)[4:4]  # here": "is empty",
    "lang.arange(8)[i:]  # here": "must be known at compile time",
    "t = lang.arange(8)\nt[0] = 1  # here": "cannot be changed in place",
    "lang.zeros((2, 4)).transpose(0, 0)  # here": "not an order",
    "lang.concatenate([lang.zeros((2, 4)), lang.zeros((2, 8))])  # here": r"join .f32.2, 4., f32.2, 8..",
    "lang.stack([lang.zeros(4), lang.zeros(8)])  # here": "must have one shape",
    "lang.take_along_axis(lang.zeros((2, 4)), lang.arange(2), 1)  # here": "need 2 axes",
    "lang.topk(lang.zeros(8), 9)  # here": "from 1 to 8",
    "lang.rand(0.5, lang.arange(8))  # here": "a seed must be an integer",
    "lang.pack(lang.arange(3), lang.u4)  # here": "whole number of integers",
    "lang.zeros(8).bitcast(f16)  # here": "32 and 16 bits",
    "lang.zeros(8, lang.u64) + i  # here": "no integer type holds both",
    "lang.zeros(8, lang.u8) + -1  # here": "-1 does not fit in u8",
    "lang.arange(8).reshape(3, 3)  # here": "cannot turn 8 elements into 9",
    "lang.empty(8, f32)  # here": "only outside a grid",
    "lang.zeros(8, 'f17')  # here": "not an element type",
    "i + 2**40  # here": "does not fit in index",
    "{0: 1}.get(i, 2)  # here": "a dict cannot look for this index",
    "lang.where(x == 0, 1, 2)  # here": "is memory, and has no value",
    "(x + lang.arange(8)).load()  # here": r"read it with \.load",
    "x[0, :8] = 1  # here": r"write \.store",
    "lang.arange(i, i + 8)  # here": r"write start \+ step",
    "lang.program_id(0)  # here": "docs/triton.md",
    "lang.zeros(8).argmaxx()  # here": "did you mean argmax",
    "for j in range(2):\n  [1, 2][j]  # here": "loop over lang.unrolled",
    "x.load((0, 0), 8, mask=True)  # here": "load takes offsets, shape, bounds, fill",
    "lang.max(lang.zeros(8), 0.0)  # here": "lang.maximum",
    "lang.zeros(8)[lang.arange(8) > 2]  # here": "a mask chooses by lang.where",
    "lang.zeros(2) * [1, 2]  # here": "pass a table as an argument",
    "i // 0  # here": "division by zero",
    "i + 'one'  # here": "expected a number",
    "undefined + 1  # here": "NameError: name 'undefined'",
    "helper(i)": "known only at run time",
    "y = lang.arange(8) > 0 and x.atomic('add', (0, 0), 1) > 0  # here": "give it a mask",
    "y = i if i > 0 else None  # here": "not a scalar or a tile on both sides",
    "for j in lang.grid(2): pass  # here": "only outside a grid",
    "for j in range(8, 0, 0): pass  # here": "step must not be zero",
    "while lang.arange(8) > i:  # here\n  pass": "takes a scalar",
    "if lang.arange(8) > 0:  # here\n  pass": "takes a scalar",
    "t = 0.0\nfor j in range(4):  # here\n  t += lang.zeros(8)": r"t is f32 before the loop, but f32\[8\]",
    "for j in range(4):\n  t = j\nx[0, 0] = t  # here": "t is set inside a run-time loop",
    "if i > 0:\n  t = i\nx[0, 0] = t + 1  # here": "t is not a scalar or a tile on both sides",
    "kept = []\nfor j in range(4):  # here\n  kept.append(j)": "kept: .* cannot add or remove items",
    "kept = {}\nif i > 0:  # here\n  kept.update(a=1)": "kept: .* same items and attributes on both sides",
    "seen = set()\nif i > 0:  # here\n  seen.add(1)": "seen: .* cannot change this set",
    "more = iter([1, 2])\nfor j in range(4):  # here\n  next(more)": "cannot change this list_iterator",
    "a = b = [0]\nfor j in range(4):  # here\n  a[0] += 1\n  a = [a[0]]": "has a second name",
    "t = [0]\nfor j in range(4):  # here\n  t = t + [j]": "t must keep its type, length and keys",
    "lang.zeros(8, lang.i8) < 200  # here": "200 does not fit in i8",
    "last = None\nfor j in range(4):  # here\n  last = j": "cannot change last, which is None",
    "lang.reduce(lang.zeros(8), 0, lambda a, b: a + x[0, 0])  # here": "scalar arithmetic",
}
ON_HOST = {
    "x.load((0, 0), 8)  # here": "only inside a grid",
    "for j in range(x.shape[0]): pass  # here": "only inside a grid",
    "for i in lang.grid(2, schedule='stage=3'): pass  # here": "did you mean stages",
    "lang.require(h.shape[0] == 32, 'h needs 32 rows')  # here": "h needs 32 rows",
    "h.reshape(63, 64)  # here": "keep the number of elements",
    "y = 1 if lang.empty((), f32) else 2  # here": "is memory, and has no value",
    "x.transpose(0, 0)  # here": "not an order",
    "x[:, ::-1]  # here": "constant, positive step",
    "for i in lang.grid(2):  # here\n  break": "cannot leave a grid",
    "def f():\n  for j in range(4):  # here\n    return j\nfor i in lang.grid(2): f()": "cannot leave",
    "lang.print(x.shape[0])  # here": "only inside a grid",
    "lang.empty((-1,), f32)  # here": "sizes run from 0",
    "lang.empty((x.shape[0] / 2).to(lang.index), f32)  # here": "cannot depend on floats",
}


def indented(text, depth):
    return "".join(f"{'  ' * depth}{line}\n" for line in text.splitlines())


CASES = {"  for i in lang.grid(4):\n" + indented(text, 2): error for text, error in IN_GRID.items()}
CASES |= {indented(text, 1): error for text, error in ON_HOST.items()}


def failure_of(path, text):
    path.write_text(text)
    with pytest.raises(mlsysc.CompileError) as caught:
        runpy.run_path(str(path))["broken"].mlir()
    return caught


@pytest.mark.parametrize("body", CASES, ids=[*IN_GRID, *ON_HOST])
def test_a_mistake_is_reported_at_its_line(tmp_path, body):
    path, text = tmp_path / "kernel.py", HEADER + body
    mark = "# here" if "# here" in body else "# helper"
    line = text[: text.index(mark)].count("\n") + 1
    caught = failure_of(path, text)
    caught.match(CASES[body])
    assert str(caught.value).startswith(f"{path}:{line}:")


@pytest.mark.parametrize(
    ("signature", "body", "error"),
    [
        ("x", "pass", "x needs a type"),
        ("x: f32, *, size", "pass", "missing a required .*argument: 'size'"),
        ("x: f32", "return x", "returns arrays"),
    ],
)
def test_a_bad_signature_is_reported_at_the_definition(tmp_path, signature, body, error):
    text = f"from mlsysc.lang import *\n@kernel\ndef broken({signature}):\n  {body}\n"
    failure_of(tmp_path / "kernel.py", text).match(f"kernel.py:3:1: error: .*{error}")


def test_the_language_works_only_inside_a_kernel():
    with pytest.raises(mlsysc.CompileError, match="only inside a kernel"):
        mlsysc.lang.zeros(8)


def test_importing_all_names_hides_none_of_pythons():
    assert not set(mlsysc.lang.__all__) & set(dir(builtins))
