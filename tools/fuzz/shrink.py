"""Makes a failing case smaller, one edit at a time, for as long as it fails in the same way.

The edits know nothing of types or races. The reference throws out those that leave no valid program, which
costs far less than a compilation.
"""

import ast
import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.linalg import linalg_text
from mlsysc.tools.fuzz.pruning import blocks, prune, writes
from mlsysc.tools.fuzz.reference import evaluate, variables
from mlsysc.tools.fuzz.reference.numbers import TYPES
from mlsysc.tools.fuzz.reference.values import Value

Edit = tuple[int, int]
"""A statement's line at the start of a round, and which of its simpler forms takes its place."""
ALONE = -1
"""In place of a form: delete every other write."""


def _simpler_statements(statement: Any, values: dict[str, Value]) -> Iterator[list[ast.stmt]]:
    """What may stand in place of a statement."""
    if isinstance(statement, ast.Return):
        results = ast.unparse(statement).removeprefix("return ").strip("(,)").split(", ")
        yield from (ast.parse(f"return ({result},)").body for result in results if result)
        return
    yield []
    if isinstance(statement, ast.If | ast.While):
        yield from (statement.body, statement.orelse)
    elif isinstance(statement, ast.For) and "grid" not in ast.unparse(statement.iter):
        yield [*ast.parse(f"{ast.unparse(statement.target)} = 0").body, *statement.body]
    elif isinstance(statement, ast.Assign | ast.AugAssign):
        tile = values.get(ast.unparse(statement).partition(" ")[0])
        constants = [] if tile is None else [f"lang.full({tile.shape}, 1, {tile.dtype})"]
        for value in [*(ast.parse(text, mode="eval").body for text in constants), *_parts(statement.value)]:
            simpler = copy.copy(statement)
            simpler.value = value
            yield [simpler]


def _parts(value: ast.expr) -> Iterator[ast.expr]:
    """An expression's operands, smallest first, and the expression without a keyword."""
    operands = [node for node in ast.walk(value) if isinstance(node, ast.Name | ast.Call | ast.BinOp)]
    yield from sorted((node for node in operands if node is not value), key=lambda node: len(ast.dump(node)))
    if isinstance(value, ast.Call) and value.keywords:
        yield ast.Call(value.func, value.args, [])


def _is_write(statement: ast.stmt) -> bool:
    return not hasattr(statement, "body") and writes(statement)


def _edited(function: Any, edit: Edit, values: dict[str, Value]) -> Any:
    """A copy with the edit made, as far as its statement is still there."""
    (line, form), function = edit, copy.deepcopy(function)

    def in_place_of(statement: ast.stmt) -> list[ast.stmt]:
        if form == ALONE:
            return [] if statement.lineno != line and _is_write(statement) else [statement]
        forms = _simpler_statements(statement, values) if statement.lineno == line else ()
        return next(itertools.islice(forms, form, None), [statement])

    for block in blocks(function):
        block[:] = [new for statement in block for new in in_place_of(statement)]
    prune(function)
    return ast.fix_missing_locations(function)


def _edits(function: Any, values: dict[str, Value]) -> list[Edit]:
    """Every edit of a function, with those that take the most away first."""
    edits = []
    for statement in itertools.chain(*blocks(function)):
        edits += [(statement.lineno, form) for form, _ in enumerate(_simpler_statements(statement, values))]
        edits += [(statement.lineno, ALONE)] * _is_write(statement)
    return sorted(edits, key=lambda edit: len(ast.unparse(_edited(function, edit, values))))


def _with_function(case: Case, function: ast.FunctionDef) -> Case:
    source = ast.unparse(function)
    words = {*(node.arg for node in function.args.args), *source.split("'")}
    calls = [{name: value for name, value in call.items() if name in words} for call in case.calls]
    tables: dict[str, Any] = {
        table: {name: value for name, value in getattr(case, table).items() if name in (*words, "out")}
        for table in ("ranges", "specials", "layouts")
    }
    return replace(case, source=source, calls=calls, **tables)


def _simpler_settings(case: Case) -> Iterator[Case]:
    if len(case.calls) > 1:
        yield from (replace(case, calls=[call]) for call in case.calls)
    for name, value in case.calls[0].items() if len(case.calls) == 1 else ():
        if repr(name) in case.source:
            call = {other: number for other, number in case.calls[0].items() if other != name}
            yield replace(case, source=case.source.replace(repr(name), str(value)), calls=[call])
    for left in (*case.specials, *case.layouts):
        yield replace(case, specials={name: x for name, x in case.specials.items() if name != left})
        yield replace(case, layouts={name: x for name, x in case.layouts.items() if name != left})
    for name in ("schedule", "skip"):
        items = case.options.get(name, [])
        others = {key: value for key, value in case.options.items() if key != name}
        for kept in [[], *([item for item in items if item != left] for left in items)] if items else []:
            yield replace(case, options=others | ({name: kept} if kept else {}))


def _weight(case: Case) -> tuple[int, int]:
    """What every edit must lower, so that shrinking ends."""
    uses = [node.id for node in ast.walk(ast.parse(case.source)) if isinstance(node, ast.Name)]
    return sum(name not in (*TYPES, "lang") for name in uses), len(case.text())


def _is_valid(case: Case) -> bool:
    try:
        evaluate(case)
        if case.form != "lang":
            linalg_text(case)
    except Exception:  # An edit may leave any mistake that Python or NumPy can raise.
        return False
    return True


def shrunk(case: Case, still_fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Ever smaller cases that fail. The caller may stop at any of them."""
    tried: set[str] = set()

    def is_better(smaller: Case) -> bool:
        is_new = smaller.text() not in tried and _weight(smaller) < _weight(case)
        tried.add(smaller.text())
        return is_new and _is_valid(smaller) and still_fails(smaller)

    before = None
    while case != before:
        before = case
        function, values = ast.parse(case.source).body[0], variables(case)
        for edit in _edits(function, values):
            edited = _edited(function, edit, values)
            if is_better(smaller := _with_function(case, edited)):
                case, function = smaller, edited
                yield case
        while simpler := next(filter(is_better, _simpler_settings(case)), None):
            case = simpler
            yield case
