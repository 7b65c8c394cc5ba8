"""Makes a pass from its options, as in `depth=3 label=x`. They are the fields of its dataclass."""

import dataclasses
import enum
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

from mlsysc.compiler.messages import nearest, quoted, refusal, summary
from mlsysc.dialects.schedule import switch
from mlsysc.errors import Error
from mlsysc.passes.registry import PASSES, Pass

# Spaces part options, as upstream. So does a comma, where another `name=` follows it.
_OPTION = re.compile(r"""([^\s,=]+)(?:=(?:"([^"]*)"|'([^']*)'|((?:(?!,[\w-]+=)\S)*)))?""")
_EXPECTED = {int: "a whole number", float: "a number"}


def _items(text: str) -> Iterator[tuple[str, str]]:
    for found in _OPTION.finditer(text):
        yield found[1], next((value for value in found.groups()[1:] if value is not None), "true")


def _convert(text: str, kind: Any) -> Any:
    """`text` as a value of a field's type. Raises `ValueError` with what it expected."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        if text.lower() == "none" and type(None) in parts:
            return None
        return _convert(text, next(part for part in parts if part is not type(None)))
    if origin in (tuple, list):
        separator = "[,x]" if parts[0] is int else ","
        return origin(_convert(item, parts[0]) for item in re.split(separator, text) if item)
    if origin is typing.Literal or isinstance(kind, enum.EnumMeta):
        named = {str(part): part for part in parts} or {item.name.lower(): item for item in kind}
        if text not in named:
            raise ValueError(" or ".join(named))
        return named[text]
    if kind is bool:
        return switch(text)
    try:
        return kind(text) if kind in _EXPECTED else text
    except ValueError:
        raise ValueError(_EXPECTED[kind]) from None


def fields_of(definition: Any) -> dict[str, dataclasses.Field[Any]]:
    """The options of a pass by name."""
    return {field.name: field for field in dataclasses.fields(definition) if field.init}


def instantiate(name: str, options: str) -> Pass:
    """The registered pass `name` with these options."""
    definition = PASSES[name]
    fields, values = fields_of(definition), {}
    try:
        for key, text in _items(options):
            field = key.replace("-", "_")
            if field not in fields:
                known = f"its options are {', '.join(fields)}" if fields else "it has no options"
                raise refusal(f"the pass {name} has no option {quoted(key)}", nearest(key, fields), known)
            try:
                values[field] = _convert(text, typing.get_type_hints(definition)[field])
            except ValueError as expected:
                raise refusal(f"the option {key} of {name} takes {expected}, not {quoted(text)}") from None
        for key, option in fields.items():
            if key not in values and option.default is option.default_factory is dataclasses.MISSING:
                raise refusal(f"the pass {name} needs the option {key}", f"write {name}{{{key}=...}}")
        return definition(**values)
    except Error:
        raise
    except Exception as failure:
        raise refusal(
            f"the pass {name} refuses the options {quoted(options)}: {summary(failure)}"
        ) from failure
