"""Small tools for reading and writing Python's syntax trees."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def nodes(roots: Iterable[ast.AST], skip: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """The nodes of some trees, without the subtrees of the skipped kinds."""
    for node in roots:
        if not isinstance(node, skip):
            yield node
            yield from nodes(ast.iter_child_nodes(node), skip)


def contains(roots: Iterable[ast.AST], *kinds: type) -> bool:
    """Whether some trees have such a node, outside the functions that they define."""
    return any(isinstance(node, kinds) for node in nodes(roots))


def stored(roots: Iterable[ast.AST], kind: type = ast.Name) -> list[str]:
    """The names that some statements assign. With `ast.Subscript`, those whose items they assign."""
    names: dict[str, None] = {}
    for node in nodes(roots, SCOPES + COMPREHENSIONS):
        if isinstance(node, kind) and isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names[node.id] = None
    return list(names)


def statement(text: str, at: ast.AST, **holes: ast.AST) -> Any:
    """The statement in `text`, located at `at`, with trees in place of some names."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return holes.get(node.id, node)

    tree = ast.parse(text).body[0]
    for part in ast.walk(tree):
        ast.copy_location(part, at)
    return Filler().visit(tree)


def expression(text: str, at: ast.AST, **holes: ast.AST) -> Any:
    """Like `statement`, for an expression."""
    return statement(text, at, **holes).value


def under(test: str, at: ast.AST, body: list[ast.stmt]) -> ast.If:
    """`if test: body`."""
    guard: ast.If = statement(f"if {test}: pass", at)
    guard.body = body or guard.body
    return guard
