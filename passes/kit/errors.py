"""Errors that point at the user's source."""

from mlir import ir

from mlsysc.errors import CompileError


def place(location: ir.Location) -> str | None:
    """`file:line:col` of the first source position in a location."""
    if location.is_a_file():
        return f"{location.filename}:{location.start_line}:{location.start_col}"
    if location.is_a_name():
        return place(location.child_loc)
    if location.is_a_callsite():
        return place(location.callee)
    if location.is_a_fused():
        return next(filter(None, map(place, location.locations)), None)
    return None


def error(op: ir.OpView | ir.Operation, message: str, note: str | None = None) -> CompileError:
    """An error to raise about `op`. Give the numbers in `message` and a way out in `note`."""
    at: ir.Operation | None = op.operation
    while at is not None and place(at.location) is None:
        at = at.parent
    prefix = "" if at is None else f"{place(at.location)}: "
    return CompileError(f"{prefix}error: {message}" + (f"\nnote: {note}" if note else ""))
