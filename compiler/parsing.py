"""From a source to a verified module whose every op has a place, and back to text."""

import re

from mlir import ir

from mlsysc.compiler import versions
from mlsysc.compiler.diagnostics import UNNAMED, MLIRError, as_error
from mlsysc.compiler.messages import refusal, summary
from mlsysc.compiler.rehearsal import rehearse
from mlsysc.compiler.source import Source
from mlsysc.compiler.text_limits import check_limits
from mlsysc.dialects.foreign import advice_for
from mlsysc.errors import CompileError
from mlsysc.passes.kit.errors import place

_PTX = re.compile(r"^\s*\.version\s+\d", re.MULTILINE)
_LOCATED_BARRIER = re.compile(r"^( *nvvm\.barrier\b.*?) loc\(.*", re.MULTILINE)
"""MLIR 22 reads this op's `loc` as its kind of reduction, so it is printed without one."""
_UNKNOWN_DIALECT = re.compile(
    r"(?P<at>.*:(?P<line>\d+):\d+): error: "
    r"(?:.* with (?:an )?unregistered dialect|Dialect `\w+' not found for custom op '(?P<op>[\w$.]+))"
)


def parse(source: Source) -> ir.Module:
    """Parse and verify a source in the current context."""
    if isinstance(source.content, str):
        check_limits(source.name, source.content)
        versions.check(source.name, source.content)
    if not source.is_printed:
        rehearse(lambda: to_text(_parse(source)), "reading this input", source.name)
    try:
        return _parse(source)
    except (RuntimeError, ValueError) as failure:  # The bindings take every name to be UTF-8.
        raise refusal(f"the input is damaged: {summary(failure)}", at=source.name) from None


def _parse(source: Source) -> ir.Module:
    text = source.content if isinstance(source.content, str) else None
    try:
        module = ir.Module.parse(source.content)
    except MLIRError as failure:
        if text is not None and _PTX.search(text):
            note = "`mlsysc.runtime.sim.launch` runs PTX; the stages up to nvvm compile further"
            raise refusal("this is PTX, not MLIR", note, at=source.name) from None
        if source.name.endswith(".py"):
            note = (
                "pass a kernel of mlsysc.lang to mlsysc.compile, or save its .mlir(); --load takes a plugin"
            )
            raise refusal("this is Python, not MLIR", note, at=source.name) from None
        raise _reworded(as_error(failure, source.name), text or "") from None
    if text is None:
        printed = to_text(module, locations=True)
        check_limits(source.name, printed)
        versions.check(source.name, printed)
    _flatten_locations(module, source.name)
    return module


def _reworded(error: CompileError, text: str) -> CompileError:
    """For an unknown dialect, MLIR neither names the op nor gives advice that helps here."""
    found = _UNKNOWN_DIALECT.match(str(error))
    if found is None or not text:
        return error
    line = "".join(text.split("\n")[int(found["line"]) - 1 :][:1])
    named = re.search(r'`[!#]"(\w+)"<"([\w.]*)', str(error))
    written = re.search(r'"([\w$.]+)"\s*\(', line)
    name = found["op"] or (".".join(named.groups()) if named else written[1] if written else "")
    return refusal(
        f"{name or 'this op'} is from a dialect that mlsysc does not know",
        advice_for(name.partition(".")[0]),
        at=found["at"],
    )


def _flatten_locations(module: ir.Module, name: str) -> None:
    """Give each op one file, line and column, so that the form of its `loc(...)` cannot change the PTX."""
    last = ir.Location.file(name, 1, 1)

    def flatten(op: ir.Operation) -> ir.WalkResult:
        nonlocal last
        if at := place(op.location):
            file, line, column = at.rsplit(":", 2)
            last = ir.Location.file(name if file == UNNAMED else file, max(int(line), 1), max(int(column), 1))
        op.location = last
        for region in op.regions:
            for block in region.blocks:
                for argument in block.arguments:
                    argument.set_location(last)
        return ir.WalkResult.ADVANCE

    module.operation.walk(flatten, ir.WalkOrder.PRE_ORDER)


def to_text(module: ir.Module | ir.Operation, locations: bool = False, generic: bool = False) -> str:
    """A module as text that parses again."""
    text = module.operation.get_asm(enable_debug_info=locations, print_generic_op_form=generic)
    return _LOCATED_BARRIER.sub(r"\1", str(text)).rstrip("\n") + "\n"
