"""Time eight whole models through `torch.compile(backend="mlsysc")`, beside Inductor and eager PyTorch.

    python bench/whole_models.py [MODEL ...] [--alone] [--check] [--kernels N] [--json FILE]

Each model has a process. All compile side by side with empty caches, and then take turns on the GPU.
The peer is the faster of Inductor and eager PyTorch, and a ratio is its time over ours.
For a quick look at one model: `python bench/whole_models.py bert --alone --kernels 20`.
"""

import argparse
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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

NAMES = "prefill", "decode", "moe", "bert", "vit", "resnet", "gpt2_training", "llama_training"
ROUNDS, ROUND_SECONDS = 7, 0.1
MOST_ERROR = 2.0
CACHES = "MLSYSC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
Step = Callable[[], Any]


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
    repeats = {name: max(3, round(ROUND_SECONDS / seconds(step, 3))) for name, step in steps.items()}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for turn in range(ROUNDS):
        for name in list(steps)[:: -1 if turn % 2 else 1]:
            times[name].append(1e3 * seconds(steps[name], repeats[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def profiled(step: Step) -> dict[str, Any]:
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
    return {name: float((step() - exact).norm() / exact.norm()) for name, step in steps.items()}


def compiled(name: str, options: argparse.Namespace, row: dict[str, Any]) -> tuple[Any, dict[str, Step]]:
    """Ours goes first, so it pays for whatever the two compilers share."""
    import torch
    import zoo

    import mlsysc.torch

    torch.manual_seed(0)
    with torch.device("cuda"):
        work = zoo.MODELS[name]()
    reports: list[mlsysc.torch.Report] = []
    ours = torch._inductor.list_mode_options(work.mode or "default") | {"report": reports.append}
    ours["dump"] = options.dump and options.dump / name
    models = {"mlsysc": torch.compile(work.model, backend="mlsysc", options=ours), "eager": work.model}
    if not options.alone:
        models["inductor"] = torch.compile(work.model, mode=work.mode)
    steps = {contender: work.step(model) for contender, model in models.items()}
    row["first_call_s"] = {contender: seconds(step) for contender, step in steps.items()}
    row["reports"] = list(map(str, reports))
    mlsysc.ops.warm_up()
    return work, steps


def measure(name: str, options: argparse.Namespace, all_compiled: Any, gpu: Any) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name}
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({variable: f"{folder}/{variable}" for variable in CACHES})
        try:
            try:
                import torch

                work, steps = compiled(name, options, row)
                torch.cuda.empty_cache()
            finally:
                all_compiled.wait()
            with gpu:
                row["ms"] = race(steps)
                row["peak_mib"] = {contender: peak_mib(step) for contender, step in steps.items()}
                row |= profiled(steps["mlsysc"])
                row["error"] = errors(work, steps) if options.check and not work.is_random else {}
                torch.cuda.empty_cache()
        except Exception:  # The other models go on.
            row["failure"] = traceback.format_exc()
    return row


def ratio(row: dict[str, Any]) -> float:
    return float(min(ms for name, ms in row["ms"].items() if name != "mlsysc") / row["ms"]["mlsysc"])


def show(row: dict[str, Any], kernels: int) -> None:
    def each(key: str, form: str) -> str:
        return ", ".join(f"{name} {value:{form}}" for name, value in row[key].items())

    if "failure" in row:
        print(f"{row['name']}: failed\n{row['failure']}")
        return
    print(f"{row['name']}: ratio {ratio(row):.3f}; {row['gpu_ms']:.2f} ms of GPU, {row['share']:.0%} ours")
    print(f"  ms a step: {each('ms', '.2f')}\n  first call, s: {each('first_call_s', '.0f')}")
    print(f"  peak MiB: {each('peak_mib', '.0f')}")
    if row["error"]:
        print(f"  error beside float64: {each('error', '.2e')}")
    for line in "\n".join(row["reports"]).splitlines():
        print(f"  {line}")
    for name, launches, microseconds in row["kernels"][:kernels]:
        print(f"  {microseconds:9.1f} us {launches:4}x {name[:60]}")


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
    options = parser.parse_args()
    if unknown := set(options.models) - set(NAMES):
        parser.error(f"there is no model {min(unknown)}; they are {', '.join(NAMES)}")
    from products import need_gpu

    need_gpu()
    names, spawn = list(dict.fromkeys(options.models or NAMES)), multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(names), spawn) as pool:
        turns = manager.Barrier(len(names)), manager.Lock()
        rows = [future.result() for future in [pool.submit(measure, name, options, *turns) for name in names]]
    for row in rows:
        show(row, options.kernels)
    measured = [row for row in rows if "failure" not in row]
    if measured:
        peer = "eager PyTorch alone" if options.alone else "the faster of Inductor and eager PyTorch"
        print(f"geometric mean {statistics.geometric_mean(map(ratio, measured)):.3f}, beside {peer}")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    checked = [row for row in measured if row["error"]]
    wrong = [
        row["name"] for row in checked if not row["error"]["mlsysc"] <= MOST_ERROR * row["error"]["eager"]
    ]
    if wrong:
        print(f"error: too far from float64: {', '.join(wrong)}", file=sys.stderr)
    return int(bool(wrong) or len(measured) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
