"""Writes linalg functions for tests, in the style of torch-mlir: one op for each step."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlsysc.compiler import reference
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.testing import run_passes

INPUTS = Path(__file__).resolve().parent.parent / "inputs"
BITS = {
    "f8E4M3FN": 8,
    "f8E5M2": 8,
    "f16": 16,
    "bf16": 16,
    "f32": 32,
    "f64": 64,
    "i8": 8,
    "i32": 32,
    "i64": 64,
}


@dataclass(frozen=True)
class Size:
    """`value` is what a dynamic size will be at run time, and `name` the SSA value that holds it."""

    value: int
    name: str | None = None


@dataclass(frozen=True)
class Tensor:
    name: str
    sizes: tuple[Size, ...]
    element: str

    @property
    def shape(self):
        return tuple(size.value for size in self.sizes)

    @property
    def type(self):
        return tensor_type(self.sizes, self.element)

    def __str__(self):
        return f"{self.name} : {self.type}"


def tensor_type(sizes, element):
    return (
        "tensor<" + "".join(("?" if size.name else str(size.value)) + "x" for size in sizes) + element + ">"
    )


def operands(values):
    return f"{', '.join(value.name for value in values)} : {', '.join(value.type for value in values)}"


def mixed(sizes):
    return "[" + ", ".join(size.name or str(size.value) for size in sizes) + "]"


class Program:
    """Sizes in `dynamic` are left open in the arguments' types."""

    def __init__(self, dynamic=(), seed=0):
        self.dynamic, self.random = dynamic, np.random.default_rng(seed)
        self.parameters, self.arguments, self.lines, self.results = [], [], [], []

    def emit(self, text):
        self.lines.append(f"  %v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def tensor(self, text, sizes, element):
        return Tensor(self.emit(text.replace("RESULT", tensor_type(sizes, element))), tuple(sizes), element)

    def index(self, size):
        return size.name or self.emit(f"arith.constant {size.value} : index")

    def argument(self, shape, element="f16", scale=1.0, values=None):
        name, typed = (
            f"%arg{len(self.parameters)}",
            [Size(size, "?" * (size in self.dynamic)) for size in shape],
        )
        self.parameters.append(f"{name}: {tensor_type(typed, element)}")
        if values is None:
            values = self.random.standard_normal(shape) * (scale if element[0] != "i" else 20)
        self.arguments.append(np.asarray(values).astype(DTYPES[element].numpy))
        dims = [
            size.name
            and self.emit(f"tensor.dim {name}, {self.index(Size(at))} : {tensor_type(typed, element)}")
            for at, size in enumerate(typed)
        ]
        return Tensor(
            name, tuple(Size(size, dim or None) for size, dim in zip(shape, dims, strict=True)), element
        )

    def empty(self, sizes, element):
        return self.tensor(
            f"tensor.empty({', '.join(s.name for s in sizes if s.name)}) : RESULT", sizes, element
        )

    def constant(self, value, element):
        special = {-math.inf: {"f32": "0xFF800000", "f16": "0xFC00"}}
        text = (
            special[value][element] if value in special else int(value) if element[0] == "i" else f"{value:e}"
        )
        return self.emit(f"arith.constant {text} : {element}")

    def full(self, sizes, value, element):
        ins, outs = self.constant(value, element), self.empty(sizes, element)
        return self.tensor(f"linalg.fill ins({ins} : {element}) outs({outs}) -> RESULT", sizes, element)

    def generic(self, spec, inputs, body, element, initial=None, sizes=None):
        """`spec` is an einsum, with 0 for a unit dimension. `body` sets %r from %a, %b, ... and %out."""
        left, right = spec.split("->")
        maps, loops = (
            [*left.split(",")[: len(inputs)], right],
            [c for c in dict.fromkeys(right + left) if c.isalpha()],
        )
        known = {c: s for m, x in zip(maps, inputs, strict=False) for c, s in zip(m, x.sizes, strict=True)}
        sizes = sizes or [known[c] if c != "0" else Size(1) for c in right]
        if not isinstance(initial, Tensor):
            initial = self.empty(sizes, element) if initial is None else self.full(sizes, initial, element)
        affine = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(m)})>" for m in maps)
        kinds = ", ".join('"parallel"' if c in right else '"reduction"' for c in loops)
        names = [f"%{'abcd'[at]}: {x.element}" for at, x in enumerate(inputs)] + [f"%out: {element}"]
        return self.tensor(
            f"linalg.generic {{indexing_maps = [{affine}], iterator_types = [{kinds}]}} "
            f"{f'ins({operands(inputs)})' if inputs else ''} outs({initial}) "
            f"{{ ^bb0({', '.join(names)}): {body} linalg.yield %r : {element} }} -> RESULT",
            initial.sizes,
            element,
        )

    def map(self, op, *inputs, element=None):
        """An elementwise op. Inputs broadcast as in NumPy, and may be numbers."""
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        shape, type = np.broadcast_shapes(*(x.shape for x in tensors)), tensors[-1].element
        loops, letters = "ijklmnop"[: len(shape)], iter("abcd")
        maps = [
            "".join(
                c if n == full else "0"
                for n, full, c in zip(x.shape[::-1], shape[::-1], loops[::-1], strict=False)
            )[::-1]
            for x in tensors
        ]
        names = ", ".join(
            f"%{next(letters)}" if isinstance(x, Tensor) else self.constant(x, type) for x in inputs
        )
        suffix = f" to {element}" if element and "cmp" not in op else ""
        return self.generic(
            f"{','.join(maps)}->{loops}", tensors, f"%r = {op} {names} : {type}{suffix}", element or type
        )

    def cast(self, x, element):
        if x.element == element:
            return x
        if x.element[0] == "i":
            return self.map("arith.sitofp", x, element=element)
        if BITS[x.element] == BITS[element]:
            return self.cast(self.cast(x, "f32"), element)
        return self.map(
            "arith.extf" if BITS[x.element] < BITS[element] else "arith.truncf", x, element=element
        )

    def contract(self, spec, a, b, element="f32", initial=0):
        """`linalg.contract`, for an einsum of two."""
        maps = spec.replace("->", ",").split(",")
        known = dict(zip(maps[0] + maps[1], a.sizes + b.sizes, strict=True))
        if not isinstance(initial, Tensor):
            initial = self.full([known[c] for c in maps[2]], initial, element)
        affine = ", ".join(f"affine_map<({', '.join(known)}) -> ({', '.join(m)})>" for m in maps)
        text = f"linalg.contract indexing_maps = [{affine}] ins({operands([a, b])}) outs({initial}) -> RESULT"
        return self.tensor(text, initial.sizes, initial.element)

    def reduce(self, op, x, axes, initial, keep=False):
        loops = "ijklmnop"[: len(x.shape)]
        kept = "".join(c if at not in axes else "0" * keep for at, c in enumerate(loops))
        return self.generic(f"{loops}->{kept}", [x], f"%r = {op} %a, %out : {x.element}", x.element, initial)

    def softmax(self, x, axis=-1):
        axes = [axis % len(x.shape)]
        peak = self.reduce("arith.maximumf", x, axes, -math.inf, keep=True)
        weights = self.map("math.exp", self.map("arith.subf", x, peak))
        return self.map("arith.divf", weights, self.reduce("arith.addf", weights, axes, 0, keep=True))

    def iota(self, size):
        return self.generic(
            "->i",
            [],
            "%i = linalg.index 0 : index %r = arith.index_cast %i : index to i64",
            "i64",
            sizes=[size],
        )

    def transpose(self, x, order):
        out = self.empty([x.sizes[at] for at in order], x.element)
        return self.tensor(
            f"linalg.transpose ins({x}) outs({out}) permutation = {list(order)}", out.sizes, x.element
        )

    def broadcast(self, x, axis, size):
        out = self.empty([*x.sizes[:axis], size, *x.sizes[axis:]], x.element)
        return self.tensor(
            f"linalg.broadcast ins({x}) outs({out}) dimensions = [{axis}]", out.sizes, x.element
        )

    def combined(self, op, compute, a, b):
        name = (a.name or b.name) and self.emit(f"arith.{op} {self.index(a)}, {self.index(b)} : index")
        return Size(compute(a.value, b.value), name)

    def groups(self, rank, axis):
        return [[at] for at in range(axis)] + [[axis, axis + 1]] + [[at] for at in range(axis + 2, rank)]

    def collapse(self, x, axis):
        """Join a dimension with the next."""
        sizes = [
            *x.sizes[:axis],
            self.combined("muli", int.__mul__, *x.sizes[axis : axis + 2]),
            *x.sizes[axis + 2 :],
        ]
        text = f"tensor.collapse_shape {x.name} {self.groups(len(x.sizes), axis)} : {x.type} into RESULT"
        return self.tensor(text, sizes, x.element)

    def expand(self, x, axis, inner, outer=None):
        """Split a dimension in two."""
        inner = inner if isinstance(inner, Size) else Size(inner)
        outer = outer or self.combined("divui", int.__floordiv__, x.sizes[axis], inner)
        sizes = [*x.sizes[:axis], outer, inner, *x.sizes[axis + 1 :]]
        text = f"tensor.expand_shape {x.name} {self.groups(len(sizes), axis)} output_shape {mixed(sizes)}"
        return self.tensor(f"{text} : {x.type} into RESULT", sizes, x.element)

    def box(self, x, axis, start, count, step):
        sizes = [Size(count) if at == axis else size for at, size in enumerate(x.sizes)]
        rank = range(len(sizes))
        offsets, steps = [start * (at == axis) for at in rank], [step if at == axis else 1 for at in rank]
        return sizes, f"{offsets} {mixed(sizes)} {steps}"

    def slice(self, x, axis, start, count, step=1):
        sizes, box = self.box(x, axis, start, count, step)
        return self.tensor(f"tensor.extract_slice {x.name}{box} : {x.type} to RESULT", sizes, x.element)

    def insert(self, part, x, axis, start):
        _, box = self.box(x, axis, start, part.shape[axis], 1)
        return self.tensor(
            f"tensor.insert_slice {part.name} into {x.name}{box} : {part.type} into RESULT",
            x.sizes,
            x.element,
        )

    def concat(self, a, b, axis):
        sizes = list(a.sizes)
        sizes[axis] = self.combined("addi", int.__add__, a.sizes[axis], b.sizes[axis])
        return self.tensor(
            f"tensor.concat dim({axis}) {a.name}, {b.name} : ({a.type}, {b.type}) -> RESULT", sizes, a.element
        )

    def pad(self, x, axis, low, high, value=1):
        sizes, rank, fill = list(x.sizes), range(len(x.sizes)), self.constant(value, x.element)
        sizes[axis] = self.combined("addi", int.__add__, sizes[axis], Size(low + high))
        low, high = ([amount * (at == axis) for at in rank] for amount in (low, high))
        body = f"{{ ^bb0({', '.join(f'%i{at}: index' for at in rank)}): tensor.yield {fill} : {x.element} }}"
        return self.tensor(
            f"tensor.pad {x.name} low{low} high{high} {body} : {x.type} to RESULT", sizes, x.element
        )

    def rows(self, table, ids):
        """An embedding: the rows of a matrix that a vector of integers names."""
        body = (
            f"%row = arith.index_cast %a : {ids.element} to index %column = linalg.index 1 : index "
            f"%r = tensor.extract {table.name}[%row, %column] : {table.type}"
        )
        return self.generic("i->ij", [ids], body, table.element, sizes=[ids.sizes[0], table.sizes[1]])

    def text(self, *results):
        head = f"func.func @main({', '.join(self.parameters)}) -> ({', '.join(x.type for x in results)}) {{"
        return "\n".join([head, *self.lines, f"  return {operands(results)}", "}"])


