import runpy

import numpy as np
import pytest

from mlsysc.runtime.dtypes import DTYPES


@pytest.fixture(scope="session")
def whole():
    """Small whole numbers, whose products and sums every type here holds exactly."""

    def draw(*shape, type="f16", seed=0):
        return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(DTYPES[type].numpy)

    return draw


@pytest.fixture(scope="session")
def product():
    """The text of `A B + C` for fixed sizes. `a` and `b` give the order of the operands' axes."""

    def text(m, n, k, a="mk", b="nk", type="f16", result="f32"):
        sizes, wide = {"m": m, "n": n, "k": k}, "i32" if type == "i8" else "f32"
        left, right, total = (
            f"tensor<{sizes[x]}x{sizes[y]}x{element}>"
            for (x, y), element in ((a, type), (b, type), ("mn", wide))
        )
        maps = ", ".join(f"affine_map<(m, n, k) -> ({x}, {y})>" for x, y in (a, b, "mn"))
        out = total if result == "f32" else f"tensor<{m}x{n}x{result}>"
        narrow = "" if out == total else f"%narrow = arith.truncf %sum : {total} to {out}"
        return f"""func.func @product(%a: {left}, %b: {right}, %c: {total}) -> {out} {{
          %sum = linalg.matmul indexing_maps = [{maps}]
              ins(%a, %b : {left}, {right}) outs(%c : {total}) -> {total}
          {narrow}
          return {"%narrow" if narrow else "%sum"} : {out}
        }}"""

    return text


@pytest.fixture(scope="session")
def attention(examples):
    return runpy.run_path(str(examples / "lang" / "attention.py"))["attention"]


@pytest.fixture(scope="session")
def roles():
    """The warps of each role of a program's first kernel."""
    return lambda program: {
        role["name"]: role["warps"] for role in program.manifest["variants"][0]["launches"][0]["roles"]
    }
