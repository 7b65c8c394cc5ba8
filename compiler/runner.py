"""Runs one pass, and turns its failure into an error with a file that reproduces it."""

import contextlib
import inspect
import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.passmanager import PassManager

from mlsysc.compiler.activity import doing
from mlsysc.compiler.diagnostics import MLIRError, as_error
from mlsysc.compiler.messages import raised_at, refusal, summary
from mlsysc.compiler.parsing import to_text
from mlsysc.compiler.pipeline import MODULE, Call
from mlsysc.compiler.plugins import is_builtin
from mlsysc.dialects import tile
from mlsysc.errors import CompileError, Error
from mlsysc.passes.kit import closure, walk
from mlsysc.passes.registry import NEEDS, Needs, Pass
from mlsysc.passes.remarks import remark


class _Fault(Exception):
    """The pass went wrong, as opposed to refusing its input."""


def run_pass(module: ir.Module, call: Call, load: Sequence[str] = ()) -> float:
    """Run a pass and verify its result. Gives the seconds that it took.

    `load` names the plugin files that a reproducer needs.
    """
    runnable = call.resolve()
    for grid in walk(module, tile.GridOp) if _needs_kernels(call.name) else []:
        remark(grid, f"the pass {call.name} left this grid alone: it must run after map-work")
    is_users = not isinstance(runnable, PassManager) and not is_builtin(type(runnable))
    with _reproducible(module, call, load, may_abort=is_users):
        start = time.perf_counter()
        if isinstance(runnable, PassManager):
            _run_upstream(module, call, runnable)
        else:
            _run_python(module, call, runnable)
        return time.perf_counter() - start


def _needs_kernels(name: str) -> bool:
    """Whether a pass comes, by what it declares, after the one that turns grids into kernels."""
    return "map-work" in closure([name], lambda name: [NEEDS.get(name, Needs()).after])[1:]


@contextlib.contextmanager
def _reproducible(module: ir.Module, call: Call, load: Sequence[str], may_abort: bool) -> Iterator[None]:
    """Keep the IR that a pass is given: as a copy, or on disk if the pass might take the process down.

    The standard conversions at the end get no copy: they are upstream's, and the IR is at its largest there.
    """
    label = call.label or call.name
    flags = shlex.join([*(f"--load={path}" for path in load), f"--pass-pipeline={call.text}"])
    given = None if call.stage == "nvvm" and call.edit is None else module.operation.clone(ip=False)

    def write() -> str | None:
        if given is None:
            return None
        run_line = " ".join(f"// RUN: mlsysc-opt %s {flags}".splitlines())
        return _keep(f"before-{call.name}", f"{run_line}\n{to_text(given, locations=True)}")

    def advice(path: str | None) -> str:
        if path is None:
            return f"note: `mlsysc --stop-before={label}` prints the IR that it was given"
        return f"note: to reproduce: mlsysc-opt {shlex.quote(path)} {flags}"

    spare = write() if may_abort else None
    try:
        with doing(f"running the pass {label}\n{advice(spare)}"):
            yield
    except _Fault as fault:
        raise CompileError(f"{fault}\n{advice(write())}") from fault.__cause__
    finally:
        if given is not None:
            given.erase()
        if spare:
            with contextlib.suppress(OSError):
                os.unlink(spare)


def _run_upstream(module: ir.Module, call: Call, manager: PassManager, may_nest: bool = True) -> None:
    try:
        manager.run(module.operation)
    except MLIRError as failure:
        # mlir-opt nests a pass by itself. That a pass on any kind of function needs it shows only now.
        if may_nest and "unable to schedule pass" in str(failure):
            return _run_upstream(module, call, PassManager.parse(f"{MODULE}(any({call.text}))"), False)
        raise _Fault(f"{as_error(failure)}\nnote: in the upstream pass {call.name}") from None


def _run_python(module: ir.Module, call: Call, instance: Pass) -> None:
    try:
        instance.run(module)
    except Error as refused:
        if is_builtin(type(instance)):
            raise
        raise CompileError(
            f"{refused}\nnote: reported by the pass {call.name} of {_file_of(instance)}"
        ) from refused
    except MLIRError as failure:
        raise _Fault(f"{as_error(failure)}\nnote: in the pass {call.name}") from failure
    except BrokenPipeError:
        raise
    except (Exception, SystemExit) as failure:
        places = raised_at(failure, _file_of(instance))
        raise _Fault(refusal(f"the pass {call.name} raised {summary(failure)}", *places)) from failure
    try:
        module.operation.verify()
    except MLIRError as failure:
        text = str(as_error(failure)).replace("error: ", f"error: the pass {call.name} left invalid IR: ", 1)
        path = _keep(f"after-{call.name}", to_text(module, generic=True))
        raise _Fault(f"{text}\nnote: the invalid IR is in {path}" if path else text) from None


def _file_of(instance: Pass) -> str:
    """That of the first method in the pass's own class, which may have inherited `run`."""
    methods = (inspect.unwrap(x) for x in vars(type(instance)).values() if inspect.isfunction(x))
    files = (method.__code__.co_filename for method in methods if not method.__name__.startswith("__"))
    return next(files, inspect.unwrap(instance.run).__code__.co_filename)


def _keep(name: str, text: str) -> str | None:
    prefix = f"mlsysc-{re.sub(r'[^A-Za-z0-9-]', '_', name)[:60]}-"
    try:
        with tempfile.NamedTemporaryFile(prefix=prefix, suffix=".mlir", delete=False) as file:
            file.write(text.encode())
    except OSError:
        return None
    return file.name
