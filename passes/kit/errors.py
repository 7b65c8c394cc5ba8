"""Errors that point at the user's source."""

from mlir import ir

from mlsysc.errors import CompileError


def place(location: ir.Location) -> str | None:
    """`file:line:col` of the first source position in a location."""
    pending, seen = [location], set()
    while pending:
        if (location := pending.pop()) in seen:
            continue
        seen.add(location)
        if location.is_a_file():
            return f"{location.filename}:{location.start_line}:{location.start_col}"
        if location.is_a_name():
            pending.append(location.child_loc)
        elif location.is_a_callsite():
            pending.append(location.callee)
        elif location.is_a_fused():
            pending += reversed(location.locations)
    return None


def error(op: ir.OpView | ir.Operation, message: str, note: str | None = None) -> CompileError:
    """An error to raise about `op`. Give the numbers in `message` and a way out in `note`."""
    at: ir.Operation | None = op.operation
    while at is not None and place(at.location) is None:
        at = at.parent
    prefix = "" if at is None else f"{place(at.location)}: "
    return CompileError(f"{prefix}error: {message}" + (f"\nnote: {note}" if note else ""))
