"""One test of the compiler, and the Python file that keeps it."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LANG_NAMES = re.compile(r"\b(array|index|bf16|f8e[45]m[23]|[fiu](?:1|8|16|32|64))\b")
_FILE = '''\
"""{heading}

`python FILE` runs this again. Its arrays hold whole numbers from -2 to 2, or those of RANGES.
"""

{imports}


@lang.kernel
{source}


CALLS = {calls}
RANGES = {ranges}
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

    def text(self, heading: str = "A drawn program.") -> str:
        """A file that `mlsysc` compiles, and that Python runs."""
        imports = ["from math import inf", ""] * bool(re.search(r"\binf\b", self.source))
        names = ", ".join(sorted({"array", *_LANG_NAMES.findall(self.source)}))
        imports += ["from mlsysc import lang", f"from mlsysc.lang import {names}"]
        return _FILE.format(
            heading=heading.replace("\\", "\\\\").replace('"""', "'''"),
            imports="\n".join(imports),
            source=self.source.strip(),
            calls=list(self.calls),
            ranges=dict(self.ranges),
            options=dict(self.options),
        )

    @staticmethod
    def read(path: str | Path) -> "Case":
        """The case in a file as `text` gives it, which may have been edited."""
        parts: dict[str, Any] = {"RANGES": {}, "OPTIONS": {}, "CALLS": [{}]}
        for node in ast.parse(Path(path).read_bytes(), path).body:
            if isinstance(node, ast.FunctionDef):
                node.decorator_list = []
                parts[node.name] = ast.unparse(node)
            elif isinstance(node, ast.Assign):
                parts[ast.unparse(node.targets[0])] = ast.literal_eval(node.value)
        return Case(parts["program"], parts["CALLS"], parts["RANGES"], parts["OPTIONS"])
