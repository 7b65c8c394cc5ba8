"""CUDA graphs, which start all of a program's kernels with one call of the driver."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from mlsysc.runtime.cuda.driver import Gpu, active, api, call, driver_version
from mlsysc.runtime.device import Relaunch
from mlsysc.runtime.plan import LaunchPlan

LEAST_LAUNCHES = 4
"""Fewer are launched about as quickly one by one."""
PLAIN_CALLS = 2
"""Recording costs several calls' time, so operands must have come this often before."""
MOST_GRAPHS = 32
# From this release on, a capture turns dependent launch into edges of the graph.
_SINCE_DRIVER = (12, 3)


def is_worth_a_graph(plan: LaunchPlan) -> bool:
    return len(plan.launches) >= LEAST_LAUNCHES and (driver_version() or (0, 0)) >= _SINCE_DRIVER


class Graph:
    """What `enqueue` puts on the stream that it is given, recorded for any number of replays."""

    def __init__(self, enqueue: Callable[[int], object]) -> None:
        cuda = api()
        stream = call("cuStreamCreate", int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
        call("cuStreamBeginCapture", stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            enqueue(int(stream))
        finally:
            graph = call("cuStreamEndCapture", stream)
            call("cuStreamDestroy", stream)
        self._executable = call("cuGraphInstantiate", graph, 0)
        call("cuGraphDestroy", graph)
        # The driver lets a replay that is under way finish first.
        weakref.finalize(self, cuda.cuGraphExecDestroy, self._executable).atexit = False

    def replay(self, stream: int = 0) -> None:
        call("cuGraphLaunch", self._executable, stream)


class Graphs:
    """A graph for each set of addresses and scalars that keeps coming, as a caching allocator's do."""

    def __init__(self, gpu: Gpu, launch: Relaunch) -> None:
        self._gpu, self._launch = gpu, launch
        self._seen: OrderedDict[tuple[Any, ...], Graph | int] = OrderedDict()
        """A graph, or until then the number of calls. The least recently used comes first."""
        self._lock = threading.Lock()

    def launch(self, operands: Sequence[Any], stream: int) -> None:
        with self._lock, active(self._gpu):
            # A graph cannot be launched into the caller's own capture.
            if not int(call("cuStreamIsCapturing", stream)) and (graph := self._graph(operands)):
                graph.replay(stream)
            else:
                self._launch(operands, stream)

    def _graph(self, operands: Sequence[Any]) -> Graph | None:
        key = (int(call("cuCtxGetCurrent")), *[x.hex() if type(x) is float else x for x in operands])
        seen = self._seen.pop(key, 0)
        if isinstance(seen, int):
            seen = seen + 1 if seen < PLAIN_CALLS else Graph(lambda stream: self._launch(operands, stream))
        self._seen[key] = seen
        if len(self._seen) > MOST_GRAPHS:
            self._seen.popitem(last=False)
        return seen if isinstance(seen, Graph) else None
