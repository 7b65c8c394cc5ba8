"""The simulator as a device."""

import math
from dataclasses import dataclass, replace
from typing import Any

from mlsysc.runtime import plan as p
from mlsysc.runtime import sim
from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.arrays.view import HOST, Library, View
from mlsysc.runtime.device import Device, Job, Outcome
from mlsysc.runtime.manifest import Launch, Manifest, Value
from mlsysc.runtime.overlap import identical

H100_SMS = 132


@dataclass
class Simulator(Device):
    manifest: Manifest
    ptx: str
    seed: int = 0
    description: str = "simulator"
    sms: int = H100_SMS
    kind: str = "sim"

    def memory(self, home: Library) -> Library:
        return home if home.device == HOST else NUMPY

    def resident(self, launch: Launch) -> int:
        return self.sms - self.sms % math.prod(launch.cluster)

    def run(self, job: Job) -> Outcome:
        values = self.manifest.values
        operands = [self._operand(value, job) for value in values]
        counters = []
        for launch in job.plan.launches:
            spec = launch.spec
            counters.append(
                sim.launch(
                    self.ptx,
                    kernel=spec.kernel,
                    grid=launch.grid,
                    block=spec.block,
                    cluster=spec.cluster,
                    shared_bytes=spec.shared_bytes,
                    args=[_argument(param, operands) for param in launch.params],
                    names=["" if isinstance(x, p.Integer) else values[x.value].name for x in launch.params],
                    roles=spec.roles,
                    shared=spec.shared,
                    seed=self.seed,
                    strict=True,
                    sms=self.sms,
                )
            )
        return Outcome(tuple(counters))

    def _operand(self, value: Value, job: Job) -> Any:
        view = job.operands[value.index]
        if not isinstance(view, View):
            return value.dtype.numpy.type(view)
        if not value.written:
            # A read-only array lets the simulator catch a stray write, and skip tracking races.
            written = (job.operands[other.index] for other in self.manifest.values if other.written)
            is_aliased = any(isinstance(other, View) and identical(view, other) for other in written)
            return replace(view, writable=is_aliased).numpy()
        array = view.numpy()
        if value.clear:
            array[...] = 0
        return sim.Unwritten(array) if value.index in job.fresh and not value.clear else array


def _argument(param: p.Param, operands: list[Any]) -> Any:
    match param:
        case p.Integer():
            return param.number
        case p.Pointer():
            return sim.Pointer(operands[param.value], offset=param.offset)
        case p.TensorMap():
            return sim.TensorMap(
                operands[param.value],
                box=param.spec.box,
                swizzle=param.spec.swizzle,
                offset=param.offset,
                shape=param.shape,
                strides=param.strides,
                im2col=(mode.lower, param.upper, mode.steps) if (mode := param.spec.im2col) else None,
            )
    return operands[param.value]
