"""Rewrites a function's `for` and `if` statements so that they can run on values.

    for k in range(0, n, 64):         loop = Loop(loop_range(range, 0, n, 64), ["acc"])
        acc = f(acc, k)               [acc] = loop.begin(locals())
                                      for k in loop.items:
                                          acc = f(acc, k)
                                      [acc] = loop.end(locals())

On plain Python objects the statements behave as they did. Everything else is left to Python.
"""

import ast
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, TypeVar

from mlsysc.lang import control
from mlsysc.lang.tracing import Mistake

F = TypeVar("F", bound=Callable[..., Any])
CONTROL = "_lang_control"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def function(helper: F) -> F:
    """Let a kernel's helper use `for` and `if` on run-time values. Other helpers need no decorator."""
    if not isinstance(helper, FunctionType):
        raise Mistake(f"expected a function, not {helper!r}")
    try:
        lines, first = inspect.getsourcelines(helper.__code__)
    except OSError:
        return helper  # Typed at a prompt. It still works, as long as Python can decide its control flow.
    if helper.__name__ == "<lambda>":
        return helper
    indented = lines[0][0].isspace()
    tree: Any = ast.parse("if 1:\n" * indented + "".join(lines))
    ast.increment_lineno(tree, first - 1 - indented)
    definition = tree.body[0].body[0] if indented else tree.body[0]

    # Inside a wrapper that never runs, the function's free variables stay free.
    cells = dict(zip(helper.__code__.co_freevars, helper.__closure__ or (), strict=True))
    cells[CONTROL] = CellType(control)
    wrapper: Any = ast.parse(f"def wrapper({', '.join(cells)}): pass")
    definition.decorator_list, definition.name = [], "_lang_function"
    wrapper.body[0].body = [_Rewriter().visit(definition)]
    code = compile(wrapper, helper.__code__.co_filename, "exec", dont_inherit=True)
    code = _inner(_inner(code, "wrapper"), definition.name).replace(co_name=helper.__name__)
    rewritten = FunctionType(
        code, helper.__globals__, None, helper.__defaults__, tuple(map(cells.__getitem__, code.co_freevars))
    )
    rewritten.__kwdefaults__ = helper.__kwdefaults__
    return functools.wraps(helper)(rewritten)  # type: ignore[return-value]


def _inner(code: CodeType, name: str) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType) and item.co_name == name)


def _nodes(statements: Sequence[ast.AST], skip: tuple[type, ...]) -> Iterator[ast.AST]:
    for node in statements:
        if not isinstance(node, skip):
            yield node
            yield from _nodes(list(ast.iter_child_nodes(node)), skip)


def _jumps(statements: Sequence[ast.AST]) -> bool:
    """Whether control can leave `statements` other than at their end."""
    returns = any(isinstance(node, ast.Return) for node in _nodes(statements, _SCOPES))
    loops = (*_SCOPES, ast.For, ast.While)
    return returns or any(isinstance(node, ast.Break | ast.Continue) for node in _nodes(statements, loops))


def _stored(statements: Sequence[ast.AST], items: bool = False) -> dict[str, None]:
    """The names that `statements` assign, and with `items`, those whose items they assign."""
    names: dict[str, None] = {}
    for node in _nodes(statements, _SCOPES + _COMPREHENSIONS):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while items and isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names[node.id] = None
    return names


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.count = 0
        self.variables: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        inside = list(_nodes(node.body, _SCOPES))
        parameters = {item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)}
        shared = {name for item in inside if isinstance(item, ast.Global) for name in item.names}
        outer, self.variables = self.variables, (parameters | set(_stored(node.body))) - shared
        self.generic_visit(node)
        self.variables = outer
        return node

    def start(self, node: Any, kind: str, subject: ast.expr, targets: Sequence[ast.AST]) -> tuple[Any, ...]:
        """The name of the statement's object, the statements that make it, and a maker of its steps."""
        names = [name for name in _stored(node.body + node.orelse, items=True) if name in self.variables]
        names = [name for name in names if name not in _stored(targets)]
        jumps = _jumps(node.body + node.orelse)
        sets_attributes = any(
            isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store)
            for part in _nodes(node.body + node.orelse, _SCOPES)
        )
        self.generic_visit(node)
        self.count += 1
        handle = f"_lang_{self.count}"

        def parse(text: str) -> Any:
            statement = ast.parse(text).body[0]
            for part in ast.walk(statement):
                ast.copy_location(part, subject)
            return statement

        def step(method: str) -> ast.stmt:
            return parse(f"[{', '.join(names)}] = {handle}.{method}(locals())")  # type: ignore[no-any-return]

        make = parse(f"{handle} = {CONTROL}.{kind}(None, {names}, {jumps}, {sets_attributes})")
        make.value.args[0] = subject
        return make, step, lambda attribute: parse(f"{handle}.{attribute}").value

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        items = node.iter
        if isinstance(items, ast.Call) and isinstance(items.func, ast.Name) and items.func.id == "range":
            bounds = ast.parse(f"{CONTROL}.loop_range", mode="eval").body
            for part in ast.walk(bounds):
                ast.copy_location(part, items.func)
            items.func, items.args = bounds, [items.func, *items.args]
        if node.orelse:
            return [self.generic_visit(node)]  # type: ignore[list-item]
        make, step, attribute = self.start(node, "Loop", items, [node.target])
        node.iter = attribute("items")
        return [make, step("begin"), node, step("end")]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        make, step, attribute = self.start(node, "Branch", node.test, [])
        then, otherwise = (
            ast.copy_location(
                ast.If(attribute(side), body or [ast.copy_location(ast.Pass(), node)], []), node
            )
            for side, body in (("then", node.body), ("otherwise", node.orelse))
        )
        return [make, step("begin"), then, step("switch"), otherwise, step("end")]
