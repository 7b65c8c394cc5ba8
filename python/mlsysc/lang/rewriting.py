"""Rewrites a function so that its control flow can run on values.

    if x > 0 and y > 0:           branch = Branch(both(x > 0, lambda: y > 0), scope)
        a = f(a)                  if branch.then:
    else:                             a = f(a)
        a = g(a)                  branch.switch()
                                  if branch.otherwise:
                                      a = g(a)
                                  branch.end()

`scope` is a lambda that names all the variables, so its closure can read and assign them. jumps.py has
rewritten the loops before. On plain Python objects the statements behave as they did.
"""

import __future__

import ast
import contextlib
import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, TypeVar

from mlsysc.lang import branches, jumps, loops
from mlsysc.lang.jumps import BRANCHES, LOOPS, SCOPE
from mlsysc.lang.reading import names_in
from mlsysc.lang.syntax import COMPREHENSIONS, SCOPES, contains, expression, nodes, statement, under
from mlsysc.lang.tracing import Mistake

F = TypeVar("F", bound=Callable[..., Any])
_NOT_STATE = (BRANCHES, LOOPS, SCOPE, "_lang_item", "_lang_branch")


def function(helper: F) -> F:
    """Let a kernel's helper use control flow on run-time values. Other helpers need no decorator."""
    if not isinstance(helper, FunctionType):
        raise Mistake(f"expected a function, not {helper!r}")
    _evaluate_annotations(helper)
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
    cells |= {LOOPS: CellType(loops), BRANCHES: CellType(branches)}
    wrapper: Any = ast.parse(f"def wrapper({', '.join(cells)}): pass")
    definition.decorator_list, definition.name = [], "_lang_function"
    wrapper.body[0].body = [_Rewriter(helper.__code__).visit(definition)]
    postponed = helper.__code__.co_flags & __future__.annotations.compiler_flag
    code = compile(wrapper, helper.__code__.co_filename, "exec", postponed, dont_inherit=True)
    code = _inner(_inner(code, "wrapper"), definition.name).replace(co_name=helper.__name__)
    rewritten = FunctionType(
        code, helper.__globals__, None, helper.__defaults__, tuple(map(cells.__getitem__, code.co_freevars))
    )
    rewritten.__kwdefaults__ = helper.__kwdefaults__
    return functools.wraps(helper)(rewritten)  # type: ignore[return-value]


def _inner(code: CodeType, name: str) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType) and item.co_name == name)


def _evaluate_annotations(helper: FunctionType) -> None:
    """A postponed annotation may name variables of the functions around it, which exist only now."""
    frame: FrameType | None = sys._getframe()
    code, scopes = helper.__code__, []
    while frame is not None:
        if any(item is code for item in frame.f_code.co_consts):
            code = frame.f_code
            scopes.append(frame.f_locals)
        frame = frame.f_back
    for name, text in helper.__annotations__.items():
        if isinstance(text, str) and scopes:
            with contextlib.suppress(Exception):  # A kernel tries again later, and reports the mistake then.
                helper.__annotations__[name] = eval(text, helper.__globals__, ChainMap(*scopes))


def _free_variables(code: CodeType) -> list[str]:
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return [*code.co_freevars, *(name for each in inner for name in _free_variables(each))]


def _bound(parts: Iterable[ast.AST]) -> set[str]:
    """The names that these very nodes assign, or take as parameters."""
    return {
        part.arg if isinstance(part, ast.arg) else part.id
        for part in parts
        if isinstance(part, ast.arg) or (isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
    }


def _can_wait(*parts: ast.AST) -> bool:
    """Whether expressions mean the same inside a lambda."""
    has_super = any(isinstance(node, ast.Name) and node.id in ("super", "locals") for node in nodes(parts))
    return not has_super and not contains(parts, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


def _as_test(node: ast.expr) -> ast.expr:
    """Where only the truth of `a and b` matters, the two may have any types."""
    if isinstance(node, ast.BoolOp):
        node.values = [expression(f"{BRANCHES}.truth(X)", part, X=_as_test(part)) for part in node.values]
    return node


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType) -> None:
        self.count, self._shared = 0, {*names_in(code).globals, *_free_variables(code)}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        jumps.flatten(node)
        # In `scope`, a variable of an inner function would be a global, and be watched for nothing.
        inner = (
            _bound(nodes(node.body, ()))
            - _bound([*nodes([node.args]), *nodes(node.body, SCOPES + COMPREHENSIONS)])
            - self._shared
        )
        self.generic_visit(node)
        names = [part.id for part in nodes(node.body, ()) if isinstance(part, ast.Name)]
        names += [part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)]
        state = [
            name for name in dict.fromkeys(names) if not name.startswith(_NOT_STATE) and name not in inner
        ]
        node.body.insert(0, statement(f"{SCOPE} = lambda: [{', '.join(state)}]", node))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(part) if isinstance(part, ast.FunctionDef) else part for part in node.body]
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        node.test = _as_test(node.test)
        at = ast.copy_location(ast.Pass(), node.test)
        yields = contains(node.body + node.orelse, ast.Yield, ast.YieldFrom)
        self.generic_visit(node)
        self.count += 1
        branch = f"_lang_branch{self.count}"
        return [
            statement(f"{branch} = {BRANCHES}.Branch(TEST, {SCOPE}, {yields})", at, TEST=node.test),
            under(f"{branch}.then", at, node.body),
            statement(f"{branch}.switch()", at),
            under(f"{branch}.otherwise", at, node.orelse),
            statement(f"{branch}.end()", at),
        ]

    def visit_Assert(self, node: ast.Assert) -> Any:
        text = ast.unparse(node.test)
        node.test = _as_test(node.test)
        self.generic_visit(node)
        message = expression("lambda: X", node, X=node.msg) if node.msg else expression("None", node)
        return statement(
            f"{BRANCHES}.asserts(TEST, MESSAGE, {text!r})", node, TEST=node.test, MESSAGE=message
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return expression(f"{BRANCHES}.negation(X)", node, X=self.visit(_as_test(node.operand)))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if not _can_wait(*node.values[1:]):
            return node
        name, result = "both" if isinstance(node.op, ast.And) else "either", node.values[-1]
        for part in reversed(node.values[:-1]):
            result = expression(f"{BRANCHES}.{name}(FIRST, lambda: REST)", node, FIRST=part, REST=result)
        return result

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        node.test = _as_test(node.test)
        self.generic_visit(node)
        if not _can_wait(node.body, node.orelse):
            return node
        text = f"{BRANCHES}.choose(TEST, lambda: ONE, lambda: OTHER)"
        return expression(text, node, TEST=node.test, ONE=node.body, OTHER=node.orelse)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            text = f"{BRANCHES}.is_in(ITEM, GROUP)"
            text = text if isinstance(node.ops[0], ast.In) else f"{BRANCHES}.negation({text})"
            return expression(text, node, ITEM=node.left, GROUP=node.comparators[0])
        if len(node.ops) == 1 or not _can_wait(*node.comparators):
            return node
        made: ast.Call = expression(f"{BRANCHES}.chain(FIRST, [])", node, FIRST=node.left)
        for op, right in zip(node.ops, node.comparators, strict=True):
            step = expression("(lambda left, right: left < right, lambda: RIGHT)", node, RIGHT=right)
            step.elts[0].body.ops = [op]
            made.args[1].elts.append(step)  # type: ignore[attr-defined]
        return made
