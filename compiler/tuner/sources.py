"""Tunes a linalg or tile source, or a kernel of `mlsysc.lang` with its constants."""

import functools
import inspect
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlsysc.compiler import check, driver, kernels, plugins
from mlsysc.compiler.lowering import lowering
from mlsysc.compiler.messages import nearest, quoted, refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records, session
from mlsysc.compiler.tuner.estimated import EstimatedTrack
from mlsysc.compiler.tuner.search import Space, Tuning
from mlsysc.dialects import tile
from mlsysc.dialects.schedule import KEYS, Schedule, recorded_on
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.heuristic.gemm import ranked_schedules
from mlsysc.passes.heuristic.gemm_options import Contraction
from mlsysc.passes.kit import Op, element_bytes, producer, request_of, target_of, walk
from mlsysc.runtime import Program
from mlsysc.runtime.arguments import bind, example_shapes
from mlsysc.runtime.plan import Fact, Facts, Layout

Axes = dict[str, Sequence[str]]


def _contraction(grid: Op, sizes: Facts) -> Contraction | None:
    """The product that a grid computes, if its first dot multiplies what it loads."""
    dots, host, extents = walk(grid, tile.DotOp), Host(grid), []
    for operand in (dots[0].a, dots[0].b) if dots else ():
        value, transposed = origin(operand)
        if (load := producer(value, tile.LoadOp)) is not None:
            extents.append(host.view(load.source).shape[-2:][:: -1 if transposed else 1])
    if len(extents) != 2 or any(len(pair) != 2 for pair in extents):
        return None
    (m, k), (_, n) = map(sizes.each, extents)
    batch = math.prod(sizes.each([host.required(extent) for extent in list(grid.extents)[:-2]]))
    stored = [element_bytes(store.value.type) for store in walk(grid, tile.StoreOp)]
    k_major = not origin(dots[0].a)[1], origin(dots[0].b)[1]
    return Contraction(
        batch, m, n, k, dots[0].a.type.element_type, len(dots), max(stored, default=2), k_major
    )


def space_of(source: Source, options: Options, sizes: Facts) -> Space:
    """The heuristic's favourites are those for the source's largest product at these sizes.

    A tile program has chosen its tiles itself, so it has none.
    """
    with lowering(source, replace(options, tuned=False)) as work:
        if work.first_stage != "tile":
            note = "tune the linalg or tile source"
            raise refusal("this IR is already lowered, so its schedule is fixed", note, at=source.name)
        asked, written = request_of(work.module.operation), walk(work.module, tile.GridOp)
        fixed = {*asked, *(key for grid in written for key in recorded_on(grid))}
        work.run(work.calls_through("tile"))
        problems = {grid: _contraction(grid, sizes) for grid in walk(work.module, tile.GridOp)}
        favourites = []
        if found := [(grid, problem) for grid, problem in problems.items() if problem]:
            grid, problem = max(found, key=lambda pair: _work(pair[1]))
            favourites = [] if written else ranked_schedules(problem, target_of(grid), asked)
    fixed |= {"tile"} if written else set()
    return Space(functools.partial(_job, source, options), favourites, frozenset(fixed))


def _work(problem: Contraction) -> int:
    return math.prod(size or 0 for size in (problem.batch, problem.m, problem.n, problem.k))


def _job(source: Source, options: Options, schedule: Schedule) -> tuple[Source, Options]:
    # Hundreds of losers would push useful programs out of the cache.
    return source, replace(options, tuned=False, cache=False).with_schedule(str(schedule))


def _sizes(default: Program, arguments: Sequence[Any], size: check.Size, at: str) -> Facts:
    if arguments:
        if size is not None:
            raise refusal("give either arguments or a size, not both")
        return bind(default.spec, arguments, None).sizes
    is_static = all(isinstance(extent, int) for value in default.spec.arguments for extent in value.shape)
    if is_static and size is not None:
        raise refusal(f"there is no size to set: all the sizes of {default.name} are static", at=at)
    if not is_static and size is None:
        note = "give --size=MxNxK, or size= or the arguments in Python"
        raise refusal(f"{default.name} has dynamic sizes, and the best schedule depends on them", note, at=at)
    shapes = example_shapes(default.spec, 1 if size is None else size)
    known: list[Fact] = [1 if shape is None else Layout.dense(shape) for shape in shapes]
    return Facts(known)


