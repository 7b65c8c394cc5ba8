"""Time attention beside cuDNN, its variants beside FlexAttention, and decoding beside a device copy.

    python bench/attention.py [--quick] [--group backward] [--only "d128 causal"] [--schedule overlap=0]

A ratio is the peer's time over ours; for decoding, it is our bandwidth over the copy's, and for fp8 the peer
is our own bf16. `error` is the root-mean-square error against float64, over that of PyTorch's flash kernel.
"""

import functools
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from products import normal, parser_for
from races import Call, Race, alone, copy_of, error, run

from mlsysc import ops

TOKENS, MODEL_WIDTH = 16384, 2048
WINDOW, CAP, DOCUMENT = 1024, 50.0, 1024
"""`DOCUMENT` is the mean length of one."""
EXAMPLES = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "attention_variants.py"))
FLEX = ("window", "softcap", "alibi", "documents")


@functools.cache
def _documents(length: int) -> Any:
    import torch

    begins = torch.rand(length, generator=torch.Generator().manual_seed(0)) < 1 / DOCUMENT
    return begins.cumsum(0).int().cuda()


@functools.cache
def _padding(batch: int, keys: int) -> Any:
    import torch

    lengths = torch.linspace(keys / 2, keys, batch, device="cuda")
    return (torch.arange(keys, device="cuda") < lengths[:, None])[:, None, None]


