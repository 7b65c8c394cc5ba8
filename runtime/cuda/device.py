"""A GPU as a device."""

from mlsysc.runtime.arrays.dlpack import DLPack
from mlsysc.runtime.arrays.view import Library, View
from mlsysc.runtime.cuda.driver import Gpu, active, call
from mlsysc.runtime.cuda.module import Module, check_compatible
from mlsysc.runtime.cuda.packed import PackedPlan
from mlsysc.runtime.device import Device, Job, Outcome
from mlsysc.runtime.manifest import Launch, Manifest

# All ones is a NaN in every floating-point type.
POISON = 0xFF


class CudaDevice(Device):
    kind = "gpu"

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

    def resident(self, launch: Launch) -> int:
        with active(self._gpu):
            return self._module.resident(launch)

    def run(self, job: Job) -> Outcome:
        values = self._manifest.values
        operands = [x.address if isinstance(x, View) else x for x in job.operands]
        sizes = {index: x.nbytes for index, x in enumerate(job.operands) if isinstance(x, View) and x.nbytes}
        clears = [(index, size) for index, size in sizes.items() if values[index].clear]
        with active(self._gpu):
            if job.poison:
                for index in job.fresh & sizes.keys():
                    call("cuMemsetD8Async", operands[index], POISON, sizes[index], job.stream)
            packed = PackedPlan(self._gpu, self._module, job.plan, values, operands, clears)
            packed.launch(operands, job.stream)
        return Outcome(relaunch=packed.launch)
