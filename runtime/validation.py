"""Read a manifest's JSON into typed objects, refusing all that the runtime could trip over later."""

import base64
import math
import re
from collections.abc import Collection
from typing import Any, NoReturn

from mlsysc.errors import LaunchError
from mlsysc.runtime import manifest as m
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.runtime.expressions import LEAVES, OPERATORS, Expr

MAX_DEPTH = 200
MAX_RANK = 32
MAX_INTEGER = 2**63 - 1
MAX_THREADS = 1024
MAX_CLUSTER = 16
MAX_SHARED_BYTES = 2**20
MAX_TENSOR_MAP_RANK = 5
MAX_BOX = 256
MAX_CORNER, MAX_PIXEL_STEP = 2**15 - 1, 8

_KERNEL_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_TARGET = re.compile(r"sm_[0-9]{2,3}[af]?")
_KINDS = ("argument", "scalar", "result", "workspace", "constant")

# The leaves that each place may use: what is known by the time that it is evaluated.
_OF_SIZES = ("dim", "scalar")
_OF_LAYOUT = (*_OF_SIZES, "stride", "misalignment")
_OF_CALL = (*_OF_LAYOUT, "sms")
_OF_GRID = (*_OF_CALL, "resident")

_REQUIRED = object()


class Node:
    """A piece of JSON that knows its place, for errors."""

    def __init__(self, data: Any, place: str = "") -> None:
        self.data, self.place = data, place

    def refuse(self, expected: str) -> NoReturn:
        shown = f"a {type(self.data).__name__}" if isinstance(self.data, list | dict) else repr(self.data)
        raise damaged(f"{self.place or 'it'} should be {expected}, not {shown[:60]}")

    def get(self, key: str, default: Any = _REQUIRED) -> "Node":
        if not isinstance(self.data, dict):
            self.refuse("an object")
        place = f"{self.place}.{key}".lstrip(".")
        if key not in self.data and default is _REQUIRED:
            raise damaged(f"{place} is missing")
        return Node(self.data.get(key, default), place)

    def items(self, least: int = 0, most: float = math.inf) -> list["Node"]:
        if not isinstance(self.data, list | tuple):
            self.refuse("a list")
        if not least <= len(self.data) <= most:
            bound = f"at least {least}" if len(self.data) < least else f"at most {most}"
            raise damaged(f"{self.place} should have {bound} entries, not {len(self.data)}")
        return [Node(item, f"{self.place}[{i}]") for i, item in enumerate(self.data)]

    def integer(self, least: int, most: int) -> int:
        if type(self.data) is not int or not least <= self.data <= most:
            self.refuse(f"an integer from {least} to {most}")
        return self.data

    def integers(self, count: int, least: int, most: int) -> tuple[int, ...]:
        return tuple(item.integer(least, most) for item in self.items(count, count))

    def flag(self) -> bool:
        if not isinstance(self.data, bool):
            self.refuse("true or false")
        return self.data

    def text(self, pattern: re.Pattern[str] | None = None) -> str:
        if not isinstance(self.data, str) or (pattern and not pattern.fullmatch(self.data)):
            self.refuse(f"text of the form {pattern.pattern}" if pattern else "text")
        return self.data

    def one_of(self, choices: Collection[Any]) -> Any:
        if type(self.data) not in (str, int) or self.data not in choices:
            self.refuse("one of " + ", ".join(map(str, choices)))
        return self.data


def damaged(cause: str) -> LaunchError:
    return LaunchError(f"the manifest is damaged: {cause}.\nnote: compile the program again")


def is_manifest(data: Any) -> bool:
    return isinstance(data, dict) and data.get("format") == m.FORMAT


def check_version(data: Any) -> None:
    if not is_manifest(data):
        raise LaunchError(f'this is not an mlsysc manifest: it lacks "format": "{m.FORMAT}"')
    version = Node(data).get("version").integer(1, MAX_INTEGER)
    if version > m.VERSION:
        raise LaunchError(
            f"the manifest has version {version}, and this mlsysc reads up to version {m.VERSION}.\n"
            "note: upgrade mlsysc, or compile the program again"
        )


def parse(data: Any) -> m.Manifest:
    check_version(data)
    return _Reader().manifest(Node(data))


