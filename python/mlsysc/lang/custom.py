"""The ops of plugins in a kernel."""

from typing import Any

from mlsysc.lang.conversions import as_value
from mlsysc.lang.shapes import broadcast_shapes
from mlsysc.lang.tracing import here, inside_grid
from mlsysc.lang.values import Value
from mlsysc.passes import kit


def apply(op: Any, *operands: Any) -> Any:
    """Run an op that `kit.register_op` defines, given as an instance of its class.

    The operands of an op that has a `lower` are broadcast against each other.
    """
    inside_grid("an op of a plugin")
    values = [as_value(operand) for operand in operands]
    shapes = [value.shape for value in values]
    if hasattr(op, "lower"):
        shapes = [broadcast_shapes(*shapes)] * len(shapes)
    whole = [
        value.spread(shape, tuple(range(len(shape)))) for value, shape in zip(values, shapes, strict=True)
    ]
    with here():
        results = [Value(result) for result in kit.custom_op(op, *whole)]
    return results[0] if len(results) == 1 else tuple(results)