@dataclass(frozen=True)
class Attention:
    name: str
    batch: int
    heads: int
    queries: int
    width: int
    causal: bool = False
    keys: int = 0
    kv_heads: int = 0
    """Both are those of the queries, unless they are given."""
    variant: str = ""

    @property
    def work(self) -> float:
        """Floating-point operations. A causal mask counts half, and a window its own share."""
        keys = (self.keys or self.queries) / (1 + self.causal)
        keys = WINDOW * (1 - WINDOW / self.queries / 2) if self.variant == "window" else keys
        return 4 * self.batch * self.heads * self.queries * self.width * keys

    def inputs(self) -> list[Any]:
        keys = self.batch, self.kv_heads or self.heads, self.keys or self.queries, self.width
        dtype = "float8_e4m3fn" if self.variant == "fp8" else "bfloat16"
        return [
            normal(*shape, dtype=dtype)
            for shape in ((self.batch, self.heads, self.queries, self.width), keys, keys)
        ]

    def keywords(self) -> dict[str, Any]:
        variants: dict[str, Callable[[], dict[str, Any]]] = {
            "window": lambda: {"mask": EXAMPLES["sliding_window"](WINDOW)},
            "softcap": lambda: {"score": EXAMPLES["soft_cap"](CAP)},
            "alibi": lambda: {"score": EXAMPLES["alibi"](self.heads)},
            "documents": lambda: {"mask": EXAMPLES["same_document"](_documents(self.queries))},
            "padded": lambda: {"bias": _padding(self.batch, self.keys or self.queries)},
        }
        return {"causal": self.causal} | variants.get(self.variant, dict)()

    def ours(self, q: Any, k: Any, v: Any, **settings: Any) -> Any:
        return ops.attention(q, k, v, **self.keywords(), **settings)

    def score(self, s: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        if self.variant == "softcap":
            return (s / CAP).tanh() * CAP
        return s + ((head + 1) * (-8 / self.heads)).exp2() * (key - query) if self.variant == "alibi" else s

    def mask(self) -> Callable[..., Any]:
        causal, variant, documents = self.causal, self.variant, _documents(self.queries)

        def visible(batch: Any, head: Any, query: Any, key: Any) -> Any:
            seen = key <= query if causal else key >= 0
            if variant == "documents":
                return seen & (documents[query] == documents[key])
            return seen & (key > query - WINDOW) if variant == "window" else seen

        return visible

    def reference(self, q: Any, k: Any, v: Any) -> Any:
        """For the first head of the first sequence."""
        import torch

        query, key = (torch.arange(len(x), device="cuda") for x in (q, k))
        where = 0, query[0], query[:, None], key
        visible = self.mask()(*where) & self.keywords().get("bias", key[None, None, None] >= 0)[0, 0]
        return (
            self.score(q @ k.T * self.width**-0.5, *where).masked_fill(~visible, -torch.inf).softmax(-1) @ v
        )

    def with_torch(self, backend: str, q: Any, k: Any, v: Any) -> Any:
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel

        with sdpa_kernel(getattr(SDPBackend, backend)):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, self.keywords().get("bias"), is_causal=self.causal, enable_gqa=bool(self.kv_heads)
            )

    @functools.cached_property
    def peer(self) -> Callable[..., Any]:
        if self.variant not in FLEX:
            return functools.partial(self.with_torch, "CUDNN_ATTENTION")
        import torch
        import torch._functorch.config
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        blocks = create_block_mask(self.mask(), None, None, self.queries, self.queries)

        def score(s: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
            return self.score(s, batch, head, query, key)

        torch._functorch.config.donated_buffer = False  # The backward pass is run many times.
        score_mod = score if self.variant in ("softcap", "alibi") else None
        attend = torch.compile(flex_attention, dynamic=False)
        return functools.partial(attend, score_mod=score_mod, block_mask=blocks)


def forward(group: str, case: Attention) -> Race:
    def errors(result: Any, *arrays: Any) -> list[float]:
        reference = case.reference(*(x[0, 0].double() for x in arrays))
        flash = [] if case.variant else [case.with_torch("FLASH_ATTENTION", *arrays)]
        return [error(each[0, 0], reference) for each in (result, *flash)]

    def peer(*arrays: Any) -> Call:
        if case.variant == "fp8":
            return alone(functools.partial(case.ours, *(x.bfloat16() for x in arrays)))
        return functools.partial(case.peer, *arrays)

    race = Race(group, case.name, case.work, case.inputs, case.ours, peer, errors)
    return replace(race, most_error=0.05) if case.variant == "fp8" else race


def _gradients(attend: Callable[..., Any], d_out: Any, *arrays: Any) -> Call:
    import torch

    leaves = [x.detach().requires_grad_() for x in arrays]
    return functools.partial(torch.autograd.grad, attend(*leaves), leaves, d_out, retain_graph=True)


def backward(group: str, case: Attention) -> Race:
    def with_lse(*arrays: Any) -> Call:
        return functools.partial(case.ours, *arrays, return_lse=True)

    def inputs() -> list[Any]:
        arrays = case.inputs()
        return [normal(*arrays[0].shape), *arrays, *alone(with_lse(*arrays))()]

    def ours(*arrays: Any, schedule: str | None) -> Any:
        return ops.attention_backward(*arrays, **case.keywords(), schedule=schedule)

    def errors(results: Any, *arrays: Any) -> list[float]:
        references = _gradients(case.reference, *(x[0, 0].double() for x in arrays[:4]))()
        with_flash = functools.partial(case.with_torch, "FLASH_ATTENTION")
        flash = [] if case.variant else [_gradients(with_flash, *arrays[:4])()]
        return [max(map(error, (x[0, 0] for x in each), references)) for each in (results, *flash)]

    return Race(
        *(group, f"{case.name} backward", 2.5 * case.work, inputs, ours),
        peer=lambda *arrays: _gradients(case.peer, *arrays[:4]),
        errors=errors,
        first=lambda: with_lse(*case.inputs())(),
    )


def _pages(batch: int, keys: int, page_size: int) -> list[Any]:
    import torch

    table = torch.randperm(batch * keys // page_size, dtype=torch.int32, device="cuda").view(batch, -1)
    return [table, torch.full([batch], keys, dtype=torch.int32, device="cuda")]


def _decoded(q: Any, k: Any, v: Any) -> Any:
    """The last token of `q[tokens, heads, dim]`, against caches of [pages, page size, heads, dim]."""
    k, v = (x.double().flatten(0, 1).transpose(0, 1) for x in (k, v))
    grouped = q[-1].double().view(len(k), -1, q.shape[-1])
    return ((grouped @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v).flatten(0, 1)


def decoding(
    page_size: int, tokens: int = 1, dtype: str = "bfloat16", batch: int = 32, keys: int = 8192
) -> Race:
    cache = batch * keys // page_size, page_size, 8, 128
    size = 2 * batch * keys * 8 * 128 * (2 if dtype == "bfloat16" else 1)

    def inputs() -> list[Any]:
        q = normal(batch, *[tokens] * (tokens > 1), 32, 128)
        return [q, normal(*cache, dtype=dtype), normal(*cache, dtype=dtype), *_pages(batch, keys, page_size)]

    def errors(result: Any, q: Any, k: Any, v: Any, table: Any, _: Any) -> list[float]:
        own = (x.bfloat16()[table[-1]] for x in (k, v))
        return [error(result[-1].view(-1, 32, 128)[-1], _decoded(q[-1].view(-1, 32, 128), *own))]

    name = (
        f"decoding, pages of {page_size}"
        + f", {tokens} tokens" * (tokens > 1)
        + ", fp8" * (dtype != "bfloat16")
    )
    return Race("decoding", name, size, inputs, ops.paged_attention, lambda *_: copy_of(size), errors)


def latent(heads: int, tokens: int, batch: int = 128, keys: int = 4096) -> Race:
    """Its work is in bytes with few heads, and in operations with many."""
    size = batch * keys * 576 * 2

    def inputs() -> list[Any]:
        return [
            normal(batch, tokens, heads, 576),
            normal(batch * keys // 64, 64, 576),
            *_pages(batch, keys, 64),
        ]

    def errors(result: Any, q: Any, cache: Any, table: Any, _: Any) -> list[float]:
        rows = cache[table[-1], :, None]
        return [error(result[-1, -1], _decoded(q[-1], rows, rows[..., :512]))]

    work = size if heads * tokens < 128 else 2 * batch * tokens * heads * keys * (576 + 512)
    return Race(
        "latent",
        f"latent {tokens}x{heads}",
        work,
        inputs,
        ops.latent_attention,
        lambda *_: copy_of(size),
        errors,
    )


def cell(width: int, length: int, causal: bool, variant: str = "") -> Attention:
    kind = variant if variant in FLEX else f"{'causal' if causal else 'full'} {variant}".strip()
    return Attention(
        f"d{width} {kind} {length}",
        TOKENS // length,
        MODEL_WIDTH // width,
        length,
        width,
        causal,
        variant=variant,
    )


SUITE = [cell(d, n, causal) for d in (64, 128) for causal in (False, True) for n in (1024, 4096, 16384)]
MODELS = [
    Attention("ViT-B", 128, 12, 197, 64),
    Attention("ViT-H", 64, 16, 257, 80),
    Attention("SigLIP", 32, 16, 729, 72),
    Attention("DiT-XL", 32, 16, 256, 72),
    Attention("CLIP text", 256, 8, 77, 64, True),
    Attention("BERT padded", 32, 12, 512, 64, variant="padded"),
    Attention("BERT short padded", 128, 12, 128, 64, variant="padded"),
    Attention("GPT-2", 16, 12, 1024, 64, True),
    Attention("Phi-2", 8, 32, 2048, 80, True),
    Attention("Phi-3", 4, 32, 2048, 96, True),
    Attention("Llama 512", 32, 32, 512, 128, True, kv_heads=8),
    Attention("Qwen2 2048", 4, 28, 2048, 128, True, kv_heads=4),
    Attention("Gemma", 4, 8, 2048, 256, True, kv_heads=4),
    Attention("Whisper encoder", 16, 20, 1500, 64),
    Attention("Whisper cross", 16, 20, 64, 64, keys=1500),
    Attention("SD 1.5 self", 8, 8, 4096, 40),
    Attention("SDXL cross", 8, 10, 4096, 64, keys=77),
    Attention("Flux", 1, 24, 4608, 128),
    Attention("one query", 8, 32, 1, 128, keys=8192, kv_heads=8),
    Attention("one query, padded", 2, 32, 1, 64, keys=1024, kv_heads=8, variant="padded"),
]
VARIANTS = [cell(128, TOKENS if variant == "documents" else 4096, True, variant) for variant in FLEX]
RACES = [
    *(forward("suite", case) for case in SUITE),
    *(backward("backward", case) for case in SUITE),
    *(forward("models", case) for case in MODELS),
    *(forward("variants", case) for case in VARIANTS),
    *(backward("variants", case) for case in VARIANTS if case.variant in ("softcap", "documents")),
    *(forward("fp8", cell(128, n, causal, "fp8")) for causal in (False, True) for n in (8192, 16384)),
    *(forward("other", cell(d, 4096, causal)) for d in (96, 256) for causal in (False, True)),
    *(decoding(16), decoding(64), decoding(64, tokens=4), decoding(64, dtype="float8_e4m3fn")),
    *(latent(16, 1), latent(128, 2)),
]
QUICK = [
    *(f"{cell} 4096{kind}" for cell in ("d64 full", "d128 causal") for kind in ("", " backward")),
    *("ViT-B", "BERT padded", "Llama 512", "Whisper cross", "one query", "one query, padded"),
    *("d128 full fp8 8192", "decoding, pages of 64", "latent 1x16", "latent 2x128"),
]

if __name__ == "__main__":
    sys.exit(run(RACES, parser_for(__doc__), QUICK))
