"""From a product's arguments to a program, by one dictionary lookup once the same shapes have been seen."""

import functools
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsysc._api import schedule_text
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.ops import gemm_forms
from mlsysc.ops.family import Family, bucket_of, resolve_target
from mlsysc.ops.gemm_forms import Form, Reading
from mlsysc.runtime import Program, gpus
from mlsysc.runtime.arrays.view import HOST
from mlsysc.runtime.cuda.driver import current_gpu

BUCKETS = (16, 32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192)
"""The batch sizes that the heuristic plans for. A call takes the plan of the next one up."""
MAX_REMEMBERED = 4096


@dataclass(frozen=True)
class Product:
    """One call, checked. Internal: the tuner and the benchmarks use it to compile one bucket alone."""

    reading: Reading
    target: str
    request: str

    @property
    def buckets(self) -> tuple[int, ...]:
        """A grouped product is planned by the rows of an average group."""
        return tuple(bucket * (self.reading.form.groups or 1) for bucket in BUCKETS)

    @property
    def bucket(self) -> int:
        return bucket_of(self.reading.batch_size, self.buckets)

    def job(self) -> tuple[Source, Options]:
        what = self.reading.form, self.target, self.request
        return _job(*what, _plan(*what, self.bucket))

    def arguments(self, arrays: Mapping[str, Any]) -> list[Any]:
        """The arrays as the program takes them."""
        operands = self.reading.form.operands
        return [arrays[name].swapaxes(-1, -2) if each.flipped else arrays[name] for name, each in operands]


def describe(
    arrays: Mapping[str, Any],
    out: Any = None,
    activation: str | None = None,
    dtype: Any = None,
    tf32: bool = False,
    target: str | None = None,
    schedule: Any = None,
    open_k: bool = False,
) -> Product:
    given = {name: array for name, array in arrays.items() if array is not None}
    reading = gemm_forms.read(given, activation, dtype, out, open_k)
    request = ",".join(filter(None, ["tf32=1" if tf32 else "", schedule_text(schedule)]))
    return Product(reading, resolve_target(target, reading.home), request)


def _plan(form: Form, target: str, request: str, bucket: int) -> Any:
    from mlsysc.ops import gemm_schedules

    return gemm_schedules.schedules(form, bucket, target, request)[0]


def _job(form: Form, target: str, request: str, schedule: Any) -> tuple[Source, Options]:
    from mlsysc.ops import gemm_schedules

    return gemm_schedules.job(form, target, request, schedule)


def _gpu_for(product: Product, device: str | None) -> int | None:
    """The GPU that will run a call, if one will."""
    home = product.reading.home
    cards = [gpus()[home]] if home != HOST else filter(None, (current_gpu(), *gpus()))
    return (
        None
        if device == "sim"
        else next((gpu.ordinal for gpu in cards if gpu.runs_ptx(product.target)), None)
    )


def _torch_facts(tensor: Any) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _numpy_facts(array: Any) -> Hashable:
    return array.shape, array.strides, array.dtype, str(getattr(array, "device", ""))


# What a product depends on, by an operand's exact type. Other libraries join when a call first shows them.
_facts: dict[type, Callable[[Any], Hashable]] = {
    **dict.fromkeys((int, float, np.float32, np.float64), type),
    np.ndarray: _numpy_facts,
}
_families: dict[tuple[Form, str, str], Family] = {}
_remembered: dict[Hashable, tuple[Program, list[tuple[str, bool]]]] = {}
_lock = threading.Lock()


def _key(arrays: Mapping[str, Any], out: Any, settings: tuple[Any, ...]) -> Hashable:
    facts = [(name, _facts[type(array)](array)) for name, array in arrays.items() if array is not None]
    return settings, None if out is None else out.dtype, *facts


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
    return program(*arguments, out=out, device=device)


def _prepare(
    arrays: Mapping[str, Any], out: Any, settings: tuple[Any, ...]
) -> tuple[Program, list[tuple[str, bool]]]:
    product = describe(arrays, out, *settings[:-1])
    what = product.reading.form, product.target, product.request
    with _lock:
        if what not in _families:
            _families[what] = Family(product.buckets, *(functools.partial(f, *what) for f in (_plan, _job)))
        family = _families[what]
    program = family.program(product.reading.batch_size, _gpu_for(product, settings[-1]))
    prepared = program, [(name, operand.flipped) for name, operand in product.reading.form.operands]
    for array in arrays.values():
        for module, name, facts in (("torch", "Tensor", _torch_facts), ("cupy", "ndarray", _numpy_facts)):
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


def forget() -> None:
    """Plan every product again, as a new tuning record calls for."""
    with _lock:
        _families.clear()
        _remembered.clear()
