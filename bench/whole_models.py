"""Time eight whole models through `torch.compile(backend="mlsysc")`, beside Inductor and eager PyTorch.

    python bench/whole_models.py [MODEL ...] [--alone] [--check] [--kernels N] [--json FILE]

Each model has a process. All compile side by side with empty caches, and then take turns on the GPU.
Each figure goes into the JSON file as soon as it is known, and a model that fails or hangs stops no other.
The peer is the faster of Inductor and eager PyTorch, and a ratio is its time over ours.
For a quick look at one model: `python bench/whole_models.py bert --alone --kernels 20`.
"""

import argparse
import contextlib
import copy
import dataclasses
import gc
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

NAMES = "prefill", "decode", "moe", "bert", "vit", "resnet", "gpt2_training", "llama_training"
ROUNDS, ROUND_SECONDS = 7, 0.1
MOST_ERROR = 2.0
CACHES = "MLSYSC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
BY_CONTENDER = {
    "ms": ("ms a step", ".2f"),
    "first_call_s": ("first call, s", ".0f"),
    "peak_mib": ("peak MiB", ".0f"),
    "error": ("error beside float64", ".2e"),
}
FAILURES = "inductor_failure", "failure"
WARM_UPS = 3
"""A CUDA graph is recorded at the second call."""
Step = Callable[[], Any]
Row = dict[str, Any]


