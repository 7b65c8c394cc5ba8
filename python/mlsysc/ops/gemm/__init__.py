"""Matrix products: plain, scaled and grouped."""

from collections.abc import Callable
from typing import Any

from mlsysc.ops.gemm.calls import call
from mlsysc.ops.places import ScheduleLike


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    gate: Any = None,
    residual: Any = None,
    dtype: Any = None,
    tf32: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """`activation(a @ b + bias) + residual`, with NumPy's rules for `@`, as one kernel.

    With a `gate` of the shape of `b`, it is `activation(a @ gate) * (a @ b + bias) + residual`.
    """
    arrays = {"a": a, "b": b, "gate": gate, "bias": bias, "residual": residual}
    settings = activation, dtype, tf32, target, schedule, device
    if getattr(a, "ndim", 2) != 1 and getattr(b, "ndim", 2) != 1:
        return call(arrays, out, *settings)
    result = on_matrices(lambda given: call(given, given.pop("out"), *settings), arrays | {"out": out})
    return result if out is None else out


def scaled_matmul(
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    residual: Any = None,
    dtype: Any = None,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """`matmul` of `a[M, K]` and `b[K, N]`, each multiplied by its f32 scales.

    A scale is a number or an array of one element, or has the shape `[M, 1]` or `[M, K/128]` for `a`, and
    `[1, N]`, `[K/128, N]` or `[K/128, N/128]` for `b`. The quotients round up.
    """
    arrays = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "bias": bias, "residual": residual}
    return call(arrays, out, activation, dtype, False, target, schedule, device)


def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    a_scale: Any = None,
    b_scale: Any = None,
    bias: Any = None,
    activation: str | None = None,
    gate: Any = None,
    dtype: Any = None,
    tf32: bool = False,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """Multiply the rows `a[offsets[g - 1] : offsets[g]]` by `b[g]`, for every group `g`.

    `offsets` holds each group's end as int32, and only the device reads it. Rows after the last end give
    zeros. `bias`, `gate` and a `b_scale` of several elements have a first axis for the groups, as `b` has.
    """
    arrays = {"a": a, "b": b, "offsets": () if offsets is None else offsets, "gate": gate}
    arrays |= {"a_scale": a_scale, "b_scale": b_scale, "bias": bias}
    return call(arrays, out, activation, dtype, tf32, target, schedule, device)


def on_matrices(product: Callable[[dict[str, Any]], Any], arrays: dict[str, Any]) -> Any:
    """A vector on the left is one row, and one on the right is a column. The result lacks that axis."""
    row, column = (getattr(arrays[name], "ndim", 2) == 1 for name in "ab")
    if not row and not column:
        return product(arrays)
    matrices = {**arrays, "a": arrays["a"][None] if row else arrays["a"]}
    for name, array in arrays.items():
        if name in ("b", "gate") and column and hasattr(array, "T"):
            matrices[name] = array[None].T
        elif name in ("residual", "out") and getattr(array, "ndim", -1) >= 2 - row - column:
            array = array[..., None] if column else array
            matrices[name] = array[..., None, :] if row else array
    if "out" in arrays and arrays["out"] is arrays["residual"]:
        matrices["out"] = matrices["residual"]
    return product(matrices)[..., 0 if row else slice(None), 0 if column else slice(None)]
