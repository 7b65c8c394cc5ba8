"""Where ops go while a kernel's Python runs, and which line of it they come from."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from mlir import ir

from mlsysc.errors import CompileError

_INTERNAL = ("mlsysc.lang", "mlsysc.passes", "mlsysc.dialects", "mlsysc._generated", "mlir", "numpy")


class Mistake(CompileError):
    """A misuse of the language. Tracing adds the Python line to it."""

    def __init__(self, message: str, note: str | None = None) -> None:
        self.text = message + (f"\nnote: {note}" if note else "")
        super().__init__(f"error: {self.text}")


class Trace:
    """`blocks` are open, from the function's body inwards."""

    def __init__(self, body: ir.Block) -> None:
        self.blocks = [body]
        self.item: tuple[Any, ...] = ()
        """The coordinates of the work item, while a grid is open."""

    @property
    def in_grid(self) -> bool:
        return bool(self.item)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(body: ir.Block) -> Iterator[None]:
    """Let the language's functions add ops to `body`."""
    token = _current.set(Trace(body))
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Trace:
    """The kernel that is being traced."""
    trace = _current.get()
    if trace is None:
        raise Mistake("this works only inside a kernel", "decorate the function with @lang.kernel")
    return trace


def is_internal(module: str) -> bool:
    """Whether a module is Python's own, or one that the language is built on."""
    ours = f"{module}.".startswith(tuple(f"{name}." for name in _INTERNAL))
    return ours or module.partition(".")[0] in sys.stdlib_module_names


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs a kernel or one of its helpers, rather than a library."""
    return not is_internal(str(frame.f_globals.get("__name__")))


@lru_cache(maxsize=64)
def _positions(code: CodeType, filename: str) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())


def position(code: CodeType, instruction: int) -> tuple[str, int, int]:
    """The file, line and column of a bytecode instruction."""
    line, _, column, _ = _positions(code, code.co_filename)[instruction // 2]
    return code.co_filename, line or code.co_firstlineno, (column or 0) + 1


def _location() -> ir.Location:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_users(frame):
        if frame.f_globals.get("__name__") == "mlsysc.lang.kernels":
            break  # What lies beyond called the kernel, and is no part of it.
        frame = frame.f_back
    if frame is None or not is_users(frame):
        return ir.Location.current or ir.Location.unknown()
    return ir.Location.file(*position(frame.f_code, frame.f_lasti))


@contextmanager
def here(block: ir.Block | None = None) -> Iterator[None]:
    """Build ops at the end of `block` or of the innermost open one, located at the user's line."""
    with ir.InsertionPoint(current().blocks[-1] if block is None else block), _location():
        yield


def emit(
    name: str,
    operands: Sequence[ir.Value],
    results: Sequence[ir.Type] = (),
    attributes: Mapping[str, ir.Attribute] | None = None,
) -> Any:
    """Build and verify an op."""
    with here():
        return verified(ir.Operation.create(name, list(results), list(operands), dict(attributes or {})))


def emit_with_regions(
    name: str,
    operands: Sequence[ir.Value],
    results: Sequence[ir.Type] = (),
    regions: int = 1,
    **attributes: ir.Attribute,
) -> Any:
    """Build an op whose regions are still to be filled, by way of `open_block`."""
    with here():
        return ir.Operation.create(name, list(results), list(operands), attributes, regions=regions)


def open_block(op: Any, region: int = 0, types: Sequence[ir.Type] = ()) -> list[ir.Value]:
    """Send later ops into a new block of `op`. Gives its arguments."""
    with op.location:
        block = op.regions[region].blocks.append(*types)
    current().blocks.append(block)
    return list(block.arguments)


def close_block(terminator: str, operands: Sequence[ir.Value]) -> None:
    """End the innermost open block."""
    emit_with_regions(terminator, operands, regions=0)
    current().blocks.pop()


def verified(op: ir.Operation) -> Any:
    """`op`. What its verifier finds is the user's mistake."""
    try:
        op.verify()
    except ir.MLIRError as error:  # type: ignore[attr-defined]
        raise Mistake(error.error_diagnostics[0].message) from None
    return op


def inside_grid(what: str) -> None:
    """Refuse `what` on the host."""
    if not current().in_grid:
        raise Mistake(f"{what} works only inside a grid", "put it under `for ... in lang.grid(...):`")


def outside_grid(what: str) -> None:
    """Refuse `what` on the GPU."""
    if current().in_grid:
        raise Mistake(f"{what} works only outside a grid", "move it above `for ... in lang.grid(...):`")


def segments(*groups: Sequence[Any]) -> dict[str, ir.Attribute]:
    """The attribute that tells an op's groups of operands apart."""
    return {"operandSegmentSizes": ir.DenseI32ArrayAttr.get(list(map(len, groups)))}


def integer_attribute(value: int, bits: int = 64) -> ir.Attribute:
    """An attribute such as an axis or a predicate."""
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(bits), value)