def _axes(given: Any, options: Options, vary: Mapping[str, Sequence[str]]) -> tuple[Axes, Axes]:
    """Which of the names are constants of the kernel, and which schedule keys."""
    known = given.defaults if kernels.is_kernel(given) else {}
    constants = {name: values for name, values in vary.items() if name in known}
    keys = {name: values for name, values in vary.items() if name not in known}
    plugins.load(options.load)
    for name, values in vary.items():
        if name not in (*known, *KEYS):
            listed = f"the kernel's constants are {', '.join(known)}" if known else None
            raise refusal(
                f"{quoted(name)} is neither a constant nor a schedule key",
                nearest(name, [*known, *KEYS]),
                listed,
            )
        if name in (given.constants if name in known else Schedule.parse(options.schedule)):
            raise refusal(
                f"{name} is fixed already, so it cannot vary",
                "leave it out of --set, --schedule or specialize",
            )
        if not values:
            raise refusal(f"{name} has no values to try")
        for value in values:
            given.constant_from(name, value) if name in known else Schedule.parse(f"{name}={value}")
    return constants, keys


def tune_source(
    given: Any,
    options: Options,
    arguments: Sequence[Any] = (),
    *,
    vary: Mapping[str, Sequence[str]] | None = None,
    size: check.Size = None,
    seed: int = 0,
    seconds: float = session.DEFAULT_SECONDS,
    timeout: float = session.DEFAULT_TIMEOUT,
    jobs: int | None = None,
    save: bool = True,
    progress: bool | None = None,
    estimate: str | None = None,
) -> Tuning:
    """`given` is whatever `mlsysc.compile` takes, and `vary` has values as `--vary` spells them.

    `estimate` names a card to estimate the times for. Only measured times make a record.
    """
    started = time.monotonic()
    session.check_seconds(seconds=seconds, timeout=timeout)
    constants, keys = _axes(given, options, vary or {})
    if kernels.is_kernel(given):
        given = given.typed_like(arguments) if arguments else given
        arguments = (
            [x for x in given.calls.arrange(tuple(arguments), {})[0] if x is not None] if arguments else ()
        )
        undecided = (name for name in constants if given.defaults[name] is inspect.Parameter.empty)
        given = kernels.with_constants(given, {name: constants[name][0] for name in undecided})
    source = Source.of(given)
    # Other processes compile the candidates, and must load the ops too. That changes no record's name.
    options = replace(options, load=(*options.load, *plugins.files_with_ops(source)))

    @functools.cache
    def variant(**texts: str) -> Source:
        return Source.of(kernels.with_constants(given, texts)) if texts else source

    def job(schedule: Schedule, /, **texts: str) -> tuple[Source, Options]:
        return _job(variant(**texts), options, schedule)

    def record(tuning: Tuning, about: dict[str, Any]) -> Path:
        path = records.save(records.key_of(variant(**tuning.constants), options), tuning.schedule, about)
        name = records.constants_key(source, options)
        # A search without constants was made at their defaults, so earlier ones no longer go with it.
        if constants or records.path_of(name).exists():
            return records.save(name, tuning.schedule, about, tuning.constants)
        return path

    default = driver.build(source, replace(options, tuned=False))
    sizes = _sizes(default, arguments, size, source.name)
    shapes = ("x".join(map(str, each.shape)) for each in sizes.values if isinstance(each, Layout))
    return session.tune(
        replace(space_of(source, options, sizes), job=job, constants=constants, keys=keys),
        default,
        (functools.partial(EstimatedTrack, size=size, card=estimate), estimate)
        if estimate
        else session.on_gpu(default, arguments, size, seed, timeout),
        record if save and not estimate else None,
        seconds,
        started=started,
        jobs=jobs,
        progress=progress,
        about=", ".join(shapes),
    )
