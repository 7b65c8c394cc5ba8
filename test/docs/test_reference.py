import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])


def test_generated_pages_are_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    written = {path.name: path.read_text() for path in generator["FOLDER"].iterdir()}
    assert written == generator["pages"](), "run ./dev docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_each_benchmark_is_listed():
    scripts = {path.name for path in (ROOT / "bench").glob("*.py") if "__main__" in path.read_text()}
    assert set(re.findall(r"\| `bench/(\w+\.py)`", (ROOT / "docs" / "bench.md").read_text())) == scripts
