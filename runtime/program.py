"""A compiled function: call it, save it, load it."""

import json
import math
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from mlsysc.errors import LaunchError
from mlsysc.runtime import storage, validation
from mlsysc.runtime.arguments import bind, type_text
from mlsysc.runtime.arrays.pytorch import announce_call
from mlsysc.runtime.arrays.view import HOST
from mlsysc.runtime.cuda import driver
from mlsysc.runtime.cuda.device import CudaDevice
from mlsysc.runtime.device import Device, Run
from mlsysc.runtime.execution import Execution, arrange, execute
from mlsysc.runtime.plan import LaunchPlan
from mlsysc.runtime.remarks import remarks_in
from mlsysc.runtime.warm import WarmCalls

_MAY_USE_GPU = ("auto", "gpu", None)


class Program:
    """A function's kernels, with the manifest that says how to launch them.

    Any number of threads, streams and CUDA graphs may use one program at once.
    """

    def __init__(
        self,
        manifest: Mapping[str, Any],
        cubin: bytes | None,
        ptx: str | None = None,
        located_ptx: str | None = None,
    ) -> None:
        """Leave `ptx` out if the manifest already holds it, as that of another program does."""
        self.spec = validation.parse(manifest)
        self.manifest: dict[str, Any] = json.loads(json.dumps(manifest))
        self.cubin = cubin
        self.last_run: Run | None = None
        """How the latest call, from any thread, ran."""
        digest = None if cubin is None else storage.digest(cubin)
        if ptx is not None:
            self.manifest |= {"cubin_sha256": digest, "ptx": storage.pack_ptx(ptx, located_ptx or ptx)}
        elif validation.Node(manifest).get("cubin_sha256").data != digest:
            raise LaunchError(
                "the cubin is not the one that this manifest describes: it is cut short, damaged, or from "
                "another compilation.\nnote: compile the program again"
            )
        validation.Node(self.manifest).get("ptx").text()
        self.warm = WarmCalls(self.spec)
        """Internal."""
        self._gpus: dict[int, CudaDevice] = {}

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def target(self) -> str:
        return self.spec.target

    @cached_property
    def _texts(self) -> tuple[str, str]:
        return storage.unpack_ptx(self.manifest["ptx"])

    @property
    def ptx(self) -> str:
        """The text that went to ptxas."""
        return self._texts[0]

    @property
    def located_ptx(self) -> str:
        """The same with source lines, for the simulator's reports."""
        return self._texts[1]

    @property
    def remarks(self) -> list[str]:
        """A line for each optimisation that was given up, as `file:line:col: remark: ...`."""
        return remarks_in(self.manifest)

    def __repr__(self) -> str:
        return f"<Program {self.name}({', '.join(map(type_text, self.spec.arguments))}) for {self.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.manifest, self.cubin)

    def __call__(
        self,
        *args: Any,
        out: Any = None,
        device: str | None = "auto",
        seed: int = 0,
        timeout: float | None = None,
    ) -> Any:
        """Run the function, and give its result: None, an array, or a tuple of them.

        `out` is an array for the result, or a tuple with an array or None for each. `device` is `gpu`,
        `sim` or `auto`, which simulates when the arrays are on the host and no card can run the target.
        `seed` picks the simulator's order of warps. With a `timeout` in seconds, the call waits for the GPU.
        """
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            untraced = torch.compiler.disable(Program.__call__)
            return untraced(self, *args, out=out, device=device, seed=seed, timeout=timeout)
        if timeout is None and device in _MAY_USE_GPU and (warm := self.warm.repeat(args, out)):
            result, self.last_run = warm
            return result
        results = self.execute(args, out, device, seed, timeout).results
        return results[0] if len(results) == 1 else tuple(results) or None

    def execute(
        self, args: tuple[Any, ...], out: Any, wanted: str | None, seed: int, timeout: float | None
    ) -> Execution:
        """Internal: a call that checks and plans everything, and tells all about itself."""
        if wanted not in (*_MAY_USE_GPU, "sim"):
            raise LaunchError(f'device should be "auto", "gpu" or "sim", not {wanted!r}')
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= math.inf):
            raise LaunchError(f"timeout should be a positive number of seconds, not {timeout!r}")
        binding = bind(self.spec, args, out)
        device = self._device(wanted, binding.library.device, seed)
        announce_call(self.name, binding.arrays)
        try:
            execution = execute(self.spec, binding, args, device, timeout)
        except MemoryError as error:
            raise LaunchError(f"there is not enough memory to run {self.name}: {error}") from None
        self.warm.remember(args, out, binding, execution)
        self.last_run = execution.run
        return execution

    def _device(self, wanted: str | None, home: int, seed: int) -> Device:
        if wanted == "sim":
            return self._simulator(seed)
        if home != HOST:
            return self._gpu(driver.gpu_numbered(home))
        cards = [gpu for gpu in (driver.current_gpu(), *driver.gpus()) if gpu]
        for gpu in cards:
            if gpu.runs_ptx(self.target):
                return self._gpu(gpu)
        if wanted != "gpu":
            return self._simulator(seed, driver.why_no_gpu() or f"no GPU here runs {self.target}")
        if cards:
            return self._gpu(cards[0])  # This raises the error that names both targets.
        raise LaunchError(
            f'there is no GPU to run on: {driver.why_no_gpu()}.\nnote: use device="sim" (--device=sim)'
        )

    def _gpu(self, gpu: driver.Gpu) -> Device:
        if gpu.ordinal not in self._gpus:
            image = self.cubin if self.cubin and gpu.runs_cubin(self.target) else self.ptx
            self._gpus[gpu.ordinal] = CudaDevice(gpu, self.spec, image)
        return self._gpus[gpu.ordinal]

    def _simulator(self, seed: int, reason: str = "") -> Device:
        from mlsysc.runtime.simulated import Simulator  # Users of a GPU need not pay for this import.

        return Simulator(
            self.spec, self.located_ptx, seed, f"simulator ({reason})" if reason else "simulator"
        )

    def preload(self, ordinal: int) -> None:
        """Internal: load every kernel on that GPU now, since loading one later may wait for its streams."""
        gpu = driver.gpu_numbered(ordinal)
        with driver.active(gpu), driver.beside_captures():
            device = self._gpu(gpu)
            for value in self.spec.values:
                if value.kind == "constant":
                    device.constant(value)
            for variant in self.spec.variants:
                for launch in variant.launches:
                    device.resident(launch)

    def plan(self, *args: Any, out: Any = None) -> LaunchPlan:
        """The variant and the launches that the simulator would run for these arguments."""
        return arrange(self.spec, bind(self.spec, args, out), self._simulator(0), in_place=True).plan

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the cubin to `path` and the manifest beside it, and give the manifest's path."""
        if self.cubin is None:
            raise LaunchError(f"{self.name} has no cubin to save, since it was compiled without ptxas")
        return storage.save(Path(path), self.manifest, self.cubin)


def load(path: str | os.PathLike[str]) -> Program:
    """Read what `Program.save` wrote. `path` names the cubin or the manifest."""
    manifest_path, content, cubin = storage.read(Path(path))
    try:
        manifest = storage.decode(content)
        if "weights" in manifest:
            from mlsysc.runtime.models import Model

            return Model.beside(manifest_path, manifest, cubin)
        return Program(manifest, cubin)
    except LaunchError as error:
        raise LaunchError(f"{manifest_path}: error: {error}") from None
