"""Shared fixtures and marks, and the collector that makes pytest run the lit tests."""

import functools
import io
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from mlsysc.testing.lit import DATA_FOLDERS, features, tool_folders

ROOT = Path(__file__).resolve().parent.parent
MISSING = {"gpu": "needs a Hopper GPU, and none is present", "ptxas": "needs ptxas, and none is installed"}
SLOW = (
    *("attention", "targets", "tuner/test_search.py", "docs/test_examples.py", "tools/test_bisect.py"),
    *("ops/test_delta_rule.py", "ops/test_moe.py", "ops/test_cross_entropy.py"),
    *("kernels/test_mutants.py", "kernels/test_pipeline.py", "kernels/test_natural.py"),
)
"""What simulates large kernels, or many. A plain `./dev test` leaves these to `./dev test -m slow`."""
available = functools.cache(features)


def _needs_torch(item):
    """A test says so by `importorskip("torch")`, in itself or its module, and a page by `needs: torch`."""
    if not isinstance(item, pytest.Function):
        return False
    page = getattr(item, "callspec", None) and item.callspec.params.get("page")
    return (
        item.path.parent.name == "torch"
        or "torch" in (*vars(item.module), *item.function.__code__.co_consts)
        or (isinstance(page, Path) and "needs: torch" in page.read_text())
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(_needs_torch, items):
        item.add_marker("torch")
    for item in items:
        if any(item.path.is_relative_to(ROOT / "test" / place) for place in SLOW):
            item.add_marker("slow")


def pytest_runtest_setup(item):
    for feature, reason in MISSING.items():
        if item.get_closest_marker(feature) and feature not in available():
            pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Keep the cache and the reproducer files out of the user's folders, and our commands on PATH."""
    with pytest.MonkeyPatch.context() as patch:
        scratch = str(tmp_path_factory.mktemp("scratch"))
        patch.setenv("MLSYSC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TMPDIR", scratch)
        patch.setattr(tempfile, "tempdir", scratch)
        patch.setenv("PATH", os.pathsep.join([*tool_folders(), os.environ["PATH"]]))
        yield


@pytest.fixture(autouse=True)
def _forget_plugins():
    yield
    if plugins := sys.modules.get("mlsysc.compiler.plugins"):
        plugins.unload_files()


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def samples():
    """Small programs that compile quickly, and a plugin of faulty passes."""
    return ROOT / "test" / "compiler" / "Inputs"


@dataclass
class Finished:
    status: int
    out: str
    err: str


def _command(module, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLSYSC_TRACEBACK", raising=False)

    def run(*argv, stdin=None):
        data = stdin.encode() if isinstance(stdin, str) else stdin or b""
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        capfd.readouterr()
        finished = Finished(module.run([str(word) for word in argv]), *capfd.readouterr())
        assert "internal error" not in finished.err, finished.err
        return finished

    return run


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs `mlsysc` in this process, inside `tmp_path`."""
    from mlsysc.tools import cli

    return _command(cli, tmp_path, monkeypatch, capfd)


@pytest.fixture
def opt(tmp_path, monkeypatch, capfd):
    """Runs `mlsysc-opt` in this process, inside `tmp_path`."""
    from mlsysc.tools import opt

    return _command(opt, tmp_path, monkeypatch, capfd)


def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".mlir" and not set(DATA_FOLDERS) & set(file_path.relative_to(ROOT).parts):
        return LitFile.from_parent(parent, path=file_path)


class LitFile(pytest.File):
    def collect(self):
        yield LitTest.from_parent(self, name="lit")


class LitTest(pytest.Item):
    """Calls lit as a library, which saves starting it for each file."""

    def runtest(self):
        pytest.importorskip("lit")
        from lit.discovery import find_tests_for_inputs
        from lit.LitConfig import LitConfig

        settings = LitConfig("lit", [], "error", False, False, [], False, False, False, "lexical", {})
        (test,) = find_tests_for_inputs(settings, [str(self.path)])
        result = test.config.test_format.execute(test, settings)
        test.setResult(result)
        if result.code.name == "UNSUPPORTED":
            pytest.skip(result.output)
        if result.code.isFailure:
            pytest.fail(result.output, pytrace=False)

    def repr_failure(self, excinfo):
        return (
            str(excinfo.value)
            if excinfo.errisinstance(pytest.fail.Exception)
            else super().repr_failure(excinfo)
        )

    def reportinfo(self):
        return self.path, 0, str(self.path.relative_to(ROOT))
