"""Runs the examples of the README and the docs. Each page runs from top to bottom in a fresh folder.

```python                 is executed, in one namespace for the page
```console                each `$ command` must succeed, or fail if it ends with `# fails`; the lines
                          under it must occur in its output in order, and `...` matches anything
```mlir                   must parse and verify
```LANGUAGE title="PATH"  is written to that file; if the file is in examples/, it must be equal to it

Other fences are not run. `<!-- needs: gpu -->` (or `ptxas`, `torch`) before a fence skips it without.
"""

import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from mlsysc.testing import run_passes
from mlsysc.testing.lit import features

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(
    r"^(?:<!-- needs: (?P<needs>\w+) -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n(?P<code>.*?)^```$',
    re.MULTILINE | re.DOTALL,
)
RUN = ("python", "console", "mlir")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if any(fence["language"] in RUN for fence in FENCE.finditer(page.read_text()))
]


def run_session(session):
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = re.split(r"(?<!\\)\n", entry)
        done = subprocess.run(
            ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
        )
        assert (done.returncode != 0) == command.endswith("# fails"), f"$ {command}\n{done.stdout}"
        position = 0
        for piece in (piece.strip() for line in shown for piece in line.split("...")):
            position = done.stdout.find(piece, position)
            assert position >= 0, f"{piece!r} is missing from\n$ {command}\n{done.stdout}"


def write_file(title, code):
    if title.startswith("examples/"):
        assert code == (ROOT / title).read_text(), f"the page's copy of {title} is out of date"
    Path(title).parent.mkdir(parents=True, exist_ok=True)
    Path(title).write_text(code)


@pytest.mark.ptxas
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    # A module of its own, in a file of its own, since dataclasses and mlsysc.lang read a function's source.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text()
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start("code"))
        if fence["needs"] and fence["needs"] not in features():
            continue
        if fence["title"]:
            write_file(fence["title"], fence["code"])
        elif fence["language"] == "python":
            script = tmp_path / f"{page.stem}-{line}.py"
            script.write_text("\n" * line + fence["code"])
            exec(compile(script.read_text(), script, "exec"), vars(module))
        elif fence["language"] == "console":
            run_session(fence["code"])
        elif fence["language"] == "mlir":
            run_passes("\n" * line + fence["code"], "")
