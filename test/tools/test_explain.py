"""The page of `mlsysc explain`, in a real browser."""

import re
import shutil

import pytest

from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.dialects.layout import LANE, REG, Digit, Layout, panels
from mlsysc.tools import cli
from mlsysc.tools.explain import facts, layouts

NAME = "</script><img src=x onerror=alert(1)>&amp;"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def page(tmp_path_factory, examples):
    """The page of a matmul whose names are markup. Any error or request in the browser fails the tests."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    folder = tmp_path_factory.mktemp("explain")
    source, output = folder / "<b>x.mlir", folder / "page.html"
    text = (examples / "matmul.mlir").read_text().replace("@matmul", f'@"{NAME}"')
    source.write_text(f"{text}// {NAME} <!--\n")
    schedule = "--schedule=tile=128x128x64,stages=3,consumers=2"
    assert cli.run(["explain", str(source), "--target=sm_90a", schedule, "-o", str(output)]) == 0
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        opened, events = browser.new_page(), []
        for event in ("pageerror", "console", "dialog", "request"):
            opened.on(event, lambda what: events.append(getattr(what, "url", what)))
        opened.goto(output.as_uri())
        yield opened
        browser.close()
    assert events == [output.as_uri()]


def test_names_stay_text(page):
    assert page.inner_text("h1") == f"{NAME} for sm_90a"
    assert NAME in page.inner_text("#source-code")
    assert page.locator("img, b").count() == 0


def test_each_pass_shows_its_changes_and_time(page):
    button = page.locator("#pass-list button", has_text="async-copy")
    button.click()
    assert re.search(r"\+\d+\s+.\d+\s+[\d.]+ ms", button.inner_text())
    assert page.locator("#pass-code .added", has_text="pipe.copy_async").count() >= 2
    assert page.locator("#pass-code .removed", has_text="tile.load").count() >= 2
    changes = page.locator("#pass-code .row").count()
    page.click("#show-whole")
    assert page.locator("#pass-code .removed").count() == 0
    assert page.locator("#pass-code .row").count() > changes


def test_the_schedule_has_reasons(page):
    assert "asked for" in page.locator("#schedule tr", has_text="stages=3").inner_text()
    assert "alignment" in page.locator("#schedule tr", has_text="copy=tma").inner_text()


def test_roles_rings_and_memory_are_drawn(page):
    assert page.locator("#roles rect.role").count() == 2
    assert page.locator("#roles rect.slot.c0").count() == 3
    assert "fills by TMA" in page.text_content("#roles svg")
    assert "of the 227 KiB" in page.inner_text("#shared")
    assert "8-way conflict" in page.text_content("#banks")
    assert "no hazard" in page.inner_text("#banks")
    assert "(8, 2): warp 0, lane 1, register 2" in page.text_content("#layouts")


def test_no_label_leaves_its_picture(page):
    outside = """[...document.querySelectorAll("svg text")].filter(text => {
        const [inner, outer] = [text, text.closest("svg")].map(each => each.getBoundingClientRect());
        return inner.left < outer.left - 1 || inner.right > outer.right + 1
            || inner.bottom > outer.bottom + 1;
    }).map(text => text.textContent)"""
    assert page.evaluate(outside) == []


def test_a_source_line_marks_its_ptx(page):
    page.locator("#source-code .row", has_text="linalg.matmul").click()
    assert page.locator("#ptx-code .marked", has_text="wgmma.mma_async").count() > 0


def test_the_roofline(page):
    assert "137.4 GFLOP" in page.inner_text("#roofline")
    assert page.locator("#roofline circle").count() == 2


def test_work_is_counted_exactly_for_a_matmul(examples):
    options = Options(target="sm_90a", schedule="tile=128x128x64")
    cost = facts.gather(Source.read(examples / "matmul.mlir"), options, [256, 512, 1024], 0, False).cost
    assert cost.flops == 2 * 256 * 512 * 1024
    assert cost.least_bytes == 2 * (256 * 1024 + 512 * 1024 + 256 * 512)
    assert cost.tile_bytes == 2 * (2 * 4 * (2 * 128 * 1024) + 256 * 512)


@pytest.mark.parametrize(("width", "degree"), [(0, 8), (32, 1), (64, 1), (128, 1)])
def test_conflicts_of_a_column_of_chunks(width, degree):
    assert layouts.conflict_degree(layouts.bank_groups(panels((64, 64), 2, width), 2)) == degree


def test_the_owner_of_an_element_of_a_fragment():
    fragment = Layout.build([[Digit(LANE, 8, 4)], [Digit(LANE, 4, 1), Digit(REG, 2)]])
    assert layouts.owner(fragment, (3, 5)) == {"warp": 0, "lane": 14, "reg": 1}


def test_lowered_input_and_a_foreign_page(cli, samples, tmp_path):
    cli(samples / "scale.mlir", "--emit=nvgpu", "-o", "scale.mlir")
    assert [cli("explain", "scale.mlir").status for _ in range(2)] == [0, 0]
    assert "already below it" in (tmp_path / "scale.html").read_text()
    (tmp_path / "scale.html").write_text("<p>mine")
    assert "left as it is" in cli("explain", "scale.mlir").err
