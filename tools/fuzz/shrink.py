"""Makes a failing case smaller, one edit at a time, for as long as it fails in the same way.

The edits know nothing of types or races. The reference throws out those that leave no valid program, which
costs far less than a compilation.
"""

import ast
import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.reference import evaluate

_WRITES = ("store", "scatter", "atomic")


def _names(node: ast.AST, context: type) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and type(part.ctx) is context}


def _blocks(function: ast.AST) -> list[list[ast.stmt]]:
    holders = [node for node in ast.walk(function) if isinstance(node, ast.stmt)]
    return [
        block for node in holders for field in ("body", "orelse") if (block := getattr(node, field, None))
    ]


def _written(statement: ast.stmt) -> set[str]:
    """The arrays that a simple statement writes."""
    calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    arrays = [call.value for call in calls if isinstance(call, ast.Attribute) and call.attr in _WRITES]
    return {ast.unparse(array) for array in arrays}


def _prune(function: ast.FunctionDef) -> None:
    """Delete the statements, results and arguments that no write depends on."""
    statements = [statement for block in _blocks(function) for statement in block]
    simple = [node for node in statements if not hasattr(node, "body") and node is not function.body[-1]]
    live: set[ast.AST] = {node for node in simple if _written(node)}
    needed: set[str] = set()
    while True:
        holders = [node for node in statements if hasattr(node, "body") and live & set(ast.walk(node))]
        heads = [getattr(node, "iter", None) or node.test for node in holders]  # type: ignore[attr-defined]
        found = {name for node in [*live, *heads] for name in _names(node, ast.Load)}
        found |= {
            name for node in live if isinstance(node, ast.AugAssign) for name in _names(node, ast.Store)
        }
        if found == needed:
            break
        needed = found
        live |= {node for node in simple if _names(node, ast.Store) & needed}
    for block in _blocks(function):
        block[:] = [node for node in block if node in live or node in holders or isinstance(node, ast.Return)]
    for holder in holders:
        holder.body = holder.body or [ast.Pass()]  # type: ignore[attr-defined]
    results: Any = function.body[-1]
    results.value.elts = [result for result in results.value.elts if _names(result, ast.Load) <= needed]
    function.args.args = [argument for argument in function.args.args if argument.arg in needed]


def _simpler_statements(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """What may stand in place of a statement."""
    if isinstance(statement, ast.Return | ast.Pass):
        return
    yield []
    if isinstance(statement, ast.If):
        yield from (statement.body, statement.orelse)
    elif isinstance(statement, ast.For) and "grid" not in ast.unparse(statement.iter):
        yield [*ast.parse(f"{ast.unparse(statement.target)} = 0").body, *statement.body]
    elif isinstance(statement, ast.Assign | ast.AugAssign):
        for value in _parts(statement.value):
            simpler = copy.copy(statement)
            simpler.value = value
            yield [simpler]


def _parts(value: ast.expr) -> Iterator[ast.expr]:
    """An expression's operands, smallest first, and the expression without a keyword."""
    operands = [node for node in ast.walk(value) if isinstance(node, ast.Name | ast.Call | ast.BinOp)]
    yield from sorted((node for node in operands if node is not value), key=lambda node: len(ast.dump(node)))
    if isinstance(value, ast.Call) and value.keywords:
        yield ast.Call(value.func, value.args, [])


def _with_function(case: Case, function: ast.FunctionDef) -> Case:
    _prune(function)
    source = ast.unparse(ast.fix_missing_locations(function))
    words = {*(node.arg for node in function.args.args), *source.split("'")}
    calls = [{name: value for name, value in call.items() if name in words} for call in case.calls]
    ranges = {name: bounds for name, bounds in case.ranges.items() if name in words}
    return replace(case, source=source, calls=calls, ranges=ranges)


def _simpler_sources(case: Case) -> Iterator[Case]:
    function: Any = ast.parse(case.source).body[0]
    for block in _blocks(function):
        for at in reversed(range(len(block))):
            before = list(block)
            for statements in _simpler_statements(block[at]):
                block[at : at + 1] = statements
                edited = copy.deepcopy(function)
                block[:] = before
                yield _with_function(case, edited)


def _simpler_settings(case: Case) -> Iterator[Case]:
    if len(case.calls) > 1:
        yield from (replace(case, calls=[call]) for call in case.calls)
    for name in ("schedule", "skip"):
        items = case.options.get(name, [])
        others = {key: value for key, value in case.options.items() if key != name}
        for kept in [[], *([item for item in items if item != left] for left in items)] if items else []:
            yield replace(case, options=others | ({name: kept} if kept else {}))


def _is_valid(case: Case) -> bool:
    try:
        evaluate(case)
    except Exception:  # An edit may leave any mistake that Python or NumPy can raise.
        return False
    return True


def shrunk(case: Case, still_fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Ever smaller cases that fail. The caller may stop at any of them."""
    tried = {case.text()}
    skipped, progressed = 0, False
    while True:
        # After a success, go on from the same place: the edits before it have just been tried.
        for at, smaller in enumerate([*_simpler_settings(case), *_simpler_sources(case)][skipped:], skipped):
            if smaller.text() not in tried and len(smaller.text()) < len(case.text()):
                tried.add(smaller.text())
                if _is_valid(smaller) and still_fails(smaller):
                    case, skipped, progressed = smaller, at, True
                    yield case
                    break
        else:
            if not progressed:
                return
            skipped, progressed = 0, False
