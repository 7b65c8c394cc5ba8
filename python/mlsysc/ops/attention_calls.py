"""From a checked description of an attention to its program. Internal."""

import functools
from dataclasses import dataclass

from mlsysc import lang
from mlsysc.compiler.driver import build
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import KIB, find_target
from mlsysc.ops import attention_kernel, paged_kernel
from mlsysc.ops.attention_kernel import Form
from mlsysc.runtime import Program

Job = tuple[Source, Options]
MOST_PROGRAMS = 256
_DECODING_CTAS_PER_SM = 4
_DECODING_BYTES = 48 * KIB
"""The shared memory of one decoding CTA, so that four fit on an SM of a data-centre card."""
_SMALL_CARD_BYTES = 128 * KIB


def tiles_for(form: Form, target: str) -> dict[int, tuple[int, int]]:
    """Queries and keys in a tile, by the least number of queries that it is for.

    The scores, their weights and the results must fit in the registers together.
    """
    found = find_target(target)
    if found.tensor_columns:
        return {0: (128, 128 if form.width <= 128 else 64)}
    if not found.wgmma:
        is_busy = form.width > 64 and (form.score or form.mask)
        return {0: (128, 32 if is_busy else 64) if form.width <= 128 else (64, 32)}
    if form.width > 128:
        return {0: (128, 64)}
    if form.width > 96 or form.score or form.mask:
        return {0: (128, 128)}
    # Narrow heads are bound by the exponentials, which a third warpgroup keeps busy. Its edges waste more.
    return {
        0: (128, 128),
        (3072 if form.causal else 1536) // form.group: (192, 128 if form.width == 64 else 96),
    }


def attention_job(form: Form, target: str, request: str, queries: int = 0) -> Job:
    """The key `tile` is queries x keys x head dimension."""
    asked, tiles = Schedule.parse(request), tiles_for(form, target)
    rows, step, width = asked.tile or (*tiles[max(least for least in tiles if least <= queries)], form.width)
    if width != form.width or rows % 16 or step % 16:
        raise refusal(
            f"attention cannot use tile={rows}x{step}x{width}",
            f"a tile is queries x keys x {form.width}, with the first two multiples of 16",
        )
    # Taking turns pays where the vector work is long: with a score function, or on a wide result.
    is_busy = (form.score is not None or width > 128) and find_target(target).wgmma and rows == 128
    turns = True if is_busy and "ping_pong" not in asked else None
    array = lang.array(form.dtype, *[None] * (2 if form.ragged else 3), form.width)
    types: list[lang.ArrayType | lang.DType] = [array, array, array, lang.f32, lang.index]
    stages = asked.get("stages", 2 if width > 96 else 3)
    # One warpgroup spills on wide heads. With little shared memory, it would also be alone on its SM.
    is_alone = find_target(target).shared_bytes < _SMALL_CARD_BYTES and rows == 128 and width >= 64
    consumers = 2 if is_alone and "consumers" not in asked else None
    kernel = attention_kernel.attention.specialize(
        *types,
        *[lang.array(lang.i32, None)] * 2 * form.ragged,
        form=form,
        rows=rows,
        step=step,
        lazy=asked.lazy_rescale,
        schedule=str(Schedule(tile=(rows, step, width), stages=stages, ping_pong=turns, consumers=consumers)),
    )
    return Source.of(kernel), Options(target, request)


@dataclass(frozen=True)
class PagedForm:
    """All that a decoding kernel is specialised on."""

    dtype: str
    width: int
    group: int
    page_size: int
    index_dtypes: tuple[str, str] = ("i32", "i32")
    """Of the block table and of the lengths."""


def paged_job(form: PagedForm, target: str, request: str) -> Job:
    """Decoding is bound by memory, so several small CTAs share an SM, each with its own copies in flight."""
    step = 32 if form.page_size % 32 == 0 and form.width <= 128 else 16
    stages = max(_DECODING_BYTES // (2 * step * form.width * 2), 2)
    schedule = Schedule(
        stages=stages, warp_specialize=False, consumers=1, epilogue="direct"
    ) | Schedule.parse(request)
    cache = lang.array(form.dtype, None, form.page_size, None, form.width)
    table, lengths = form.index_dtypes
    kernel = paged_kernel.paged_attention.specialize(
        *(lang.array(form.dtype, None, None, form.width), cache, cache),
        *(lang.array(table, None, None), lang.array(lengths, None), lang.f32),
        group=form.group,
        step=step,
        items=2 * _DECODING_CTAS_PER_SM * find_target(target).sms,
        schedule=str(schedule),
    )
    return Source.of(kernel), Options(target, request)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _program(form: Form | PagedForm, target: str, request: str, queries: int) -> Program:
    job = (
        paged_job(form, target, request)
        if isinstance(form, PagedForm)
        else attention_job(form, target, request, queries)
    )
    return build(*job)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _on_gpu(form: Form | PagedForm, target: str, request: str, gpu: int) -> dict[int, Program]:
    programs = {least: _program(form, target, request, least) for least in _thresholds(form, target, request)}
    for program in programs.values():
        program.preload(gpu)
    return programs


def _thresholds(form: Form | PagedForm, target: str, request: str) -> list[int]:
    return (
        [0]
        if isinstance(form, PagedForm) or "tile" in Schedule.parse(request)
        else list(tiles_for(form, target))
    )


def program_for(
    form: Form | PagedForm, target: str, request: str, queries: int = 0, gpu: int | None = None
) -> Program:
    """Only the head dimension is static. On a GPU, the first call readies the tiles for all lengths."""
    if gpu is None:
        return _program(
            form, target, request, max(n for n in _thresholds(form, target, request) if n <= queries)
        )
    programs = _on_gpu(form, target, request, gpu)
    return programs[max(least for least in programs if least <= queries)]
