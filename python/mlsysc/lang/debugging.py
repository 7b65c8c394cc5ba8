"""Printing and assertions."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from mlsysc.lang.conversions import as_value
from mlsysc.lang.shapes import Shape, broadcast_shapes
from mlsysc.lang.tracing import Mistake, current, emit, inside_grid, integer_attribute, outside_grid
from mlsysc.lang.types import i1, index, type_of
from mlsysc.lang.values import Value

MOST_FIELDS = 32
"""What CUDA's printf takes in one call."""


def require(condition: Any, message: str) -> None:
    """Refuse a call whose sizes or integer arguments do not meet `condition`."""
    if isinstance(condition, Value):
        outside_grid("a run-time requirement")
        emit("cf.assert", [as_value(condition, i1).spread(())], [], {"msg": ir.StringAttr.get(message)})
    elif not condition:
        raise Mistake(message)


def print(*items: Any) -> None:
    """Print text and values when the kernel runs: a line for each work item, and each element of a tile."""
    inside_grid("lang.print")
    text, values = _line(items, _shape_of(items))
    emit("tile.print", values, [], {"text": text})


def check(condition: Value, message: Any) -> None:
    """An `assert` on a value. The message is what `print` takes, alone or in a tuple."""
    items = message if isinstance(message, tuple) else (message,)
    if not current().in_grid:
        require(condition, " ".join(map(str, items)))
        return
    shape = _shape_of([condition, *items])
    text, values = _line(items, shape)
    emit("tile.assert", [condition.to(i1).spread(shape), *values], [], {"text": text})


def _shape_of(items: Sequence[Any]) -> Shape:
    return broadcast_shapes(*(item.shape for item in items if isinstance(item, Value)))


def _line(items: Sequence[Any], shape: Shape) -> tuple[ir.Attribute, list[ir.Value]]:
    """As in `item (3, 0), element [2, 5]: label 1.5`."""
    values = [coordinate.ssa for coordinate in current().item]
    words = [f"item ({', '.join(['{}'] * len(values))})"]
    words[0] += f", element [{', '.join(['{}'] * len(shape))}]:" if shape else ":"
    for axis in range(len(shape)):
        values.append(
            emit("tile.iota", [], [type_of(index, shape)], {"axis": integer_attribute(axis)}).result
        )
    for item in items:
        if isinstance(item, Value):
            words.append("{u}" if item.dtype.is_unsigned else "{}")
            values.append(item.spread(shape if item.shape else ()))
        else:
            words.append(str(item).replace("{", "{{").replace("}", "}}"))
    if len(values) > MOST_FIELDS:
        raise Mistake(
            f"a line holds {MOST_FIELDS} numbers with its coordinates, not {len(values)}", "print two lines"
        )
    return ir.StringAttr.get(" ".join(words)), values
