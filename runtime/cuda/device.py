"""A GPU as a device."""

from mlsysc.runtime.arrays.dlpack import DeviceArray, DLPack
from mlsysc.runtime.arrays.view import Library, View
from mlsysc.runtime.cuda.driver import Gpu, active, call
from mlsysc.runtime.cuda.graphs import Graphs, is_worth_a_graph
from mlsysc.runtime.cuda.memory import transfer
from mlsysc.runtime.cuda.module import Module, check_compatible
from mlsysc.runtime.cuda.packed import PackedPlan
from mlsysc.runtime.device import Device, Job, Outcome
from mlsysc.runtime.manifest import Launch, Manifest, Value

# All ones is a NaN in every floating-point type.
POISON = 0xFF

# Like kernels, constants stay until the process ends: a captured CUDA graph may outlive its program.
_constants: dict[tuple[int, Value], View] = {}


class CudaDevice(Device):
    kind = "gpu"
    shares_workspace = True

    def __init__(self, gpu: Gpu, manifest: Manifest, image: bytes | str) -> None:
        """`image` is a cubin, or PTX for the driver to compile."""
        check_compatible(gpu, manifest)
        self._gpu, self._manifest, self.sms = gpu, manifest, gpu.sms
        self.description = gpu.name
        if isinstance(image, str):
            self.description += f" (the driver compiled the {manifest.target} PTX)"
            image = image.encode() + b"\0"
        with active(gpu):
            self._module = Module(gpu, image)

    def memory(self, home: Library) -> Library:
        return home if home.device == self._gpu.ordinal else DLPack(self._gpu.ordinal)

    def constant(self, value: Value) -> View:
        if (key := (self._gpu.ordinal, value)) not in _constants:
            host = super().constant(value)
            view = DeviceArray(host.shape, host.dtype, self._gpu.ordinal).view
            transfer(view, host)
            _constants.setdefault(key, view)
        return _constants[key]

    def resident(self, launch: Launch) -> int:
        with active(self._gpu):
            return self._module.resident(launch)

    def run(self, job: Job) -> Outcome:
        views = [view for index in job.fresh if isinstance(view := job.operands[index], View) and view.nbytes]
        with active(self._gpu):
            for view in views if job.poison else ():
                call("cuMemsetD8Async", view.address, POISON, view.nbytes, job.stream)
            packed = PackedPlan(self._gpu, self._module, job, self._manifest.values)
            packed.launch(job.bases(), job.stream)
        return Outcome(
            relaunch=Graphs(self._gpu, packed.launch).launch if is_worth_a_graph(job.plan) else packed.launch
        )