def _label(node: Node, *numbers: str) -> dict[str, Any]:
    """A name for some warps or some shared memory, which the simulator uses in its reports."""
    node.get("name").text()
    node.get("kind", "").text()
    node.get("slots", 1).integer(1, MAX_SHARED_BYTES)
    for key in numbers:
        node.get(key).integer(0, MAX_SHARED_BYTES)
    return dict(node.data)


def _constant(node: Node, index: int) -> m.Value:
    shape = tuple(entry.integer(0, m.MAX_EXTENT) for entry in node.get("shape").items(most=MAX_RANK))
    dtype, text = DTYPES[node.get("dtype").one_of(DTYPES)], node.get("data")
    try:
        data = base64.b64decode(text.text(), validate=True)
    except ValueError:
        text.refuse("base64")
    if len(data) != (size := math.prod(shape) * dtype.size):
        raise damaged(f"{text.place} should hold {size} bytes, not {len(data)}")
    return m.Value(index, node.get("name").text(), "constant", dtype, shape, False, False, (), data)


class _Reader:
    def __init__(self) -> None:
        # Expressions may name only the values in this list, which grows as values are read.
        self.values: list[m.Value] = []
        self.sizing_scalars: set[int] = set()

    def manifest(self, root: Node) -> m.Manifest:
        nodes = root.get("values").items()
        while len(self.values) < len(nodes) and nodes[len(self.values)].get("kind").data in _KINDS[:2]:
            self.values.append(self.argument(nodes[len(self.values)]))
        arguments = tuple(self.values)
        for node, argument in zip(nodes, arguments, strict=False):
            if argument.kind == "argument":
                self.aliases(node)
        requires = tuple(map(self.requirement, root.get("requires", []).items()))
        self.values += [self.product(node, i) for i, node in enumerate(nodes) if i >= len(arguments)]
        results = tuple(self.index(node, ("argument", "result")) for node in root.get("results").items())
        variants = tuple(map(self.variant, root.get("variants").items(least=1)))
        ptxas = root.get("ptxas", None)
        version = "" if ptxas.data is None else ptxas.get("version", "").text()
        return m.Manifest(
            name=root.get("name").text(),
            target=root.get("target").text(_TARGET),
            values=tuple(self.values),
            arguments=arguments,
            results=results,
            requires=requires,
            variants=variants,
            ptxas_version=tuple(map(int, re.findall(r"[0-9]{1,9}", version))) or None,
            sizing_scalars=frozenset(self.sizing_scalars),
        )

    def argument(self, node: Node) -> m.Value:
        index, kind = len(self.values), node.get("kind").data
        entries = node.get("shape").items(most=MAX_RANK) if kind == "argument" else []
        shape = tuple(
            ("dim", index, axis)
            if entry.data in (["dim", index, axis], ("dim", index, axis))
            else entry.integer(0, m.MAX_EXTENT)
            for axis, entry in enumerate(entries)
        )
        name, dtype = node.get("name").text(), DTYPES[node.get("dtype").one_of(DTYPES)]
        written = node.get("written", False).flag() and kind == "argument"
        may_alias = tuple(item.integer(0, MAX_INTEGER) for item in node.get("may_alias", []).items())
        return m.Value(index, name, kind, dtype, shape, written, False, may_alias)

    def product(self, node: Node, index: int) -> m.Value:
        kind = node.get("kind").one_of(_KINDS[2:])
        if kind == "constant":
            return _constant(node, index)
        leaves = _OF_SIZES if kind == "result" else (*_OF_SIZES, "sms")
        shape = tuple(self.expr(entry, leaves) for entry in node.get("shape").items(most=MAX_RANK))
        name, dtype = node.get("name").text(), DTYPES[node.get("dtype").one_of(DTYPES)]
        clear = node.get("clear", False).flag()
        needed = self.expr(node.get("needed", 1), leaves) if kind == "workspace" and not clear else 1
        return m.Value(index, name, kind, dtype, shape, True, clear, self.aliases(node), needed=needed)

    def aliases(self, node: Node) -> tuple[int, ...]:
        return tuple(self.index(item, ("argument",)) for item in node.get("may_alias", []).items())

    def index(self, node: Node, kinds: Collection[str] = ("argument", *_KINDS[2:])) -> int:
        index = node.data
        if (
            type(index) is not int
            or not 0 <= index < len(self.values)
            or self.values[index].kind not in kinds
        ):
            node.refuse(f"the index of an earlier {' or '.join(kinds)}")
        return index

    def expr(self, node: Node, leaves: Collection[str], depth: int = 0) -> Expr:
        if not isinstance(node.data, list | tuple):
            return node.integer(-MAX_INTEGER, MAX_INTEGER)
        if depth > MAX_DEPTH:
            raise damaged(f"an expression is nested more than {MAX_DEPTH} deep")
        word = node.items(least=1)[0].one_of([*leaves, *OPERATORS])
        count = 1 + (OPERATORS[word] if word in OPERATORS else LEAVES[word])
        operands = node.items(count, count)[1:]
        if word in OPERATORS:
            return (word, *[self.expr(operand, leaves, depth + 1) for operand in operands])
        if not operands:
            return (word,)
        if word == "scalar":
            value = self.values[self.index(operands[0], ("scalar",))]
            if not value.dtype.is_integer:
                operands[0].refuse("the index of an integer scalar")
            self.sizing_scalars.add(value.index)
            return (word, value.index)
        value = self.values[self.index(operands[0])]
        return (word, value.index, *(axis.integer(0, len(value.shape) - 1) for axis in operands[1:]))

    def exprs(self, node: Node, count: int, leaves: Collection[str]) -> tuple[Expr, ...]:
        return tuple(self.expr(item, leaves) for item in node.items(count, count))

    def requirement(self, node: Node) -> m.Requirement:
        values = tuple(self.expr(item, _OF_SIZES) for item in node.get("values", []).items())
        return m.Requirement(self.expr(node.get("condition"), _OF_SIZES), node.get("message").text(), values)

    def variant(self, node: Node) -> m.Variant:
        launches = tuple(map(self.launch, node.get("launches").items()))
        return m.Variant(node.get("name").text(), self.expr(node.get("guard"), _OF_CALL), launches)

    def launch(self, node: Node) -> m.Launch:
        return m.Launch(
            kernel=node.get("kernel").text(_KERNEL_NAME),
            grid=self.exprs(node.get("grid"), 3, _OF_GRID),
            block=node.get("block").integers(3, 1, MAX_THREADS),
            cluster=node.get("cluster", [1, 1, 1]).integers(3, 1, MAX_CLUSTER),
            shared_bytes=node.get("shared_bytes", 0).integer(0, MAX_SHARED_BYTES),
            overlap=node.get("overlap", False).flag(),
            params=tuple(map(self.param, node.get("params").items())),
            schedule=node.get("schedule", "").text(),
            roles=tuple(_label(item, "first_warp", "warps") for item in node.get("roles", []).items()),
            shared=tuple(_label(item, "offset", "bytes") for item in node.get("shared", []).items()),
            items=None if node.get("items", None).data is None else self.expr(node.get("items"), _OF_CALL),
        )

    def param(self, node: Node) -> m.Param:
        kind = node.get("kind").one_of(("pointer", "i32", "i64", "scalar", "tensor_map"))
        if kind in ("i32", "i64"):
            return m.IntegerParam(int(kind[1:]), self.expr(node.get("expr"), _OF_CALL))
        if kind == "scalar":
            return m.ScalarParam(self.index(node.get("value"), ("scalar",)))
        value, offset = self.index(node.get("value")), self.expr(node.get("offset", 0), _OF_CALL)
        if kind == "pointer":
            return m.PointerParam(value, offset)
        rank = len(node.get("box").items(1, MAX_TENSOR_MAP_RANK))
        return m.TensorMapParam(
            value,
            offset,
            shape=self.exprs(node.get("shape"), rank, _OF_CALL),
            strides=self.exprs(node.get("strides"), rank, _OF_CALL),
            box=node.get("box").integers(rank, 1, MAX_BOX),
            swizzle=node.get("swizzle", 0).one_of((0, 32, 64, 128)),
            l2_promotion=node.get("l2_promotion", 128).one_of((0, 64, 128, 256)),
            im2col=None if node.get("im2col", None).data is None else self.im2col(node.get("im2col"), rank),
        )

    def im2col(self, node: Node, rank: int) -> m.Im2col:
        if (axes := rank - 2) < 1:
            node.refuse("absent from a tensor map of rank 1 or 2")
        return m.Im2col(
            lower=node.get("lower").integers(axes, -MAX_CORNER - 1, MAX_CORNER),
            upper=self.exprs(node.get("upper"), axes, _OF_CALL),
            steps=node.get("steps").integers(axes, 1, MAX_PIXEL_STEP),
        )