def torch_mlir_program(name):
    """The text of a file in test/inputs, and random arguments for it. Weights keep values near 1."""
    source, random = (INPUTS / f"{name}.mlir").read_text(), np.random.default_rng(0)
    arguments = []
    for text in re.findall(r"%arg\d+: tensor<([\dx?]+)xf16", source):
        shape = list(map(int, text.replace("?", "2", 1).replace("?", "70").split("x")))
        scale = shape[1] ** -0.5 if arguments and len(shape) == 2 and shape[1] >= 128 else 1
        arguments.append((random.standard_normal(shape) * scale).astype(np.float16))
    return source, arguments


def written_out(source):
    """`source` with `[4x?xf32]` for `tensor<4x?xf32>`, `{4xf32}` for a memref and `<i,j|j>` for a map."""
    source = re.sub(r"\[((?:[\d?]+x)*(?:b?f\d\w*|i\d+))\]", r"tensor<\1>", source)
    source = re.sub(r"\{((?:[\d?]+x)*(?:b?f\d\w*|i\d+))\}", r"memref<\1>", source)
    return re.sub(r"<([a-z,]+)\|([^<>|]*)>", r"affine_map<(\1) -> (\2)>", source)


def arguments_for(source, sizes=(), seed=0):
    """Random arrays for the first function's arguments. `sizes` fill the dynamic dimensions in turn."""
    random, sizes, arguments = np.random.default_rng(seed), itertools.cycle(sizes), []
    signature = re.search(r"func\.func @\w+\((.*?)\)", source, re.DOTALL)[1]
    for text in re.findall(r": (?:tensor|memref)<([\w?]+)", signature):
        *shape, element = text.split("x")
        values = random.standard_normal([next(sizes) if size == "?" else int(size) for size in shape])
        values = values > 0 if element == "i1" else values * 4 if element[0] == "i" else values
        arguments.append(np.asarray(values).astype(DTYPES[element].numpy))
    return arguments


