"""Compiles one ATen graph: who runs each node, the regions, their programs, and their caller."""

import hashlib
import operator
import shlex
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import fx

from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import Job, build_all
from mlsysc.compiler.source import Source
from mlsysc.errors import CompileError
from mlsysc.runtime import Program
from mlsysc.torch.assembly import assembled
from mlsysc.torch.aten import Kind
from mlsysc.torch.aten.products import allows_tf32
from mlsysc.torch.nodes import WRITE, device_of, kind_of
from mlsysc.torch.regions import Region, steps_of
from mlsysc.torch.report import Report, leftovers, lines
from mlsysc.torch.rewrites import prepare, simplify
from mlsysc.torch.roles import Role, Roles
from mlsysc.torch.settings import Settings
from mlsysc.torch.whole_ops import KERNELS, jobs_ahead
from mlsysc.torch.writer import FUNCTION, Linalg, linalg_of


def compile_graph(module: fx.GraphModule, settings: Settings, name: str) -> Callable[[list[Any]], Any]:
    """A region that does not compile is left to PyTorch, and the graph is cut again without it."""
    if name == "inference":
        simplify(module.graph)
    prepare(module.graph)
    failed: dict[fx.Node, str] = {}
    while True:
        with session():
            roles = Roles(module.graph, settings, failed)
        _refuse_leftovers(roles)
        steps = steps_of(roles)
        kernels = [node for node, role in roles.items() if role is Role.KERNEL and node.target in KERNELS]
        written, programs, failures = _built([x for x in steps if isinstance(x, Region)], kernels, roles)
        if not failures:
            break
        failed |= {
            node: reason
            for region, reason in failures.items()
            for node in region.nodes
            if node.target is not operator.getitem
        }
    if settings.report:
        launches = len(kernels) + sum(len(each.spec.variants[0].launches) for each in programs.values())
        settings.report(Report(name, launches, len(set(programs.values())), leftovers(roles.reasons)))
    return assembled(
        module, roles, steps, {region: (written[region], programs.get(region)) for region in written}
    )


def _refuse_leftovers(roles: Roles) -> None:
    if roles.settings.insists and (left := leftovers(roles.reasons)):
        raise refusal(
            "\n  ".join(["these ops would be left to PyTorch:", *lines(left)]),
            'without the option rest="error", PyTorch runs them',
        )


def _written(region: Region, roles: Roles) -> Linalg:
    own = set(region.nodes)

    def source_of(node: fx.Node) -> fx.Node | None:
        base = roles.base_of(node)
        return None if base in own or roles[base] is Role.FREE else base

    return linalg_of(region.nodes, region.results, source_of, roles.settings.insists)


def options_for(settings: Settings, device: torch.device) -> Options:
    """Products of float32 follow PyTorch's switch for tf32."""
    tf32 = "tf32=1" if device.type == "cuda" and allows_tf32() else ""
    options = replace(settings.compiler, target=settings.target(device), schedule=tf32)
    return options.with_schedule(settings.compiler.schedule)


def _built(
    regions: list[Region], kernels: list[fx.Node], roles: Roles
) -> tuple[dict[Region, Linalg], dict[Region, Program], dict[Region, str]]:
    """The linalg of each region, their programs, and for each that did not compile, the reason."""
    settings = roles.settings
    written: dict[Region, Linalg] = {}
    jobs: dict[Region, Job] = {}

    def all_jobs() -> Iterator[Job]:
        """Whole kernels take longest, so they compile while the regions are written."""
        yield from jobs_ahead(kernels, settings)
        with session():
            for region in regions:
                linalg = written[region] = _written(region, roles)
                if linalg.results or any(node.target is WRITE for node in region.nodes):
                    source = _source(region, linalg.text)
                    if settings.dump:
                        _save(source, settings.dump)
                    jobs[region] = source, options_for(settings, device_of(region.nodes[0]))
                    yield jobs[region]

    finished = build_all(all_jobs(), progress="mlsysc: compiling")
    built = dict(zip(jobs.values(), finished[len(finished) - len(jobs) :], strict=True))
    reasons = {
        job: _failure(job, error, settings) for job, error in built.items() if isinstance(error, CompileError)
    }
    programs = {
        region: program for region, job in jobs.items() if not isinstance(program := built[job], CompileError)
    }
    return written, programs, {region: reasons[job] for region, job in jobs.items() if job in reasons}


def _source(region: Region, text: str) -> Source:
    """The function, and so each of its kernels in a profile, is named after its main ops."""
    main = [node for node in region.nodes if kind_of(node) in (Kind.PRODUCT, Kind.REDUCTION)] or region.nodes
    ops = dict.fromkeys(node.target.__name__.partition(".")[0].strip("_") for node in main)
    name = "_".join([*list(ops)[:3], hashlib.sha256(text.encode()).hexdigest()[:8]])
    return Source(f"{name}.mlir", text.replace(f"@{FUNCTION}", f"@{name}", 1))


def _save(source: Source, folder: Path) -> Path:
    assert isinstance(source.content, str)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / source.name).write_text(source.content)
    except OSError as error:
        raise refusal(f"cannot write {folder / source.name}: {error.strerror}") from None
    return folder / source.name


def _failure(job: Job, error: CompileError, settings: Settings) -> str:
    """What the user's own schedule or passes cause is an error. Otherwise the model must still run."""
    source, options = job
    path = _save(source, settings.dump or Path(tempfile.mkdtemp(prefix="mlsysc-")))
    flags = [f"--target={options.target}", *([f"--schedule={options.schedule}"] if options.schedule else [])]
    flags += [f"--load={each}" for each in options.load]
    flags += [f"--{edit.kind}={edit.text}" for edit in options.edits]
    advice = f"to reproduce: {shlex.join(['mlsysc', str(path), *flags])}"
    if settings.insists or settings.compiler.schedule or options.edits or options.load:
        raise CompileError(f"{error}\nnote: {advice}")
    warnings.warn(
        f"part of the graph did not compile, and runs in PyTorch:\n{error}\nnote: {advice}",
        RuntimeWarning,
        stacklevel=1,
    )
    return f"its program did not compile; {advice}"
