"""The text of a `func.func`, an op at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.numbers import FLOATS, TYPES, size_of

Size = int | str
"""A static size, or the SSA value that holds a dynamic one."""

_NAMED = {
    "arith.addf": "add",
    "arith.subf": "sub",
    "arith.mulf": "mul",
    "arith.divf": "div",
    "math.exp": "exp",
}


def element(dtype: str) -> str:
    return {"f8e4m3": "f8E4M3FN", "f8e5m2": "f8E5M2"}.get(dtype, dtype)


def tensor_type(shape: Sequence[Size], dtype: str) -> str:
    return (
        f"tensor<{''.join('?x' if isinstance(size, str) else f'{size}x' for size in shape)}{element(dtype)}>"
    )


def joined(items: Sequence[Any]) -> str:
    return ", ".join(map(str, items))


@dataclass(frozen=True)
class Operand:
    name: str
    shape: tuple[Size, ...]
    dtype: str

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.dtype)


def typed(*operands: Operand) -> str:
    return f"{joined([x.name for x in operands])} : {joined([x.type for x in operands])}"


def unit_groups(is_unit: Sequence[bool]) -> list[list[int]]:
    """The reassociation that adds or drops the marked dimensions."""
    starts = [axis for axis, unit in enumerate(is_unit) if not unit]
    ends = [0, *starts[1:], len(is_unit)]
    return [list(range(ends[at], ends[at + 1])) for at in range(len(starts))]


@dataclass
class Function:
    """`form` says how ops are spelled: as `generic` ops, as `named` ones, or as `arith` on tensors."""

    form: str
    lines: list[str] = field(default_factory=list)

    def emit(self, text: str, results: int = 1) -> str:
        self.lines.append(f"%v{len(self.lines)}{f':{results}' * (results > 1)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def result(self, text: str, shape: Sequence[Size], dtype: str) -> Operand:
        """An op whose text ends with the type of its result."""
        return Operand(self.emit(f"{text} {tensor_type(shape, dtype)}"), tuple(shape), dtype)

    def constant(self, number: float, dtype: str) -> str:
        if dtype not in FLOATS:
            return self.emit(f"arith.constant {int(number)} : {dtype}")
        bits = np.asarray(number).astype(TYPES[dtype]).view(f"u{size_of(dtype)}")
        return self.emit(
            f"arith.constant {f'0x{bits:X}' if math.isinf(number) else f'{number:.16e}'} : {element(dtype)}"
        )

    def empty(self, shape: Sequence[Size], dtype: str) -> Operand:
        return self.result(
            f"tensor.empty({joined([n for n in shape if isinstance(n, str)])}) :", shape, dtype
        )

    def full(self, shape: Sequence[Size], number: float, dtype: str) -> Operand:
        value = f"{self.constant(number, dtype)} : {element(dtype)}"
        return self.result(
            f"linalg.fill ins({value}) outs({typed(self.empty(shape, dtype))}) ->", shape, dtype
        )

    def named(self, name: str, inputs: Sequence[Operand], out: Operand, attributes: str = "") -> Operand:
        text = f"linalg.{name} {attributes} ins({typed(*inputs)}) outs({typed(out)}) ->"
        return self.result(text, out.shape, out.dtype)

    def moved(self, name: str, x: Operand, shape: Sequence[Size], attribute: str) -> Operand:
        """A transpose or a broadcast."""
        out = self.empty(shape, x.dtype)
        text = f"linalg.{name} ins({typed(x)}) outs({typed(out)}) {attribute}"
        return Operand(self.emit(text), out.shape, x.dtype)

    def generic(
        self,
        inputs: Sequence[Operand],
        out: Operand,
        maps: Sequence[Sequence[Any]],
        body: str,
        beside: Operand | None = None,
    ) -> Operand:
        """`maps` has a loop's number or "0" for each axis of an operand. `body` sets %r from %a0, ...

        `beside` is another output, before `out`, for which it sets %r0.
        """
        loops = range(1 + max((loop for axes in maps for loop in axes if loop != "0"), default=-1))
        head, outs = joined([f"d{loop}" for loop in loops]), [beside, out] if beside else [out]
        texts = [
            f"affine_map<({head}) -> ({joined([n if n == '0' else f'd{n}' for n in axes])})>" for axes in maps
        ]
        kinds = ['"parallel"' if loop in maps[-1] else '"reduction"' for loop in loops]
        arguments = [f"%a{at}: {element(x.dtype)}" for at, x in enumerate([*inputs, *outs])]
        yielded = f"{'%r0, ' * bool(beside)}%r : {joined([element(x.dtype) for x in outs])}"
        text = (
            f"linalg.generic {{indexing_maps = [{joined(texts)}], iterator_types = [{joined(kinds)}]}}\n"
            f"      {f'ins({typed(*inputs)}) ' if inputs else ''}outs({typed(*outs)}) {{\n"
            f"  ^bb0({joined(arguments)}):\n    {body}\n    linalg.yield {yielded}\n"
            f"  }} -> ({joined([x.type for x in outs])})"
        )
        return replace(out, name=self.emit(text, len(outs)) + "#1" * bool(beside))

    def loop(self, stop: Size, step: int, start: Operand, body: Callable[[str, Operand], Operand]) -> Operand:
        """An `scf.for` that carries one tensor."""
        low, high, by = (n if isinstance(n, str) else self.constant(n, "index") for n in (0, stop, step))
        at, carried = f"%at{len(self.lines)}", f"%carried{len(self.lines)}"
        head = f"scf.for {at} = {low} to {high} step {by} iter_args({carried} = {start.name})"
        result = self.emit(f"{head} -> {start.type} {{")
        yielded = body(at, replace(start, name=carried))
        self.lines += [f"scf.yield {typed(yielded)}", "}"]
        return replace(start, name=result)

    def broadcast(self, x: Operand, shape: Sequence[Size]) -> Operand:
        added = len(shape) - len(x.shape)
        is_stretched = [own != size for own, size in zip(x.shape, shape[added:], strict=True)]
        if any(is_stretched):
            kept = [size for size, stretched in zip(x.shape, is_stretched, strict=True) if not stretched]
            text = f"tensor.collapse_shape {x.name} {unit_groups(is_stretched)} : {x.type} into"
            x = self.result(text, kept, x.dtype)
        axes = [axis for axis, is_new in enumerate([True] * added + is_stretched) if is_new]
        return self.moved("broadcast", x, shape, f"dimensions = {axes}") if axes else x

    def elementwise(self, op: str, items: Sequence[Operand | float], own: str, dtype: str) -> Operand:
        """`op` is a format for a scalar op, of its operands and the types `first`, `last` and `result`.

        A number among the items takes the type `own`.
        """
        tensors = [item for item in items if isinstance(item, Operand)]
        rank = max(len(x.shape) for x in tensors)
        columns = zip(*((1,) * (rank - len(x.shape)) + x.shape for x in tensors), strict=True)
        shape = [next((size for size in sizes if size != 1), 1) for sizes in columns]
        name = op.split()[0]
        if self.form == "arith" or (self.form == "named" and name in _NAMED):
            whole = [
                self.broadcast(x, shape) if isinstance(x, Operand) else self.full(shape, x, own)
                for x in items
            ]
            if self.form == "named":
                return self.named(_NAMED[name], whole, self.empty(shape, dtype))
            types = {"first": whole[0].type, "last": whole[-1].type, "result": tensor_type(shape, dtype)}
            return Operand(self.emit(op.format(*(x.name for x in whole), **types)), tuple(shape), dtype)
        arguments = (f"%a{at}" for at in range(len(tensors)))
        names = [next(arguments) if isinstance(x, Operand) else self.constant(x, own) for x in items]
        first = items[0].dtype if isinstance(items[0], Operand) else own
        body = "%r = " + op.format(*names, first=element(first), last=element(own), result=element(dtype))
        maps = [
            [axis if size == shape[axis] else "0" for axis, size in enumerate(x.shape, rank - len(x.shape))]
            for x in tensors
        ]
        return self.generic(tensors, self.empty(shape, dtype), [*maps, range(rank)], body)