def seconds(step: Step, repeats: int = 1) -> float:
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def race(steps: dict[str, Step]) -> dict[str, float]:
    """The median milliseconds of each, over rounds in alternating order."""
    for step in steps.values():
        seconds(step, WARM_UPS)
    repeats = {name: max(3, round(ROUND_SECONDS / seconds(step, 3))) for name, step in steps.items()}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for turn in range(ROUNDS):
        for name in list(steps)[:: -1 if turn % 2 else 1]:
            times[name].append(1e3 * seconds(steps[name], repeats[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def profiled(step: Step) -> Row:
    """The GPU time of one step, by kernel, and how much of it is in ours. Overlapping time counts once."""
    import torch

    from mlsysc.runtime import Program

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(step)
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    microseconds, launches, busy_until = Counter[str](), Counter[str](), 0.0
    for event in sorted(events, key=lambda event: event.time_range.end):
        microseconds[event.name] += event.time_range.end - max(event.time_range.start, busy_until)
        launches[event.name] += 1
        busy_until = event.time_range.end
    programs = (each for each in gc.get_objects() if type(each) is Program)
    ours = {
        launch.kernel for each in programs for variant in each.spec.variants for launch in variant.launches
    }
    return {
        "gpu_ms": microseconds.total() / 1e3,
        "share": sum(microseconds[name] for name in ours) / microseconds.total(),
        "kernels": [(name, launches[name], round(total, 1)) for name, total in microseconds.most_common()],
    }


def peak_mib(step: Step) -> float:
    import torch

    torch.cuda.reset_peak_memory_stats()
    step()
    return float(torch.cuda.max_memory_allocated() / 2**20)


def errors(work: Any, steps: dict[str, Step]) -> dict[str, float]:
    """Each contender's distance from the model in float64."""
    inputs = {name: x.double() if x.is_floating_point() else x for name, x in work.inputs.items()}
    wide = dataclasses.replace(work, model=copy.deepcopy(work.model).double(), inputs=inputs)
    if hasattr(wide.model.config, "num_experts"):
        wide.model.set_experts_implementation("eager")  # The grouped product has no float64.
    exact = wide.step(wide.model)()
    del wide
    return {name: float((step() - exact).norm() / exact.norm()) for name, step in steps.items()}


def figures(name: str, options: argparse.Namespace) -> Iterator[Row | None]:
    """The parts of a model's row, one by one. After None, it needs the GPU to itself."""
    import torch
    import zoo

    import mlsysc.torch

    torch.manual_seed(0)
    with torch.device("cuda"):
        work = zoo.MODELS[name]()
    reports: list[mlsysc.torch.Report] = []
    ours = torch._inductor.list_mode_options(work.mode or "default") | {"report": reports.append}
    ours["dump"] = options.dump and options.dump / name
    # Ours goes first, so it pays for whatever the two compilers share.
    models = {"mlsysc": torch.compile(work.model, backend="mlsysc", options=ours), "eager": work.model}
    if not options.alone:
        models["inductor"] = torch.compile(work.model, mode=work.mode)
    steps, first_calls = {}, {}
    for contender, model in models.items():
        step = work.step(model)
        try:
            first_calls[contender], steps[contender] = seconds(step), step
        except Exception:
            if contender != "inductor":
                raise
            yield {"inductor_failure": traceback.format_exc()}  # Ours is still worth timing.
        torch.cuda.empty_cache()  # All the models share the card's memory.
        yield {"first_call_s": first_calls, "reports": list(map(str, reports))}
    mlsysc.ops.warm_up()
    yield None
    yield {"ms": race(steps)}
    yield {"peak_mib": {contender: peak_mib(step) for contender, step in steps.items()}}
    if options.check and not work.is_random:
        yield {"error": errors(work, steps)}
    yield profiled(steps["mlsysc"])  # Last, since launches stay slower after the profiler.


def measure(name: str, options: argparse.Namespace, caches: str, parent: Connection) -> None:
    os.environ.update({variable: f"{caches}/{name}/{variable}" for variable in CACHES})
    try:
        for part in figures(name, options):
            parent.send(part)
            if part is None:
                parent.recv()
        parent.send(None)
    except Exception:
        parent.send({"failure": traceback.format_exc()})


class Runs:
    """The models' processes, and the rows that they send."""

    def __init__(self, names: list[str], options: argparse.Namespace, caches: str) -> None:
        self.options, self.rows = options, {name: Row(name=name) for name in names}
        self.pipes, self.processes, spawn = {}, {}, multiprocessing.get_context("spawn")
        for name in names:
            self.pipes[name], theirs = spawn.Pipe()
            self.processes[name] = spawn.Process(target=measure, args=(name, options, caches, theirs))
            with theirs:
                self.processes[name].start()

    def follow(self, names: list[str]) -> None:
        """Take what these models send, until each pauses, ends or fails."""
        busy, deadline = {self.pipes[name]: name for name in names}, time.monotonic() + self.options.patience
        while busy:
            ready = wait(list(busy), max(deadline - time.monotonic(), 0))
            for pipe in ready or list(busy):
                try:
                    part = pipe.recv() if ready else {"failure": "it took longer than --patience"}
                except (EOFError, OSError):
                    part = {"failure": "its process died"}
                self.rows[busy[pipe]] |= part or {}
                if part and "failure" in part:
                    self.end(busy[pipe])
                if part is None or "failure" in part:
                    del busy[pipe]
            if self.options.json:
                self.options.json.write_text(json.dumps(list(self.rows.values()), indent=1) + "\n")

    def take_turn(self, name: str) -> Row:
        if "failure" not in self.rows[name]:
            with contextlib.suppress(OSError):  # `follow` reports a process that has died.
                self.pipes[name].send("go")
            self.follow([name])
            self.end(name)
        return self.rows[name]

    def end(self, name: str) -> None:
        """That frees its memory on the card."""
        self.processes[name].kill()
        self.processes[name].join()


def ratio(row: Row) -> float:
    return float(min(ms for name, ms in row["ms"].items() if name != "mlsysc") / row["ms"]["mlsysc"])


def show(row: Row, kernels: int) -> None:
    lines = [f"{row['name']}: ratio {ratio(row):.3f}" if "ms" in row else f"{row['name']}: not timed"]
    if "gpu_ms" in row:
        lines[0] += f"; {row['gpu_ms']:.2f} ms of GPU, {row['share']:.0%} ours"
    for key, (label, form) in BY_CONTENDER.items():
        if key in row:
            lines.append(f"{label}: " + ", ".join(f"{name} {x:{form}}" for name, x in row[key].items()))
    lines += "\n".join([*row.get("reports", ()), *(row[key] for key in FAILURES if key in row)]).splitlines()
    for name, launches, microseconds in row.get("kernels", ())[:kernels]:
        lines.append(f"{microseconds:9.1f} us {launches:4}x {name[:60]}")
    print(*lines, sep="\n  ", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"any of {', '.join(NAMES)}; all by default"
    )
    parser.add_argument("--alone", action="store_true", help="leave Inductor out, which halves the wait")
    parser.add_argument("--check", action="store_true", help="also compare each result with float64")
    parser.add_argument("--kernels", type=int, default=0, metavar="N", help="list the N longest kernels")
    parser.add_argument("--dump", type=Path, metavar="FOLDER", help="write each model's linalg here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--patience",
        type=float,
        default=300,
        metavar="SECONDS",
        help="give a model up if its compiling, or its turn on the GPU, takes longer (default 300)",
    )
    options = parser.parse_args()
    if unknown := set(options.models) - set(NAMES):
        parser.error(f"there is no model {min(unknown)}; they are {', '.join(NAMES)}")
    from products import need_gpu

    need_gpu()
    if options.json:
        options.json.write_text("[]\n")  # A wrong path fails before the wait.
    names = list(dict.fromkeys(options.models or NAMES))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        runs = Runs(names, options, caches)
        try:
            runs.follow(names)
            for name in names:
                show(runs.take_turn(name), options.kernels)
        finally:
            for name in names:
                runs.end(name)
    rows = list(runs.rows.values())
    measured = [row for row in rows if "ms" in row and "inductor_failure" not in row]
    if measured:
        peer = "eager PyTorch alone" if options.alone else "the faster of Inductor and eager PyTorch"
        mean = statistics.geometric_mean(map(ratio, measured))
        print(f"geometric mean {mean:.3f} over {len(measured)} models, beside {peer}")
    checked = [row for row in rows if "error" in row]
    wrong = [
        row["name"] for row in checked if not row["error"]["mlsysc"] <= MOST_ERROR * row["error"]["eager"]
    ]
    if wrong:
        print(f"error: too far from float64: {', '.join(wrong)}", file=sys.stderr)
    return int(bool(wrong) or any(key in row for row in rows for key in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
