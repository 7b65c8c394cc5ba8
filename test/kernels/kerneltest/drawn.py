"""Draws tile programs at random. All their values are small whole numbers, so every result is exact."""

import math
import random
from dataclasses import dataclass

from kerneltest import small

FLOATS = {"f8E4M3FN": 8, "f8E5M2": 8, "f16": 16, "bf16": 16, "f32": 32, "f64": 64}
INTEGERS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
TYPES = [*FLOATS, *INTEGERS, "f16", "f32", "f32", "i32"]
EXTENTS = [1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 256]
ITEMS = 2


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    element: str

    def __str__(self):
        return self.name

    @property
    def type(self):
        return shaped("tensor", self.shape, self.element) if self.shape else self.element


def shaped(kind, shape, element):
    return f"{kind}<{''.join(f'{n}x' for n in shape)}{element}>"


def listed(items):
    return ", ".join(map(str, items))


def is_modest(shape):
    """Whether a thread holds few elements, so that the program compiles quickly."""
    count = math.prod(shape)
    return count // math.gcd(count, 128) <= 32


class Drawn:
    """One program, with `text` and `inputs`. It is a function of its number alone."""

    def __init__(self, number, steps=6):
        self.draw, self.count = random.Random(number), 0
        self.arguments, self.inputs, self.results, self.host, self.lines = [], [], [], [], []
        value = self.load(self.shape(), self.draw.choice(TYPES))
        for _ in range(steps):
            if self.draw.random() < 0.15:
                self.store(value)
            value = self.step(value)
        self.store(value)
        names, types = (listed(part) for part in zip(*self.results, strict=True))
        header = f"func.func @drawn({listed(self.arguments)}) -> ({types}) {{"
        grid = [f"%items = arith.constant {ITEMS} : index", "tile.grid (%item) in (%items) {"]
        self.text = "\n".join([header, *self.host, *grid, *self.lines, "}", f"return {names} : {types}", "}"])

    def fresh(self, shape=(), element="index"):
        self.count += 1
        return Value(f"%v{self.count}", tuple(shape), element)

    def op(self, text, shape=(), element="index"):
        value = self.fresh(shape, element)
        self.lines.append(f"{value} = {text} {value.type}")
        return value

    def constant(self, number, element="index", shape=()):
        text = f"{float(number)}" if element in FLOATS else str(number % 2 if element == "i1" else number)
        return self.op(f"arith.constant {f'dense<{text}>' if shape else text} :", shape, element)

    def shape(self, rank=None):
        while True:
            shape = self.draw.choices(EXTENTS, k=rank or self.draw.choice([1, 2, 2, 2, 3]))
            if is_modest(shape):
                return tuple(shape)

    def argument(self, shape, element):
        name, is_dynamic = self.fresh(), self.draw.random() < 0.1
        type = shaped("memref", ["?"] * len(shape) if is_dynamic else shape, element)
        self.arguments.append(f"{name}: {type}")
        self.inputs.append(small(shape, element, self.count, 0, 4))
        return name, type

    def allocation(self, shape, element, returned=True):
        name, type = self.fresh(), shaped("memref", (ITEMS, *shape), element)
        self.host.append(f"{name} = memref.alloc() {{mlsysc.clear}} : {type}")
        self.results += [(name, type)] * returned
        return name, type

    def window(self, shape, leading=()):
        """The extents of a memref, and offsets and bounds in it, that may cut a tile on either side."""
        extents = [max(n + self.draw.choice([0, 0, 0, 16, -8, 3, -1]), 1) for n in shape]
        starts = [self.constant(self.draw.choice([0, 0, 0, 0, 0, 8, -8, 1, -1]) * (n > 8)) for n in shape]
        text = f"[{listed([*leading, *starts])}]"
        if shape and self.draw.random() < 0.15:
            ends = [ITEMS] * len(leading) + [n - self.draw.choice([0, 1, 8]) * (n > 8) for n in shape]
            text += f" bounds[{listed(map(self.constant, ends))}]"
        return extents, text

    def load(self, shape, element):
        leading = ["%item"] * self.draw.randint(0, 1)
        extents, window = self.window(shape, leading)
        name, type = self.argument([ITEMS] * len(leading) + extents, element)
        fill = f" fill({self.constant(1, element)} : {element})" if self.draw.random() < 0.2 else ""
        return self.op(f"tile.load {name}{window}{fill} : {type} ->", shape, element)

    def store(self, value):
        extents, window = self.window(value.shape, ["%item"])
        name, type = self.allocation(extents, value.element)
        self.lines.append(f"tile.store {value}, {name}{window} : {value.type}, {type}")

    def cast(self, value, element):
        source, widths = value.element, FLOATS | INTEGERS
        if source == element:
            return value
        if element == "i1":
            name = "trunci" if source in INTEGERS else None
        elif (source in FLOATS) != (element in FLOATS):
            name = "fptosi" if source in FLOATS else "uitofp"
        elif widths[source] == widths[element]:
            name = None
        else:
            name = [["trunci", "extui"], ["truncf", "extf"]][source in FLOATS][
                widths[source] < widths[element]
            ]
        if name is None:
            return self.cast(self.cast(value, "i32"), element)
        return self.op(f"arith.{name} {value} : {value.type} to", value.shape, element)

    def tamed(self, value):
        """Back to the numbers from 0 to 3, in a way that any error in `value` is likely to survive."""
        whole, three = self.cast(value, "i32"), self.constant(3, "i32", value.shape)
        return self.cast(self.op(f"arith.remui {whole}, {three} :", value.shape, "i32"), value.element)

    def step(self, value):
        steps = [self.combine, self.convert, self.loop, self.branch, self.spill, self.atomic, self.broadcast]
        if value.shape:
            steps += [self.reshape, self.reduce, self.center, self.gather, self.scatter, self.add_iota]
        if len(value.shape) == 2:
            steps += [self.transpose, self.dot, self.dot]
        return self.draw.choice(steps)(value) or value

    def combine(self, value, other=None):
        other = other or self.load(value.shape, value.element)
        name = "addf" if value.element in FLOATS else "addi"
        return self.tamed(self.op(f"arith.{name} {value}, {other} :", value.shape, value.element))

    def convert(self, value):
        return self.cast(value, self.draw.choice(TYPES))

    def add_iota(self, value):
        positions = self.op(f"tile.iota axis {self.draw.randrange(len(value.shape))} :", value.shape, "i32")
        return self.combine(value, self.cast(self.tamed(positions), value.element))

    def transpose(self, value):
        flipped = self.op(f"tile.transpose {value} : {value.type} ->", value.shape[::-1], value.element)
        return self.combine(flipped, value) if flipped.shape == value.shape else flipped

    def reshape(self, value):
        shape, left = [], math.prod(value.shape)
        for _ in range(self.draw.randint(0, 2)):
            shape.append(self.draw.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return self.op(f"tile.reshape {value} : {value.type} ->", (*shape, left), value.element)

    def broadcast(self, value, axis=None, extent=None):
        if not value.shape:
            return self.op(f"tensor.splat {value} :", [extent] if extent else self.shape(), value.element)
        axis = self.draw.randint(0, len(value.shape)) if axis is None else axis
        shape = (*value.shape[:axis], extent or self.draw.choice(EXTENTS), *value.shape[axis:])
        if extent or (len(shape) <= 4 and is_modest(shape)):
            return self.op(f"tile.broadcast {value} axes [{axis}] : {value.type} ->", shape, value.element)

    def reduce(self, value, axis=None):
        axis = self.draw.randrange(len(value.shape)) if axis is None else axis
        value = self.cast(value, "f32") if value.element in ("bf16", "f8E4M3FN", "f8E5M2") else value
        result, type = self.fresh(value.shape[:axis] + value.shape[axis + 1 :], value.element), value.element
        left, right = self.fresh(), self.fresh()
        self.lines.append(f"{result} = tile.reduce {value} axis {axis} : {value.type} -> {result.type} {{")
        self.lines.append(f"^bb0({left}: {type}, {right}: {type}):")
        name = ("maxnumf" if value.shape[axis] > 512 else "addf") if type in FLOATS else "addi"
        self.lines += [f"tile.yield {self.op(f'arith.{name} {left}, {right} :', (), type)} : {type}", "}"]
        return self.tamed(result)

    def center(self, value):
        axis = self.draw.randrange(len(value.shape))
        total = self.cast(self.reduce(value, axis), value.element)
        return self.combine(value, self.broadcast(total, axis, value.shape[axis]))

    def dot(self, value):
        element = self.draw.choice(["f16", "f16", "bf16", "i8", "f8E4M3FN", "f32"])
        is_left, extent = self.draw.random() < 0.6, self.draw.choice([3, 8, 16, 24, 32, 64, 64])
        m, k, n = (*value.shape, extent) if is_left else (extent, *value.shape)
        fits = m % 16 == n % 8 == k % 32 == 0 and element != "f32"
        if not is_modest((m, n)) or (not fits and m * n * k // math.gcd(m * n, 128) > 256):
            return None
        shape = (k, n) if is_left else (m, k)
        is_flipped = self.draw.random() < 0.5
        other = self.load(shape[::-1] if is_flipped else shape, element)
        if is_flipped:
            other = self.op(f"tile.transpose {other} : {other.type} ->", shape, element)
        a, b = (self.cast(value, element), other)[:: 1 if is_left else -1]
        total = "i32" if element == "i8" else "f32"
        acc = self.load((m, n), total) if self.draw.random() < 0.3 else self.constant(0, total, (m, n))
        return self.tamed(self.op(f"tile.dot {a}, {b}, {acc} : {a.type}, {b.type} ->", (m, n), total))

    def keeping_type(self, value):
        """Some step whose result can be yielded in place of `value`."""
        start, arguments = len(self.lines), len(self.arguments)
        result = self.step(value)
        if result.shape != value.shape:
            del self.lines[start:], self.arguments[arguments:], self.inputs[arguments:]
            result = self.center(value) if value.shape else self.combine(value)
        self.lines.append(f"scf.yield {self.cast(result, value.element)} : {value.type}")

    def loop(self, value):
        result, carried = self.fresh(value.shape, value.element), self.fresh(value.shape, value.element)
        stop = self.op(f"arith.addi %item, {self.constant(self.draw.choice([0, 2]))} :")
        bounds = f"{self.constant(0)} to {stop} step {self.constant(1)}"
        self.lines.append(
            f"{result} = scf.for {self.fresh()} = {bounds} iter_args({carried} = {value}) -> {value.type} {{"
        )
        self.keeping_type(carried)
        self.lines.append("}")
        return result

    def branch(self, value):
        result, condition = self.fresh(value.shape, value.element), self.fresh()
        self.lines.append(f"{condition} = arith.cmpi eq, %item, {self.constant(0)} : index")
        self.lines.append(f"{result} = scf.if {condition} -> ({value.type}) {{")
        self.keeping_type(value)
        self.lines += ["} else {", f"scf.yield {value} : {value.type}", "}"]
        return result

    def spill(self, value):
        """Through workspace, which other threads read back, shifted."""
        name, type = self.allocation(value.shape, value.element, returned=False)
        places = [self.window(value.shape, ["%item"])[1] for _ in range(2)]
        self.lines.append(f"tile.store {value}, {name}{places[0]} : {value.type}, {type}")
        return self.op(f"tile.load {name}{places[1]} : {type} ->", value.shape, value.element)

    def places(self, shape):
        """Indices that give each element of a tile a place of its own, in reverse order."""
        indices = [Value("%item", (), "index")]
        for axis, extent in enumerate(shape):
            position, last = (
                self.op(f"tile.iota axis {axis} :", shape, "i32"),
                self.constant(extent - 1, "i32", shape),
            )
            indices.append(self.op(f"arith.subi {last}, {position} :", shape, "i32"))
        return f"[{listed(indices)}]", f"[{listed(index.type for index in indices)}]"

    def gather(self, value):
        element, rows = self.draw.choice(TYPES), self.cast(value, "i32")
        name, type = self.argument([2, ITEMS], element)
        return self.op(
            f"tile.gather {name}[{rows}, %item] : {type}[{rows.type}, index] ->", value.shape, element
        )

    def scatter(self, value):
        name, type = self.allocation(self.window(value.shape)[0], value.element)
        indices, types = self.places(value.shape)
        self.lines.append(f"tile.scatter {value}, {name}{indices} : {value.type}, {type}{types}")

    def atomic(self, value):
        element = self.draw.choice(["i32", "i64", "f32"])
        name, type = self.allocation(self.window(value.shape)[0], element)
        value, (indices, types) = self.cast(value, element), self.places(value.shape)
        for _ in range(2):
            kind = self.draw.choice(["add", "exchange", *["max", "min"] * (element != "f32")])
            old = self.fresh(value.shape, element)
            self.lines.append(
                f"{old} = tile.atomic {kind} {value}, {name}{indices} : {value.type}, {type}{types}"
            )
        return self.combine(old, value)
