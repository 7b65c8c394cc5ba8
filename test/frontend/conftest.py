import runpy
import sys
from pathlib import Path

import pytest

import mlsysc
from mlsysc.compiler import reference

sys.path.insert(0, str(Path(__file__).parent))  # For programs.py.
EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "lang"


@pytest.fixture(scope="session")
def example():
    """Gives the kernel of a file in examples/lang."""
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


@pytest.fixture(params=["evaluator", "sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """Runs a `lang` kernel, and gives its result or a tuple of them."""

    def evaluate(kernel, *args):
        if request.param != "evaluator":
            return mlsysc.compile(kernel, target="sm_90a")(*args, device=request.param)
        results = tuple(result.values for result in reference.evaluate(kernel.mlir(), args).results)
        return results[0] if len(results) == 1 else results

    return evaluate


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param
