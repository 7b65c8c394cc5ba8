"""`parse` and `launch`."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from . import parser
from .binding import Binding
from .config import MAX_BLOCK, MAX_GRID, Config, dims, integer, launch_error, records
from .counters import Counters
from .decode import decode
from .hazards import Violation
from .machine import Machine
from .progress import Progress
from .syntax import Kernel, Module

DEFAULT_SMS = 132  # An H100 SXM's.
DEFAULT_PATIENCE = 1_000_000


@contextmanager
def _without_collections() -> Iterator[None]:
    """Reading a kernel makes many objects and no garbage, which sets the collector off in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


_parse_text = lru_cache(maxsize=8)(_without_collections()(parser.parse))


def parse(ptx: str | bytes) -> Module:
    """Parse PTX text once, for any number of launches."""
    if isinstance(ptx, bytes):
        ptx = ptx.decode("utf-16" if ptx[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", errors="replace")
    if not isinstance(ptx, str):
        raise launch_error(f"ptx must be the text of a module, not {type(ptx).__name__}")
    return _parse_text(ptx)


def _kernel(module: Module, name: str | None) -> Kernel:
    if name is None and len(module.kernels) == 1:
        return next(iter(module.kernels.values()))
    if not isinstance(name, str) or name not in module.kernels:
        problem = "pick one with kernel=" if name is None else f"none is called {name!r}"
        raise launch_error(f"the PTX has the kernels [{', '.join(module.kernels)}]; {problem}")
    return module.kernels[name]


def launch(
    ptx: str | bytes | Module,
    kernel: str | None = None,
    grid: int | Sequence[int] = 1,
    block: int | Sequence[int] | None = None,
    shared_bytes: int = 0,
    args: Sequence[Any] = (),
    *,
    cluster: int | Sequence[int] | None = None,
    seed: int = 0,
    check: bool = True,
    strict: bool = False,
    progress: Callable[[float], None] | bool | None = None,
    roles: Sequence[Mapping[str, Any]] | None = None,
    shared: Sequence[Mapping[str, Any]] | None = None,
    names: Sequence[str] | None = None,
    sms: int = DEFAULT_SMS,
    patience: int = DEFAULT_PATIENCE,
) -> Counters:
    """Run one kernel to its end, updating the arrays among `args` in place.

    Raises `LaunchError` for bad PTX or arguments, and `Hazard` for a race, deadlock or fault.
    docs/simulator.md describes each parameter.
    """
    module = ptx if isinstance(ptx, Module) else parse(ptx)
    entry = _kernel(module, kernel)
    with _without_collections():
        program = decode(module, entry)
    block = entry.directives.get("reqntid") if block is None else block
    if block is None:
        raise launch_error(f"kernel {entry.name} does not fix its block size; pass block=")
    cluster = entry.directives.get("reqnctapercluster", 1) if cluster is None else cluster
    config = Config(
        grid=dims(grid, "grid", MAX_GRID),
        block=dims(block, "block", MAX_BLOCK),
        cluster=dims(cluster, "cluster", MAX_GRID),
        shared_bytes=integer(shared_bytes, "shared_bytes", 0),
        seed=integer(seed, "seed"),
        check=bool(check),
        strict=bool(strict),
        sms=integer(sms, "sms", 1),
        patience=integer(patience, "patience", 1),
        roles=records(roles, "roles", name=str, first_warp=int, warps=int),
        shared=records(shared, "shared", name=str, offset=int, bytes=int),
    )
    config.validate(program)
    if not isinstance(args, tuple | list):
        raise launch_error(f"args must be a list, not {type(args).__name__}")
    if names and (not isinstance(names, tuple | list) or len(names) != len(args)):
        raise launch_error(f"names must be a list with a name for each of the {len(args)} arguments")

    with np.errstate(all="ignore"):  # A GPU overflows and divides by zero in silence.
        binding = Binding(program, args, names or (), config.check)
        reporter = Progress(progress, entry.name, binding.unwritten_bytes)
        machine = Machine(program, config, binding.parameters, binding.regions)
        try:
            counters = machine.run(reporter.update)
            reporter.update(machine)
        except Violation as violation:
            raise violation.report(entry.name, config.seed) from None
        finally:
            reporter.close()
            binding.finish()
    return counters
