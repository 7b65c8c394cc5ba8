"""Launch every example and op thousands of times beside other work, and compare the results bit for bit.

It finds the races that show once in hundreds of launches. It needs a GPU and PyTorch.
"""

import argparse
import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
from workloads import WORKLOADS, Setting

import mlsysc
from mlsysc.compiler.worker import Worker, available_cores

PATHS = {"wgmma": "", "mma.sync": "mma=sync", "mma.sync+tma": "mma=sync,copy=tma"}
"""The schedule of each."""
BURST = 100
"""Launches between two looks at the clock."""
POISON = 0xFF
HUNG_SECONDS = 120


def on_gpu(array):
    import torch

    raw = torch.from_numpy(np.ascontiguousarray(array).view(f"i{array.itemsize}"))
    return raw.cuda().view(getattr(torch, array.dtype.name))


def result_bytes(results):
    import torch

    return [x.flatten().view(torch.uint8) for x in (results if isinstance(results, tuple) else [results])]


def count_differing(launch, launches, seconds):
    """How many launches ran, and how many of them differ from the first."""
    import torch

    first = result_bytes(launch())
    noise, other = torch.randn(2048, 2048, device="cuda"), torch.cuda.Stream()
    differing, done, end = torch.zeros((), device="cuda"), 0, time.monotonic() + seconds
    while done < launches and (not done or time.monotonic() < end):
        for number in range(BURST):
            if number % 4 == 0:
                with torch.cuda.stream(other):
                    noise.softmax(0), noise.T.contiguous()
            results = result_bytes(launch())
            differing += torch.stack([(a != b).any() for a, b in zip(results, first, strict=True)]).any()
            for result in results:  # The next launch gets this memory again, and must write all of it.
                result.fill_(POISON)
        torch.cuda.synchronize()
        done += BURST
    return done, int(differing)


def soak(name, path, args):
    """Whether a workload passes, and a line that says so."""
    try:
        launch = WORKLOADS[name](Setting(args.size, PATHS[path], on_gpu))
        launch()
    except mlsysc.CompileError as error:  # A schedule may not suit a program, but the default must.
        return bool(PATHS[path]), f"refused: {str(error).splitlines()[0]}"
    done, differing = count_differing(launch, args.launches, args.each)
    return not differing, f"{differing} of {done} launches differ"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="run only the workloads whose names contain one of these")
    add("--launches", type=int, default=2000, help="for each workload and path (default 2000)")
    add("--each", type=float, default=20, help="the most seconds for those launches (default 20)")
    add("--seconds", type=float, default=600, help="start nothing after this time (default 600)")
    add("--size", type=int, default=1024, help="about how long matrices and sequences are (default 1024)")
    add("--jobs", type=int, default=min(available_cores(), 12), help="processes that share the GPU")
    args = parser.parse_args(argv)
    names = [name for name in WORKLOADS if any(part in name for part in args.names or [""])]
    end, idle = time.monotonic() + args.seconds, queue.SimpleQueue()
    for _ in range(args.jobs):
        idle.put(Worker())

    def attempt(job):
        if time.monotonic() > end:
            return None
        worker = idle.get()
        try:  # The worker knows this file by its name, not as `__main__`.
            passed, line = worker.call(
                import_module("soak").soak, *job, args, timeout=HUNG_SECONDS + args.each
            )
        except mlsysc.Error as error:
            passed, line = False, str(error)
            worker.stop()
        idle.put(worker)
        print(f"{'ok' if passed else 'FAILED':7}{job[0]:36}{job[1]:14}{line}", flush=True)
        return passed

    with ThreadPoolExecutor(args.jobs) as threads:
        outcomes = list(threads.map(attempt, [(name, path) for path in PATHS for name in names]))
    while not idle.empty():
        idle.get().stop()
    print(
        f"{outcomes.count(True)} passed, {outcomes.count(False)} failed, {outcomes.count(None)} had no time"
    )
    return int(False in outcomes)


if __name__ == "__main__":
    sys.exit(main())
