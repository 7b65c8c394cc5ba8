"""One test of the compiler, and the Python file that keeps it."""

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlsysc.compiler.messages import refusal

_LANG_NAMES = re.compile(r"\b(array|index|bf16|f8e[45]m[23]|[fiu](?:1|8|16|32|64))\b")
_FILE = '''\
"""{heading}

`python FILE` runs this again. Its arrays hold whole numbers from -2 to 2, or those of RANGES.
SPECIALS has the share of NaN and infinities, and LAYOUTS how arrays lie in memory.
"""

{head}
{source}


FORM = {form!r}
CALLS = {calls}
RANGES = {ranges}
SPECIALS = {specials}
LAYOUTS = {layouts}
OPTIONS = {options}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
'''


@dataclass(frozen=True)
class Case:
    source: str
    """A function named `program`, whose annotations give the types of its arguments."""
    calls: Sequence[Mapping[str, Any]]
    """For each call, the value of every named size and scalar argument."""
    ranges: Mapping[str, tuple[int, int]]
    """The bounds of an array's random contents, as for `range`."""
    options: Mapping[str, Any]
    """Keywords of `mlsysc.compile`."""
    form: str = "lang"
    """The source is a kernel, or else works on whole tensors and stands for linalg of this form."""
    specials: Mapping[str, float] = field(default_factory=dict)
    """The share of an array's elements that are NaN or infinite."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """How an argument, or "out" for the results, lies in memory, if not densely. layouts.py has the ways."""

    def program(self, language: Any, types: Iterable[str], **names: Any) -> Any:
        """The function, with `language` as its `lang`. A type is its name, and an array's a tuple."""
        names |= {name: name for name in types} | {
            "lang": language,
            "array": lambda *type: type,
            "inf": math.inf,
        }
        exec(self.source, names)
        return names["program"]

    def _head(self) -> list[str]:
        if self.form != "lang":
            return [
                "from __future__ import annotations",
                "",
                "",
                "# The .mlir file beside this one has it in linalg.",
            ]
        imports = ["from math import inf", ""] * bool(re.search(r"\binf\b", self.source))
        names = ", ".join(sorted({"array", *_LANG_NAMES.findall(self.source)}))
        return [
            *imports,
            "from mlsysc import lang",
            f"from mlsysc.lang import {names}",
            "",
            "",
            "@lang.kernel",
        ]

    def text(self, heading: str = "A drawn program.") -> str:
        """A file that Python runs. If it holds a kernel, `mlsysc` compiles it too."""
        return _FILE.format(
            heading=heading.replace("\\", "\\\\").replace('"""', "'''"),
            head="\n".join(self._head()),
            form=self.form,
            source=self.source.strip(),
            calls=list(self.calls),
            ranges=dict(self.ranges),
            specials=dict(self.specials),
            layouts=dict(self.layouts),
            options=dict(self.options),
        )

    @staticmethod
    def read(path: str | Path) -> "Case":
        """The case in a file as `text` gives it, which may have been edited."""
        parts: dict[str, Any] = {"CALLS": [{}], "RANGES": {}, "OPTIONS": {}, "FORM": "lang"}
        parts |= {"SPECIALS": {}, "LAYOUTS": {}}
        fields = list(parts)
        try:
            for node in ast.parse(Path(path).read_bytes(), path).body:
                if isinstance(node, ast.FunctionDef):
                    node.decorator_list = []
                    parts[node.name] = ast.unparse(node)
                elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in parts:
                    parts[ast.unparse(node.targets[0])] = ast.literal_eval(node.value)
        except (SyntaxError, ValueError) as error:
            raise refusal(f"cannot read this case: {error}", at=str(path)) from None
        if "program" not in parts:
            raise refusal("this is not a case: it has no function named program", at=str(path))
        return Case(parts["program"], *(parts[name] for name in fields))
