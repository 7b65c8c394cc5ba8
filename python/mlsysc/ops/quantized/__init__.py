"""Products with weights of 4 or 8 bits."""

import math
from typing import Any

from mlsysc.ops.checks import FLOAT_TYPES, HALVES, check_activation, mistake, result_type, shaped, view_of
from mlsysc.ops.places import ScheduleLike
from mlsysc.ops.quantized.forms import QuantizedForm
from mlsysc.ops.quantized.weight import QuantizedWeight
from mlsysc.ops.variants import Argument, Placement
from mlsysc.runtime.dtypes import DTYPES

_PARTS = ("words", "scales", "zeros")


def quantized_matmul(
    x: Any,
    weight: QuantizedWeight,
    offsets: Any = None,
    *,
    bias: Any = None,
    activation: str | None = None,
    gate: QuantizedWeight | None = None,
    residual: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """`x @ weight.dequantize().T` for f16 or bf16 `x[..., K]`, with the epilogues of `matmul`.

    If the weight has experts, `offsets` holds the row of `x` at which each one's tokens end, as in
    `grouped_matmul`.
    """
    inputs = view_of("x", x, HALVES)
    check_activation(activation)
    weights = {"weight": weight} if gate is None else {"weight": weight, "gate": gate}
    check_weights(weights)
    *experts, n, k = weight.shape
    if inputs.shape[-1:] != (k,) or (experts and len(inputs.shape) != 2):
        wanted = f"[{'tokens' if experts else '...'}, {k}]"
        raise mistake(
            f"x has shape {inputs.shape}", f"weight has shape {weight.shape}, so x must be {wanted}"
        )
    if bool(experts) != (offsets is not None):
        raise mistake(
            f"weight has shape {weight.shape}, and offsets is {'missing' if experts else 'given'}",
            "a weight of [experts, N, K] needs the row at which each expert's tokens end, and no other does",
        )
    leading = (None,) * (len(inputs.shape) - 1)
    given: dict[Argument, Any] = {("x", inputs.dtype.name, (*leading, k)): x}
    arrays = {f"{name}.{part}": getattr(each, part) for name, each in weights.items() for part in _PARTS}
    for name, array in (*arrays.items(), ("order", weight.order)):
        if array is not None:
            view = view_of(name, array, tuple(DTYPES))
            if view.device != inputs.device:
                raise mistake("x and weight are on different devices", "weight.to(device) moves a weight")
            given[name, view.dtype.name, view.shape] = array
    if offsets is not None:
        given["offsets", "i32", shaped("offsets", offsets, ("i32",), tuple(experts)).shape] = offsets
    if bias is not None:
        given["bias", shaped("bias", bias, FLOAT_TYPES, (*experts, n)).dtype.name, (*experts, n)] = bias
    if residual is not None:
        view = shaped("residual", residual, FLOAT_TYPES, (*inputs.shape[:-1], n))
        given["residual", view.dtype.name, (*leading, n)] = residual
    result, in_place = result_type(dtype, out, inputs.dtype.name, False), out is not None and out is residual
    form = QuantizedForm(tuple(given), weight.format, n, result, activation, in_place)
    place = Placement(target, schedule, device, inputs.device)
    return place.run(form, math.prod(inputs.shape[:-1]), [*given.values()], out)


def check_weights(weights: dict[str, QuantizedWeight]) -> None:
    for name, each in weights.items():
        if not isinstance(each, QuantizedWeight):
            raise mistake(
                f"{name} must be a QuantizedWeight, not {type(each).__name__}",
                "QuantizedWeight.quantize makes one from floats",
            )
    if (gate := weights.get("gate")) is None:
        return
    if (gate.shape, gate.format) != (weights["weight"].shape, weights["weight"].format):
        raise mistake(f"gate is {gate}, but weight is {weights['weight']}", "they must agree")
    if gate.order is not None or weights["weight"].order is not None:
        raise mistake("gate cannot be used where a weight reorders its inputs", "use two products")
