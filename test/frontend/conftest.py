import runpy
import sys
from pathlib import Path

import pytest

from mlsysc.compiler import reference

sys.path.insert(0, str(Path(__file__).parent))  # For programs.py.
EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "lang"


@pytest.fixture(scope="session")
def example():
    """Gives the kernel of a file in examples/lang."""
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


@pytest.fixture
def run():
    """Runs a `lang` kernel, and gives its result or a tuple of them."""

    def evaluate(kernel, *args):
        results = tuple(result.values for result in reference.evaluate(kernel.mlir(), args).results)
        return results[0] if len(results) == 1 else results

    return evaluate
