"""From a product's arguments to a program, by one dictionary lookup once the same shapes have been seen."""

import contextlib
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from mlsysc._api import schedule_text
from mlsysc.errors import LaunchError
from mlsysc.ops.checks import name_arguments
from mlsysc.ops.family import Family
from mlsysc.ops.gemm.plans import Planner, describe
from mlsysc.ops.places import gpu_for
from mlsysc.runtime import Program

MAX_REMEMBERED = 4096


def _torch_facts(tensor: Any) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _numpy_facts(array: Any) -> Hashable:
    return array.shape, array.strides, array.dtype


def _cupy_facts(array: Any) -> Hashable:
    return array.shape, array.strides, array.dtype, array.data.device_id


# What a product depends on, by an operand's exact type. Other libraries join when a call first shows them.
_facts: dict[type, Callable[[Any], Hashable]] = {
    **dict.fromkeys((int, float, np.float32, np.float64), type),
    np.ndarray: _numpy_facts,
}
_families: dict[tuple[Planner, int | None], Family] = {}
_remembered: dict[Hashable, tuple[Program, list[tuple[str, bool]]]] = {}
_tuning: list[dict[str, Any]] = []
_lock = threading.Lock()


def _key(arrays: Mapping[str, Any], out: Any, settings: tuple[Any, ...]) -> Hashable:
    facts = [(name, _facts[type(array)](array)) for name, array in arrays.items() if array is not None]
    return settings, None if out is None else (out.dtype, out is arrays.get("residual")), *facts


def call(
    arrays: Mapping[str, Any],
    out: Any,
    activation: str | None,
    dtype: Any,
    tf32: bool,
    target: str | None,
    schedule: Any,
    device: str | None,
    open_k: bool = False,
) -> Any:
    """Run the product of the arrays that are not None."""
    settings = activation, dtype, tf32, target, schedule and schedule_text(schedule), open_k, device
    try:
        program, operands = _remembered[_key(arrays, out, settings)]
    except (KeyError, TypeError, AttributeError, RuntimeError):
        program = None
    if program is None:
        program, operands = _prepare(arrays, out, settings)
    arguments = [arrays[name].swapaxes(-1, -2) if flipped else arrays[name] for name, flipped in operands]
    try:
        return program(*arguments, out=out, device=device)
    except LaunchError as error:
        name_arguments(error, (name for name, _ in operands))
        raise


def _prepare(
    arrays: Mapping[str, Any], out: Any, settings: tuple[Any, ...]
) -> tuple[Program, list[tuple[str, bool]]]:
    product = describe(arrays, out, *settings[:-1])
    planner = product.planner
    if _tuning and product.tune(arrays, **_tuning[-1]):
        _forget()
    gpu = gpu_for(planner.target, product.home, settings[-1])
    with _lock:
        if (planner, gpu) not in _families:
            _families[planner, gpu] = Family(planner, gpu)
        family = _families[planner, gpu]
    program, is_best = family.program(product.batch_size)
    prepared = program, [(name, operand.flipped) for name, operand in planner.form.operands]
    if not is_best:
        return prepared
    for array in arrays.values():
        for module, name, facts in (("torch", "Tensor", _torch_facts), ("cupy", "ndarray", _cupy_facts)):
            if isinstance(array, getattr(sys.modules.get(module), name, ())):
                _facts[type(array)] = facts
    with _lock:
        if len(_remembered) >= MAX_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        try:
            _remembered[_key(arrays, out, settings)] = prepared
        except (KeyError, TypeError, AttributeError):  # Arrays of other libraries are read every time.
            return prepared
    return prepared


def _forget() -> None:
    with _lock:
        _families.clear()
        _remembered.clear()


@contextlib.contextmanager
def tuning(seconds: float = 60.0, *, progress: bool | None = None) -> Iterator[None]:
    """Within this, a product that has no tuning record is first tuned for `seconds`, on its own arguments."""
    _tuning.append({"seconds": seconds, "progress": progress})
    _forget()
    try:
        yield
    finally:
        _tuning.pop()
