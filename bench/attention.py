"""Time attention beside cuDNN, its variants beside FlexAttention, and decoding beside a device copy.

    python bench/attention.py [--group suite|variants|decoding] [--only "d128 causal"] [--schedule overlap=0]

A ratio is the peer's time over ours; for decoding, it is our bandwidth over the copy's. `error` is the
root-mean-square error against float64, over that of PyTorch's flash kernel on the same inputs.
"""

import contextlib
import functools
import importlib.util
import json
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from products import PEER, need_gpu, normal, parser_for

import mlsysc
from mlsysc.compiler.parallel import build_all
from mlsysc.ops import snapshots
from mlsysc.ops.attention_calls import Form, Job, PagedForm, attention_job, paged_job
from mlsysc.runtime import Program, gpus, present_target, timing
from mlsysc.runtime.workload import Workload

TOKENS, MODEL_WIDTH = 16384, 2048
WINDOW, CAP = 1024, 50.0
CHECKED_ROWS = 512
MOST_ERROR = 0.01
"""Relative, root-mean-square. Rounding to bf16 alone gives about 0.002."""


@functools.cache
def _examples() -> Any:
    path = Path(__file__).parent.parent / "examples" / "attention_variants.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _error(result: Any, reference: Any) -> float:
    return float((result.double() - reference).norm() / reference.norm())


