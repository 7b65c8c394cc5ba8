"""Runs one pass, and turns its failure into an error with a file that reproduces it."""

import inspect
import re
import shlex
import tempfile
import time
from collections.abc import Sequence

from mlir import ir
from mlir.passmanager import PassManager

from mlsysc.compiler.activity import doing
from mlsysc.compiler.diagnostics import MLIRError, as_error
from mlsysc.compiler.messages import raised_at, refusal, summary
from mlsysc.compiler.parsing import to_text
from mlsysc.compiler.pipeline import Call
from mlsysc.compiler.plugins import is_builtin
from mlsysc.errors import CompileError, Error
from mlsysc.passes.registry import Pass


def run_pass(module: ir.Module, call: Call, load: Sequence[str] = ()) -> float:
    """Run a pass and verify its result. Gives the seconds that it took.

    `load` names the plugin files that a reproducer needs.
    """
    runnable = call.resolve()
    given = module.operation.clone(ip=False)
    start = time.perf_counter()
    try:
        with doing(f"running the pass {call.label or call.name}"):
            if isinstance(runnable, PassManager):
                _run_upstream(module, call, runnable)
            else:
                _run_python(module, call, runnable)
        return time.perf_counter() - start
    except _Fault as fault:
        raise CompileError(f"{fault}\nnote: {_reproducer(given, call, load)}") from fault.__cause__
    finally:
        given.erase()


class _Fault(Exception):
    """The pass went wrong, as opposed to refusing its input."""


def _run_upstream(module: ir.Module, call: Call, manager: PassManager, may_nest: bool = True) -> None:
    try:
        manager.run(module.operation)
    except MLIRError as failure:
        # mlir-opt nests a pass by itself. That one needs it, as a pass on all functions does, shows only now.
        if "unable to schedule pass" in str(failure) and may_nest:
            return _run_upstream(module, call, PassManager.parse(f"builtin.module(any({call.text}))"), False)
        raise _Fault(f"{as_error(failure)}\nnote: in the upstream pass {call.name}") from None


def _run_python(module: ir.Module, call: Call, instance: Pass) -> None:
    try:
        instance.run(module)
    except Error as refused:
        if is_builtin(type(instance)):
            raise
        raise CompileError(f"{refused}\nnote: reported by the pass {call.name}") from refused
    except MLIRError as failure:
        raise _Fault(f"{as_error(failure)}\nnote: in the pass {call.name}") from failure
    except (Exception, SystemExit) as failure:
        places = raised_at(failure, inspect.unwrap(instance.run).__code__.co_filename)
        raise _Fault(refusal(f"the pass {call.name} raised {summary(failure)}", *places)) from failure
    try:
        module.operation.verify()
    except MLIRError as failure:
        first, _, rest = str(as_error(failure)).partition("\n")
        lines = [first.replace("error: ", f"error: the pass {call.name} left invalid IR: ", 1), rest]
        if path := _keep(f"after-{call.name}", to_text(module, generic=True)):
            lines.append(f"note: the invalid IR is in {path}")
        raise _Fault("\n".join(filter(None, lines))) from None


def _keep(name: str, text: str) -> str | None:
    prefix = f"mlsysc-{re.sub(r'[^A-Za-z0-9-]', '_', name)[:60]}-"
    try:
        with tempfile.NamedTemporaryFile(
            "w", -1, "utf-8", prefix=prefix, suffix=".mlir", delete=False
        ) as file:
            file.write(text)
    except OSError:
        return None
    return file.name


def _reproducer(given: ir.Operation, call: Call, load: Sequence[str]) -> str:
    flags = shlex.join([*(f"--load={path}" for path in load), f"--pass-pipeline={call.text}"])
    run_line = " ".join(f"// RUN: mlsysc-opt %s {flags}".splitlines())
    path = _keep(f"before-{call.name}", f"{run_line}\n{to_text(given, locations=True)}")
    if path is None:
        return f"`--stop-before={call.label or call.name}` prints the IR that it was given"
    return f"to reproduce: mlsysc-opt {shlex.quote(path)} {flags}"
