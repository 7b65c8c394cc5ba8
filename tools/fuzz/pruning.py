"""Tidies a program after an edit, by deleting what no longer matters."""

import ast
from collections import Counter
from typing import Any

_WRITES = ("store", "scatter", "atomic")


def _names(node: ast.AST, context: type) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and type(part.ctx) is context}


def blocks(function: ast.AST) -> list[list[ast.stmt]]:
    """Every list of statements, the outer ones first."""
    statements = [node for node in ast.walk(function) if isinstance(node, ast.stmt)]
    return list(filter(None, (getattr(node, side, []) for node in statements for side in ("body", "orelse"))))


def writes(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr in _WRITES for node in ast.walk(statement))


def _reads(statement: Any) -> set[str]:
    """What a statement needs by itself, without those inside it."""
    if isinstance(statement, ast.For | ast.If | ast.While):
        return _names(statement.iter if isinstance(statement, ast.For) else statement.test, ast.Load)
    updated = _names(statement, ast.Store) if isinstance(statement, ast.AugAssign) else set()
    return _names(statement, ast.Load) | updated


def _delete_dead(function: Any) -> None:
    """Delete the statements, results and arguments that no write and no result depends on."""
    ending = function.body[-1]
    statements = [node for block in blocks(function) for node in block if node is not ending]
    simple = [node for node in statements if not hasattr(node, "body")]
    live = {node for node in simple if writes(node) or isinstance(node, ast.Break | ast.Continue)}
    arrays = [_names(node, ast.Store) for node in simple if "lang.empty" in ast.unparse(node)]
    needed = _reads(ending).difference(*arrays)  # An array counts only if something writes it.
    while True:
        before = len(live)
        live |= {node for node in statements if not live.isdisjoint(ast.walk(node))}
        needed = needed.union(*map(_reads, live))
        live |= {node for node in simple if _names(node, ast.Store) & needed}
        if len(live) == before:
            break
    for block in blocks(function):
        block[:] = [node for node in block if node in live or node is ending]
    for node in live:
        if isinstance(node, ast.If) and not node.body:
            node.body = [ast.Pass()]
    ending.value.elts = [result for result in ending.value.elts if _reads(result) <= needed]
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
