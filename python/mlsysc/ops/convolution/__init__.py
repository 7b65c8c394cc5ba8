"""Convolution in two dimensions, with PyTorch's shapes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mlsysc.ops import gemm
from mlsysc.ops.checks import WIDE_FLOATS, check_activation, empty_result, mistake, shaped, with_axes
from mlsysc.ops.convolution.forms import Axis, ConvolutionForm
from mlsysc.ops.places import ScheduleLike
from mlsysc.ops.variants import Argument, Placement
from mlsysc.runtime.arrays.view import View


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """`activation(conv(x, w) + bias) + residual`, for `x[N, C, H, W]` and `w[K, C / groups, R, S]`.

    Any strides work, and channels last is the fastest. A new result has its channels last if `x` has.
    """
    images = with_axes("x", x, WIDE_FLOATS, ("batch", "channels", "height", "width"))
    dtype = images.dtype.name
    filters = with_axes("w", w, (dtype,), ("filters", "channels / groups", "rows", "columns"))
    check_activation(activation)
    down, across = _axes_of(images.shape, filters.shape, stride, padding, dilation, groups)
    (batch, channels, _, _), count = images.shape, filters.shape[0]
    shape, views = (batch, count, down.outputs, across.outputs), {"x": images, "w": filters}
    if bias is not None:
        views["bias"] = shaped("bias", bias, WIDE_FLOATS, (count,))
    if residual is not None:
        views["residual"] = shaped("residual", residual, WIDE_FLOATS, shape)
    if out is None:
        out = _new_result(x, shape, dtype, _has_channels_last(images))
    result = shaped("out", out, WIDE_FLOATS, shape)
    if result.is_empty:
        return out
    last = frozenset(name for name, view in (views | {"out": result}).items() if _has_channels_last(view))
    arrays = {"x": x, "w": w, "bias": bias, "residual": residual, "out": out}
    arrays |= {name: arrays[name].swapaxes(1, 2).swapaxes(2, 3) for name in last}
    if out is residual:
        arrays["out"] = arrays["residual"]
    is_product = groups == 1 and down.is_pointwise and across.is_pointwise
    if is_product and last >= {"x", "out", *views.keys() - {"w", "bias"}}:
        keywords = {name: arrays[name] for name in ("bias", "residual", "out")}
        keywords |= {"target": target, "schedule": schedule, "device": device}
        gemm.matmul(arrays["x"], w[:, :, 0, 0].T, activation=activation, **keywords)
        return out
    arguments: list[Argument] = [
        (name, view.dtype.name, (view.shape[0] if name in ("w", "bias") else None, *arrays[name].shape[1:]))
        for name, view in views.items()
    ]
    sizes = channels, count, int(groups), down, across
    form = ConvolutionForm(tuple(arguments), *sizes, last, result.dtype.name, activation, out is residual)
    place = Placement(target, schedule, device, images.device)
    place.run(form, batch, [arrays[name] for name in views], arrays["out"])
    return out


def _has_channels_last(view: View) -> bool:
    """One with a single channel is in both orders, and is taken to be in the usual one."""
    return len(view.shape) == 4 and view.byte_strides[1] == view.dtype.size and view.shape[1] > 1


def _new_result(like: Any, shape: tuple[int, ...], dtype: str, channels_last: bool) -> Any:
    if not channels_last:
        return empty_result(like, shape, dtype)
    return empty_result(like, (shape[0], *shape[2:], shape[1]), dtype).swapaxes(2, 3).swapaxes(1, 2)


def _pair(name: str, value: Any, least: int) -> tuple[int, int]:
    numbers = list(value) if isinstance(value, Sequence) else [value]
    if len(numbers) not in (1, 2) or not all(isinstance(n, Integral) and int(n) >= least for n in numbers):
        raise mistake(f"{name} is {value!r}", f"it must be a whole number from {least} up, or a pair of them")
    return int(numbers[0]), int(numbers[-1])


def settings_of(w: Sequence[int], stride: Any, padding: Any, dilation: Any) -> tuple[Sequence[int], ...]:
    """As pairs: the stride, the padding of both sides together, and the dilation."""
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    reaches = [(taps - 1) * step for taps, step in zip(w[2:], dilations, strict=True)]
    if padding == "same" and strides != (1, 1):
        raise mistake(f'padding is "same", but stride is {stride!r}', "give the padding as numbers")
    if padding == "same":
        return strides, reaches, dilations
    return strides, [2 * n for n in _pair("padding", 0 if padding == "valid" else padding, 0)], dilations


def _axes_of(
    x: Sequence[int], w: Sequence[int], stride: Any, padding: Any, dilation: Any, groups: Any
) -> list[Axis]:
    """Check the shapes of `x` and `w` against the settings, and describe the height and the width."""
    if not isinstance(groups, Integral) or int(groups) < 1 or w[0] % int(groups):
        raise mistake(f"groups is {groups!r}", f"it must divide the {w[0]} filters of w")
    if 0 in w[1:] or w[1] * int(groups) != x[1]:
        raise mistake(
            f"w has shape {tuple(w)}", f"x has {x[1]} channels, so w needs {x[1] / int(groups):g} of them"
        )
    strides, both, dilations = settings_of(w, stride, padding, dilation)
    axes = []
    for size, taps, step, gap, added in zip(x[2:], w[2:], strides, dilations, both, strict=True):
        reach = (taps - 1) * gap
        if size == 0 or size + added <= reach:
            raise mistake(
                f"x has shape {tuple(x)}, which is too small for w",
                f"the filter spans {reach + 1} pixels, and the padded image {size + added}",
            )
        axes.append(Axis(size, taps, step, added // 2, gap, (size + added - reach - 1) // step + 1))
    return axes
