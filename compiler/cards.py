"""Which target to compile for, when the user names none."""

from mlsysc.dialects.target import DEFAULT_TARGET, TARGETS
from mlsysc.runtime.cuda.driver import Gpu, current_gpu, gpus


def target_for(gpu: Gpu | None) -> str:
    """The newest target that runs on a card: its own, if there is one. With none, the simulator's default."""
    running = [name for name in TARGETS if gpu and gpu.runs_ptx(name)]
    return max(running, key=lambda name: int(name.removeprefix("sm_").rstrip("af")), default=DEFAULT_TARGET)


def default_target() -> str:
    """The target for this thread's GPU, or else for the first one."""
    return target_for(current_gpu() or next(iter(gpus()), None))