@dataclass(frozen=True)
class Attention:
    """The variants are all causal, as in the models that use them."""

    group: str
    width: int
    length: int
    causal: bool
    variant: str = ""

    @property
    def name(self) -> str:
        return f"d{self.width} {self.variant or ('causal' if self.causal else 'full')} {self.length}"

    @property
    def heads(self) -> int:
        return MODEL_WIDTH // self.width

    @property
    def work(self) -> float:
        """Floating-point operations, counting only the visible scores."""
        keys = (
            WINDOW * (1 - WINDOW / self.length / 2)
            if self.variant == "window"
            else self.length / (1 + self.causal)
        )
        return 4 * TOKENS * MODEL_WIDTH * keys

    def job(self, target: str, request: str) -> Job:
        score = {"softcap": _examples().soft_cap(CAP), "alibi": _examples().alibi(self.heads)}.get(
            self.variant
        )
        mask = _examples().sliding_window(WINDOW) if self.variant == "window" else None
        score, mask = (each and snapshots.take(each, lambda _: False)[0] for each in (score, mask))
        return attention_job(
            Form("bf16", self.width, 1, self.causal, score, mask), target, request, self.length
        )

    def arguments(self) -> list[Any]:
        shape = TOKENS // self.length, self.heads, self.length, self.width
        return [normal(*shape), normal(*shape), normal(*shape), self.width**-0.5, self.length]

    def score(self, s: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        if self.variant == "softcap":
            return (s / CAP).tanh() * CAP
        return s + ((head + 1) * (-8 / self.heads)).exp2() * (key - query) if self.variant == "alibi" else s

    def mask(self, batch: Any, head: Any, query: Any, key: Any) -> Any:
        visible = key <= query if self.causal else key >= 0
        return visible & (key > query - WINDOW) if self.variant == "window" else visible

    def sample(self, result: Any) -> Any:
        return result[-1, -1, :: self.length // CHECKED_ROWS]

    def reference(self, q: Any, k: Any, v: Any, scale: float, _: int) -> Any:
        import torch

        key, head = torch.arange(self.length, device="cuda"), torch.tensor(self.heads - 1, device="cuda")
        where = None, head, key[:: self.length // CHECKED_ROWS, None], key
        s = self.score(self.sample(q).double() @ k[-1, -1].double().T * scale, *where)
        return s.masked_fill(~self.mask(*where), -torch.inf).softmax(-1) @ v[-1, -1].double()

    def with_torch(self, backend: str, q: Any, k: Any, v: Any, *_: Any) -> Any:
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel

        with sdpa_kernel(getattr(SDPBackend, backend)):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)

    def peer(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        if not self.variant:
            return functools.partial(self.with_torch, "CUDNN_ATTENTION")
        import torch
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        blocks = create_block_mask(
            lambda b, h, i, j: self.mask(b, h, i, j), None, None, self.length, self.length
        )
        score = None if self.variant == "window" else lambda s, b, h, i, j: self.score(s, b, h, i, j)
        flex = torch.compile(flex_attention, dynamic=False)
        return lambda q, k, v, *_: flex(q, k, v, score_mod=score, block_mask=blocks)


@dataclass(frozen=True)
class Decoding:
    page_size: int
    batch: int = 32
    keys: int = 8192
    heads: int = 32
    kv_heads: int = 8
    width: int = 128
    group = "decoding"

    @property
    def name(self) -> str:
        return f"decoding, pages of {self.page_size}"

    @property
    def work(self) -> float:
        """Bytes of the caches. The copy reads half as many and writes them."""
        return 2 * 2 * self.batch * self.keys * self.kv_heads * self.width

    def job(self, target: str, request: str) -> Job:
        return paged_job(
            PagedForm("bf16", self.width, self.heads // self.kv_heads, self.page_size), target, request
        )

    def arguments(self) -> list[Any]:
        import torch

        pages = self.batch * self.keys // self.page_size
        caches = [normal(pages, self.page_size, self.kv_heads, self.width) for _ in range(2)]
        table = torch.randperm(pages, dtype=torch.int32, device="cuda").view(self.batch, -1)
        lengths = torch.full([self.batch], self.keys, dtype=torch.int32, device="cuda")
        return [normal(self.batch, self.heads, self.width), *caches, table, lengths, self.width**-0.5]

    def sample(self, result: Any) -> Any:
        return result[-1]

    def reference(self, q: Any, k: Any, v: Any, table: Any, _: Any, scale: float) -> Any:
        k, v = (cache[table[-1]].flatten(0, 1).transpose(0, 1).double() for cache in (k, v))
        grouped = q[-1].double().view(self.kv_heads, -1, self.width)
        return ((grouped @ k.mT * scale).softmax(-1) @ v).flatten(0, 1)

    def peer(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        import torch

        destination = arguments[1].clone()
        # In a CUDA graph, `copy_` becomes a memcpy node, which is a fifth slower than a copying kernel.
        return lambda q, k, *_: torch.neg(k, out=destination)


Case = Attention | Decoding
CASES: list[Case] = [
    *(
        Attention("suite", d, n, causal)
        for d in (64, 128)
        for causal in (False, True)
        for n in (1024, 4096, 16384)
    ),
    *(Attention("variants", 128, 4096, True, variant) for variant in ("window", "softcap", "alibi")),
    *(Attention("other", d, 4096, causal) for d in (96, 256) for causal in (False, True)),
    *map(Decoding, (16, 64)),
]


def measure(
    case: Case, compiled: dict[str, Program | mlsysc.Error], seconds: float
) -> Iterator[dict[str, Any]]:
    base = {"group": case.group, "case": case.name}
    yield from (
        {**base, "name": n, "failed": str(p)} for n, p in compiled.items() if not isinstance(p, Program)
    )
    programs = {name: program for name, program in compiled.items() if isinstance(program, Program)}
    if not programs:
        return
    arguments = case.arguments()
    workload, reference = Workload(next(iter(programs.values())), arguments), case.reference(*arguments)
    errors = {name: _error(case.sample(workload.run(p)[0]), reference) for name, p in programs.items()}
    right = [name for name, error in errors.items() if error < MOST_ERROR]
    yield from ({**base, "name": n, "failed": f"error {e:g}"} for n, e in errors.items() if n not in right)
    flash = None
    if isinstance(case, Attention) and not case.variant:
        flash = _error(case.sample(case.with_torch("FLASH_ATTENTION", *arguments)), reference)
    contenders = {name: workload.contender(programs[name]) for name in right}
    contenders[PEER] = workload.torch_contender(case.peer(arguments))
    comparison = timing.compare(contenders, peer=PEER, seconds=seconds)
    for name in right:
        yield base | {
            "name": name,
            "microseconds": 1e6 * comparison.seconds[name],
            "tera": case.work / comparison.seconds[name] / 1e12,
            "peer_tera": case.work / comparison.seconds[PEER] / 1e12,
            "ratio": comparison.ratio(name),
            "noise": comparison.noise,
            "error": flash and errors[name] / flash,
        }


def _line(row: dict[str, Any]) -> str:
    if "failed" in row:
        return "{case:24}{name}: {failed}".format(**row)
    error = f"{row['error']:5.2f}" if row["error"] else "    -"
    figures = "{case:24}{microseconds:9.1f} {tera:7.4g} {peer_tera:7.4g} {ratio:6.3f} {noise:5.1%}".format(
        **row
    )
    return f"{figures} {error}  {row['name']}"


def _compile(cases: Sequence[Case], names: Sequence[str]) -> list[dict[str, Program | mlsysc.Error]]:
    """A schedule whose tile is for another head dimension is left out."""
    jobs = {}
    for position, case in enumerate(cases):
        for name in names:
            with contextlib.suppress(mlsysc.CompileError):
                source, options = case.job(present_target() or "", "" if name == "default" else name)
                jobs[position, name] = source, options
    distinct = list(dict.fromkeys(jobs.values()))
    built = dict(zip(distinct, build_all(distinct), strict=True))
    return [{name: built[job] for (at, name), job in jobs.items() if at == n} for n in range(len(cases))]


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--group", action="append", choices=sorted({case.group for case in CASES}))
    options = parser.parse_args()
    need_gpu()
    cases = [case for case in CASES if case.group in (options.group or [case.group])]
    cases = [case for case in cases if any(text in case.name for text in options.only or [""])]
    compiled, rows = _compile(cases, options.schedule or ["default"]), []
    print(gpus()[0].name, f"{'case':24}       us  Tera/s    peer  ratio noise error  schedule", sep="\n")
    for case, programs in zip(cases, compiled, strict=True):
        for row in measure(case, programs, options.seconds):
            rows.append(row)
            print(_line(row), flush=True)
    for group, name in dict.fromkeys((row["group"], row["name"]) for row in rows):
        ratios = [row.get("ratio") for row in rows if (row["group"], row["name"]) == (group, name)]
        if None not in ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{group}: geometric mean {mean:.3f}, least {min(ratios):.3f}  {name}")
    if options.json:
        options.json.write_text(json.dumps({"gpu": gpus()[0].name, "rows": rows}, indent=1) + "\n")
    return int(any("failed" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
