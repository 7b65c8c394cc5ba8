"""Tidies a program after an edit, by deleting what no longer matters."""

import ast
from collections import Counter
from typing import Any

_WRITES = ("store", "scatter", "atomic")


def _names(node: ast.AST, context: type) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and type(part.ctx) is context}


def blocks(function: ast.AST) -> list[list[ast.stmt]]:
    holders = [node for node in ast.walk(function) if isinstance(node, ast.stmt)]
    return [
        block for node in holders for field in ("body", "orelse") if (block := getattr(node, field, None))
    ]


def written(statement: ast.stmt) -> set[str]:
    """The arrays that a simple statement writes."""
    calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    arrays = [call.value for call in calls if isinstance(call, ast.Attribute) and call.attr in _WRITES]
    return {ast.unparse(array) for array in arrays}


def _delete_dead(function: ast.FunctionDef) -> None:
    """Delete the statements, results and arguments that no write depends on."""
    statements = [statement for block in blocks(function) for statement in block]
    simple = [node for node in statements if not hasattr(node, "body") and node is not function.body[-1]]
    live: set[ast.AST] = {
        node for node in simple if written(node) or isinstance(node, ast.Break | ast.Continue)
    }
    results: Any = function.body[-1]
    arrays = {
        name for node in simple if "lang.empty" in ast.unparse(node) for name in _names(node, ast.Store)
    }
    returned = _names(results, ast.Load) - arrays  # An array counts only if something writes it.
    needed: set[str] | None = None
    while True:
        holders = [node for node in statements if hasattr(node, "body") and live & set(ast.walk(node))]
        heads = [getattr(node, "iter", None) or node.test for node in holders]  # type: ignore[attr-defined]
        found = returned | {name for node in [*live, *heads] for name in _names(node, ast.Load)}
        found |= {
            name for node in live if isinstance(node, ast.AugAssign) for name in _names(node, ast.Store)
        }
        if found == needed:
            break
        needed = found
        live |= {node for node in simple if _names(node, ast.Store) & needed}
    for block in blocks(function):
        block[:] = [node for node in block if node in live or node in holders or isinstance(node, ast.Return)]
    for holder in holders:
        holder.body = holder.body or [ast.Pass()]  # type: ignore[attr-defined]
    results.value.elts = [result for result in results.value.elts if _names(result, ast.Load) <= needed]
    function.args.args = [argument for argument in function.args.args if argument.arg in needed]


def _inline_copies(function: ast.FunctionDef) -> None:
    """Replace each variable that is only another name for one."""
    uses = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    stores = Counter(node.id for node in uses if isinstance(node.ctx, ast.Store))
    for statement in (statement for block in blocks(function) for statement in block):
        match statement:
            case ast.Assign([ast.Name(copy)], ast.Name(original)) if stores[copy] == 1:
                for use in uses:
                    if use.id == copy and isinstance(use.ctx, ast.Load):
                        use.id = original


def prune(function: ast.FunctionDef) -> None:
    _inline_copies(function)
    _delete_dead(function)
