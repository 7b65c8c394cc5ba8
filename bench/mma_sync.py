"""Time the cp.async and mma.sync path beside peers that are held to the same instructions.

    python bench/mma_sync.py [--target sm_80] [--json mma_sync.json]
    python bench/mma_sync.py --gemm default --gemm tile=128x256x32,stages=4 --attention tile=128x32x128

The GEMM's peer is the fastest of several Triton kernels with wgmma switched off, and attention's is PyTorch's
FlashAttention-2. A ratio is the peer's time over ours. It needs a GPU, a CUDA build of PyTorch, and Triton.
"""

import argparse
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from gemm import Gemm, machine

import mlsysc
from mlsysc.ops.attending.forms import Lengths, plain_form
from mlsysc.ops.variants import program_for
from mlsysc.runtime import Program, present_target, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.workload import Workload, torch_mismatch

GEMM = Gemm("large", (4096, 4096, 4096))
ATTENTION_SHAPE = (4, 16, 4096, 128)
# Tile M, N and K, warps and stages.
TRITON_SCHEDULES = [(128, 128, 64, 4, 3), (128, 256, 64, 8, 3), (256, 128, 64, 8, 3), (128, 128, 32, 4, 4)]
TRITON_GROUP = 8

Peer = Callable[..., object]
"""Takes the arguments and then the output."""


def _compile(source: str, target: str, schedule: str) -> Program:
    return mlsysc.compile(source, target=target, schedule="" if schedule == "default" else schedule)


def _compile_attention(causal: bool, target: str, schedule: str) -> Program:
    """The program that `ops.attention` runs."""
    form = plain_form("bf16", ATTENTION_SHAPE[-1], causal=causal)
    return program_for(form, Lengths(), target, "" if schedule == "default" else schedule)


def _triton_gemms() -> dict[str, Peer]:
    os.environ["DISABLE_MMA_V3"] = "1"
    from triton_gemm import kernel

    def peer(rows: int, columns: int, depth: int, warps: int, stages: int) -> Peer:
        def run(a: Any, b: Any, out: Any) -> None:
            m, n, k = GEMM.shape
            launch = kernel[(m // rows * (n // columns),)]
            compiled = launch(
                a, b, out, m, n, k, rows, columns, depth, TRITON_GROUP, num_warps=warps, num_stages=stages
            )
            if "mma.sync" not in compiled.asm["ptx"] or "wgmma" in compiled.asm["ptx"]:
                sys.exit("error: this Triton does not keep to mma.sync")

        return run

    return {"Triton {}x{}x{}, {} warps, {} stages".format(*each): peer(*each) for each in TRITON_SCHEDULES}


def _measure(
    case: str,
    flops: float,
    programs: Mapping[str, Program],
    peers: Mapping[str, Peer],
    arguments: Sequence[Any],
    mismatch: Callable[[Any], str],
    seconds: float,
) -> list[dict[str, Any]]:
    workload = Workload(next(iter(programs.values())), arguments)
    contenders = {name: workload.torch_contender(peer) for name, peer in peers.items()}
    for name, program in programs.items():
        if wrong := mismatch(workload.run(program)[0]):
            sys.exit(f"error: {case} with {name} is wrong: {wrong}")
        contenders[name] = workload.contender(program)
    comparison = timing.compare(contenders, peer=next(iter(peers)), seconds=seconds)
    best = min(comparison.seconds[name] for name in peers)
    rows = [
        {"case": case, "name": name, "microseconds": 1e6 * time, "tflops": flops / time / 1e12}
        | {"ratio": best / time, "noise": comparison.noise}
        for name, time in comparison.seconds.items()
    ]
    for row in rows:
        print(
            "{case:17}{microseconds:9.1f}{tflops:8.0f}{ratio:7.3f}{noise:6.1%}  {name}".format(**row),
            flush=True,
        )
    return rows


def _gemm(programs: Mapping[str, Program], seconds: float) -> list[dict[str, Any]]:
    arguments, peers = GEMM.random_arguments(), _triton_gemms()
    reference = GEMM.with_torch(*(argument.double() for argument in arguments))
    for name, peer in peers.items():
        out = reference.new_full(reference.shape, float("nan"), dtype=arguments[0].dtype)
        peer(*arguments, out)
        if wrong := torch_mismatch(out, reference):
            sys.exit(f"error: {name} is wrong: {wrong}")
    return _measure(
        "GEMM", GEMM.flops, programs, peers, arguments, lambda c: torch_mismatch(c, reference), seconds
    )


def _attention(programs: Mapping[str, Program], causal: bool, seconds: float) -> list[dict[str, Any]]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention as attend

    def flash(q: Any, k: Any, v: Any, *_: Any) -> None:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            attend(q, k, v, is_causal=causal)

    batch, heads, length, width = ATTENTION_SHAPE
    arrays = [torch.randn(ATTENTION_SHAPE, dtype=torch.bfloat16, device="cuda") for _ in range(3)]
    reference = torch.stack([attend(*(x[n].float() for x in arrays), is_causal=causal) for n in range(batch)])

    def mismatch(result: Any) -> str:
        """The weights are rounded to bf16 too, so the error is that of a row's largest elements."""
        allowed = 2 * torch.finfo(result.dtype).eps * reference.abs().amax(-1, keepdim=True)
        wrong = int((~((result - reference).abs() <= allowed)).sum())
        return f"{wrong} of {result.numel()} elements" if wrong else ""

    flops = 4 * batch * heads * length * length * width / (2 if causal else 1)
    case, peers = "causal attention" if causal else "attention", {"FlashAttention-2": flash}
    return _measure(case, flops, programs, peers, [*arrays, width**-0.5, length], mismatch, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--target", default="sm_80", help="a newer card runs its PTX through the driver")
    parser.add_argument("--gemm", action="append", metavar="SCHEDULE", help="time this schedule")
    parser.add_argument("--attention", action="append", metavar="SCHEDULE", help="likewise")
    parser.add_argument("--seconds", type=float, default=1.0, help="GPU time for each case")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if present_target() is None:
        sys.exit(f"error: this benchmark needs a GPU: {why_no_gpu()}")

    def finished(jobs: Mapping[str, Future[Program]]) -> dict[str, Program]:
        try:
            return {name: job.result() for name, job in jobs.items()}
        except mlsysc.Error as error:
            sys.exit(str(error))

    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        source, target = str(GEMM.source()), options.target
        gemms = {name: pool.submit(_compile, source, target, name) for name in options.gemm or ["default"]}
        attentions = {
            causal: {
                name: pool.submit(_compile_attention, causal, target, name)
                for name in options.attention or ["default"]
            }
            for causal in (False, True)
        }
        import torch  # This takes seconds, which the compilers can use.

    torch.manual_seed(0)
    print(machine()["gpu"], "case                    us TFLOP/s  ratio noise  kernel", sep="\n")
    rows = _gemm(finished(gemms), options.seconds)
    for causal, jobs in attentions.items():
        rows += _attention(finished(jobs), causal, options.seconds)
    if options.json:
        options.json.write_text(
            json.dumps({**machine(), "target": options.target, "rows": rows}, indent=1) + "\n"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