def grids(source, sizes=(), arguments=None, **options):
    """The text of each grid that a source in the short form of `written_out` becomes."""
    source = written_out(source)
    return tiled(source, arguments or arguments_for(source, sizes), **options).split("tile.grid")[1:]


def tiled(source, arguments, schedule=None, atol=None):
    """The tile program of `source`, checked to compute the same."""
    result = run_passes(
        source, "check-directives,apply-transforms,normalize-linalg,tile-linalg", schedule=schedule
    )
    before, after = reference.evaluate(source, arguments), reference.evaluate(result, arguments)
    assert before.written.keys() == after.written.keys()
    pairs = zip(
        [*before.results, *before.written.values()], [*after.results, *after.written.values()], strict=True
    )
    for expected, actual in pairs:
        comparison = expected.compare(actual.values, atol=atol and max(atol, expected.atol))
        assert comparison.ok, f"{comparison}\n{source}"
    return result


def random_program(seed, steps=None):
    """A program and its results. Values stay near 1, so that no error is amplified."""
    random = np.random.default_rng(seed)

    def pick(items):
        return items[random.integers(len(items))]

    sizes = [pick([1, 2, 3, 4, 6, 16, 24, 33, 64, 130]) for _ in range(4)]
    p = Program([size for size in sizes if size > 1 and seed % 2 and random.random() < 0.6], seed)
    narrow = pick(["f32", "f16"])

    def fresh(shape, scale=1.0):
        return p.cast(p.argument(shape, narrow, scale), "f32")

    def some_axis(x):
        return int(random.integers(len(x.shape)))

    def alike(x):
        fitting = [x] + [y for y in values if y.shape == x.shape[len(x.shape) - len(y.shape) :]]
        return (
            pick(fitting)
            if random.random() < 0.7
            else fresh([pick([n, n, 1]) for n in x.shape[some_axis(x) :]])
        )

    def product(x):
        loops, axis = "ijklm"[: len(x.shape)], some_axis(x)
        own = {"n": pick(sizes)} | {
            c: n for c, n in zip(loops, x.shape, strict=True) if c == loops[axis] or random.random() < 0.15
        }
        order = "".join(random.permutation(list(own)))
        kept = loops.replace(loops[axis], "") + "n"
        kept = "".join(random.permutation(list(kept))) if random.random() < 0.3 else kept
        left = p.cast(p.cast(x, narrow), "f32")
        results = [
            p.contract(
                f"{loops},{order}->{kept}",
                left,
                fresh([own[c] for c in order], x.shape[axis] ** -0.5),
                initial=pick([0, 0, 1]),
            )
            for _ in range(pick([1, 1, 2]))
        ]
        return (
            p.map("arith.mulf", p.map("math.tanh", results[0]), results[1])
            if len(results) > 1
            else results[0]
        )

    def reduction(x):
        axes, keep = list({some_axis(x), pick([some_axis(x), len(x.shape) - 1])}), random.random() < 0.5
        op, initial = pick(
            [("arith.addf", 0), ("arith.addf", 2), ("arith.maximumf", -math.inf), ("arith.minnumf", 0)]
        )
        folded = p.map("math.tanh", p.map("arith.mulf", p.reduce(op, x, axes, initial, keep), 0.125))
        return p.map("arith.subf", x, folded) if keep else folded

    def part(x):
        axis, step = some_axis(x), pick([1, 1, 2])
        start = int(random.integers(x.shape[axis]))
        piece = p.slice(
            x, axis, start, int(random.integers((x.shape[axis] - start - 1) // step + 1)) + 1, step
        )
        return pick(
            [
                lambda: piece,
                lambda: p.insert(p.map("arith.negf", piece), x, axis, 0),
                lambda: p.concat(piece, x, axis),
            ]
        )()

    def split(x):
        axis = some_axis(x)
        return p.expand(x, axis, pick([n for n in range(1, 65) if x.shape[axis] % n == 0]))

    moves = [
        lambda x: p.map(pick(["math.tanh", "arith.negf", "math.absf", "math.sin"]), x),
        lambda x: p.map(pick(["arith.addf", "arith.subf", "arith.maximumf"]), x, alike(x)),
        lambda x: p.map("arith.mulf", x, p.map("math.tanh", alike(x))),
        lambda x: p.cast(p.cast(x, narrow), "f32"),
        lambda x: p.transpose(x, random.permutation(len(x.shape)).tolist()),
        lambda x: p.collapse(x, min(some_axis(x), len(x.shape) - 2)) if len(x.shape) > 1 else x,
        lambda x: p.broadcast(x, some_axis(x), Size(pick([1, 2, 3]))),
        lambda x: p.pad(x, some_axis(x), pick([0, 1, 3]), pick([0, 2])),
        lambda x: p.softmax(x, pick([-1, some_axis(x)])),
        *(product, product, reduction, part, split),
    ]
    values = [fresh(sizes[: pick([1, 2, 2, 3])])]
    for _ in range(steps or random.integers(2, 12)):
        usable = [x for x in values if 0 < len(x.shape) < 5 and 0 < math.prod(x.shape) < 20_000] or [
            fresh(sizes[:2])
        ]
        values.append(pick(moves)(pick(usable[-3:]) if random.random() < 0.3 else usable[-1]))
    return p, [values[-1], *(pick(values) for _ in range(pick([0, 0, 1, 2])))]
