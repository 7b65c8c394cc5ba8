"""Rewrites a function's loops, and turns its jumps into flags, so that they can depend on run-time values.

    while n > 1:                  going = n > 1
        if f(n):                  for _ in Loop(...).repeat():
            break                     if f(n):
        n = g(n)                          going = False
                                      else:
                                          n = g(n)
                                      if going:
                                          going = n > 1

What follows a jump runs under an `if`. While a flag is a Python bool, all of this is decided at compile time.
"""

import ast
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlsysc.lang.syntax import COMPREHENSIONS, SCOPES, contains, expression, nodes, statement, stored, under

LOOPS, BRANCHES, SCOPE = "_lang_loops", "_lang_branches", "_lang_scope"
_RUNNING, _RESULT = "_lang_running", "_lang_result"
_JUMPS = (ast.Break, ast.Continue, ast.Return)


@dataclass(frozen=True)
class _Flags:
    """Variables that say whether the iteration goes on, whether the loop does, and whether `else` runs."""

    live: str | None
    going: str | None
    unbroken: str | None


def _own(statements: Sequence[ast.AST], *kinds: type) -> bool:
    """Whether the statements have such a jump for the loop around them."""
    for node in statements:
        if isinstance(node, SCOPES):
            continue
        inner = node.orelse if isinstance(node, ast.For | ast.While) else list(ast.iter_child_nodes(node))
        if isinstance(node, kinds) or _own(inner, *kinds):
            return True
    return False


def _read_freely(node: ast.AST, name: str) -> bool:
    """Whether a name is read outside the loops and comprehensions that bind it."""
    if isinstance(node, ast.For) and name in stored([node.target]):
        return any(_read_freely(part, name) for part in (node.iter, *node.orelse))
    if isinstance(node, COMPREHENSIONS) and name in stored(part.target for part in node.generators):
        return False
    is_read = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
    return is_read or any(_read_freely(part, name) for part in ast.iter_child_nodes(node))


def _set(names: Sequence[str | None], value: bool, at: ast.AST) -> list[ast.stmt]:
    return [statement(f"{name} = {value}", at) for name in names if name]


def _deleted(names: Sequence[str | None], at: ast.AST) -> list[ast.stmt]:
    return [statement(f"del {name}", at) for name in names if name]


def flatten(function: ast.FunctionDef) -> None:
    """Rewrite the body of a function, but not those of the functions in it."""
    _Flattener(function).run()


class _Flattener:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.function, self.count = function, 0
        self.loops: list[_Flags] = []
        self.returns = contains(
            (node for node in function.body if not isinstance(node, ast.Return)), ast.Return
        )
        counters = stored(node.target for node in nodes(function.body) if isinstance(node, ast.For))
        self.read_later = {name for name in counters if _read_freely(function, name)}

    def run(self) -> None:
        function, last = self.function, self.function.body[-1]
        if not self.returns:
            function.body = self.block(function.body)
            return
        start = [*_set([_RUNNING], True, function), statement(f"{_RESULT} = {BRANCHES}.NO_RESULT", function)]
        body = self.block([*function.body, statement("return None", last)])
        function.body = [*start, *body, statement(f"return {_RESULT}", last)]

    def _jumps(self, node: ast.stmt) -> bool:
        return _own([node], ast.Break, ast.Continue) or (self.returns and contains([node], ast.Return))

    def _while_live(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        live = self.loops[-1].live if self.loops else _RUNNING
        return [under(str(live), statements[0], self.block(statements))] if statements else []

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for position, node in enumerate(statements):
            if not self._jumps(node):
                done += self.statement(node)
                continue
            rest = [] if isinstance(node, _JUMPS) else statements[position + 1 :]
            if isinstance(node, ast.If):
                for side, other in ((node.body, node.orelse), (node.orelse, node.body)):
                    if side and isinstance(side[-1], _JUMPS):
                        other += rest
                        rest = []
            return done + self.statement(node) + self._while_live(rest)
        return done

    def statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.Continue):
            return _set([self.loops[-1].live], False, node)
        if isinstance(node, ast.Break):
            return _set(list(vars(self.loops[-1]).values()), False, node)
        if isinstance(node, ast.Return) and self.returns:
            result = statement(f"{_RESULT} = VALUE", node, VALUE=node.value or expression("None", node))
            return [
                result,
                *_set([_RUNNING, *(x for loop in self.loops for x in vars(loop).values())], False, node),
            ]
        if isinstance(node, ast.For | ast.While):
            return self.loop(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [node]
        if isinstance(node, ast.Try) and node.orelse and any(map(self._jumps, node.body)):
            node.orelse = [under(str(self.loops[-1].live if self.loops else _RUNNING), node, node.orelse)]
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                if hasattr(holder, name):
                    setattr(holder, name, self.block(getattr(holder, name)))
        return [node]

    def loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        self.count += 1
        head, item = node.iter if isinstance(node, ast.For) else node.test, f"_lang_item{self.count}"
        breaks = _own(node.body, ast.Break) or contains(node.body, ast.Return)
        flags = _Flags(
            f"_lang_live{self.count}" if breaks or _own(node.body, ast.Continue) else None,
            f"_lang_going{self.count}" if breaks or isinstance(node, ast.While) else None,
            f"_lang_unbroken{self.count}" if breaks and node.orelse else None,
        )
        written = [*node.body, node.target if isinstance(node, ast.For) else head]
        assigned = [*stored(written), *filter(None, (flags.going, flags.unbroken))]
        exits = contains(node.body, ast.Return, ast.Yield, ast.YieldFrom)
        facts = (
            f"{LOOPS}.Loop({SCOPE}, {assigned}, {stored(written, ast.Subscript)}, {flags.going!r}, {exits})"
        )
        self.loops.append(flags)
        body = [*_set([flags.live], True, head), *self.block(node.body), *_deleted([flags.live], head)]
        self.loops.pop()
        start = _set([flags.unbroken], True, head)
        if isinstance(node, ast.While):
            test = statement(f"{flags.going} = {BRANCHES}.truth(TEST)", head, TEST=head)
            is_endless = not breaks and isinstance(head, ast.Constant)
            made = statement(f"for {item} in {facts}.repeat({is_endless}): pass", head)
            made.body = [*body, under(str(flags.going), head, [copy.deepcopy(test)])]
            start.append(test)
        else:
            counter = node.target.id if isinstance(node.target, ast.Name) else None
            over = f"{facts}.over(ITEMS, {counter!r}, {counter in self.read_later})"
            made = statement(f"for {item} in {over}: pass", head, ITEMS=_items(head))
            made.body = [statement(f"TARGET = {item}", head, TARGET=node.target), *body]
            if flags.going:
                start += _set([flags.going], True, head)
                made.body = [under(flags.going, head, [*_set([flags.going], True, head), *made.body])]
        orelse = self.block(node.orelse)
        orelse = [under(flags.unbroken, head, orelse)] if flags.unbroken else orelse
        return [*start, made, *_deleted([flags.going], head), *orelse, *_deleted([flags.unbroken], head)]


def _items(head: ast.expr) -> ast.expr:
    if isinstance(head, ast.Call) and isinstance(head.func, ast.Name) and head.func.id == "range":
        head.func, head.args = expression(f"{LOOPS}.loop_range", head.func), [head.func, *head.args]
    return head
