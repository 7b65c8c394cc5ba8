"""The kernels that `mlsysc report` checks and times. Internal."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mlsysc
from mlsysc.dialects.target import Target
from mlsysc.ops.attending.forms import Lengths, plain_form
from mlsysc.ops.variants import variant_for
from mlsysc.runtime import Program, timing
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.runtime.workload import Workload
from mlsysc.testing import check

WIDTH = 128
# M, N and K; and batch, heads and length. On a GPU, the checks have more work items than it has SMs.
GEMM_SIZES = {"sim": (264, 136, 200), "gpu": (3080, 3336, 520), "timed": (4096, 4096, 4096)}
ATTENTION_SIZES = {"sim": (1, 1, 200), "gpu": (4, 12, 520), "timed": (4, 16, 4096)}
_TIMEOUT = 20.0
_GEMM = """
#a = affine_map<(m, n, k) -> (m, k)>
#b = affine_map<(m, n, k) -> (n, k)>
#c = affine_map<(m, n, k) -> (m, n)>
func.func @gemm(%a: tensor<?x?xbf16>, %b: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xbf16>
  %n = tensor.dim %b, %c0 : tensor<?x?xbf16>
  %zeros = tensor.splat %zero[%m, %n] : tensor<?x?xf32>
  %sum = linalg.matmul indexing_maps = [#a, #b, #c]
      ins(%a, %b : tensor<?x?xbf16>, tensor<?x?xbf16>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %c = arith.truncf %sum : tensor<?x?xf32> to tensor<?x?xbf16>
  return %c : tensor<?x?xbf16>
}
"""


@dataclass(frozen=True)
class Trial:
    """The GEMM, or attention if `causal` is given."""

    name: str
    schedule: str = ""
    rung: int | None = None
    causal: bool | None = None
    is_timed: bool = True


@dataclass(frozen=True)
class Outcome:
    schedule: str = ""
    resources: str = ""
    error: str = ""
    microseconds: float | None = None
    tflops: float | None = None
    ratio: float | None = None


def trials_for(target: Target) -> list[Trial]:
    """Each way through the compiler that the target has."""
    trials = [Trial("GEMM"), Trial("GEMM, split K", "split_k=2"), Trial("GEMM, plain copies", "copy=sync")]
    if target.tma:
        trials.append(Trial("GEMM, cp.async and mma.sync", "copy=async,mma=sync"))
    if target.clusters:  # The first two rungs run on one SM, and would take a second for each call.
        trials += [Trial(f"GEMM, rung {rung}", rung=rung, is_timed=rung > 2) for rung in range(1, 10)]
    if target.tensor_columns:
        trials += [Trial("GEMM, one CTA", "pair=0"), Trial("GEMM, multicast", "pair=0,cluster=2x1")]
    if target.launch_control:
        trials.append(Trial("GEMM, launch control", "scheduler=launch_control"))
    trials += [Trial("attention", causal=False), Trial("attention, causal", causal=True)]
    if target.tensor_columns:
        trials.append(Trial("attention, two query tiles", f"tile=256x64x{WIDTH}", causal=False))
    return trials


def run_trial(trial: Trial, target: str, device: str, seconds: float) -> Outcome:
    """Compile and check a trial, and time it if `device` is a GPU."""
    outcome = Outcome()
    try:
        with warnings.catch_warnings(action="ignore"):  # The report has the spills.
            program = _compile(trial, target)
        outcome = _describe(program)
        check(program, inputs=_arguments(trial, device), device=device)
        return _time(trial, program, outcome, seconds) if device == "gpu" and trial.is_timed else outcome
    except (mlsysc.Error, AssertionError) as failure:
        return replace(outcome, error=str(failure).replace(mlsysc.__path__[0], "mlsysc"))


def _compile(trial: Trial, target: str) -> Program:
    if trial.causal is None:
        return mlsysc.compile(_GEMM, target=target, schedule=trial.schedule, rung=trial.rung)
    source, _ = variant_for(
        plain_form("bf16", WIDTH, causal=trial.causal), Lengths(), target, trial.schedule
    ).job()
    return mlsysc.compile(source.content, target=target, schedule=trial.schedule)


def _describe(program: Program) -> Outcome:
    launch = program.manifest["variants"][0]["launches"][0]
    used = program.manifest.get("ptxas", {}).get("kernels", {}).get(launch["kernel"])
    registers = f"{used['registers']}, {used['spill_bytes']} B, " if used else ""
    return Outcome(launch["schedule"], f"{registers}{launch['shared_bytes'] // 1024} KiB")


def _arguments(trial: Trial, purpose: str) -> list[Any]:
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32).astype(DTYPES["bf16"].numpy)

    if trial.causal is None:
        m, n, k = GEMM_SIZES[purpose]
        return [normal(m, k), normal(n, k)]
    sizes = ATTENTION_SIZES[purpose]
    return [*(normal(*sizes, WIDTH) for _ in "qkv"), WIDTH**-0.5, sizes[-1]]


def _with_torch(trial: Trial) -> Callable[..., object] | None:
    try:
        import torch
    except ImportError:
        return None
    if not torch.cuda.is_available():
        return None
    if trial.causal is None:
        return lambda a, b, out: torch.mm(a, b.T, out=out)
    attend = torch.nn.functional.scaled_dot_product_attention
    return lambda q, k, v, *_: attend(q, k, v, is_causal=bool(trial.causal))


def _time(trial: Trial, program: Program, outcome: Outcome, seconds: float) -> Outcome:
    workload, peer = Workload(program, _arguments(trial, "timed"), timeout=_TIMEOUT), _with_torch(trial)
    contenders = {"ours": workload.contender(program)} | (
        {"peer": workload.torch_contender(peer)} if peer else {}
    )
    comparison = timing.compare(contenders, peer="peer" if peer else None, seconds=seconds)
    sizes = ATTENTION_SIZES["timed"]
    attention = (2 if trial.causal else 4) * math.prod(sizes) * sizes[-1] * WIDTH
    flops, time = (
        2 * math.prod(GEMM_SIZES["timed"]) if trial.causal is None else attention,
        comparison.seconds["ours"],
    )
    return replace(
        outcome, microseconds=1e6 * time, tflops=flops / time / 1e12, ratio=comparison.ratio("ours")
    )
