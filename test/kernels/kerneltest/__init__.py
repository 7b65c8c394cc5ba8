"""What the numerical tests share."""

import numpy as np

import mlsysc
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.testing import check

TARGET = "sm_90a"
TIMEOUT = 20


def small(shape, type="f16", seed=0, low=-2, high=3):
    """Whole numbers that every type holds exactly, so that results can be compared without a tolerance."""
    low, high = (0, 2) if type == "i1" else (low, high)
    return np.random.default_rng(seed).integers(low, high, shape).astype(DTYPES[type].numpy)


def build(source, **options):
    return mlsysc.compile(source, **{"target": TARGET, **options})


def check_exactly(source, inputs, device, seed=0, **options):
    """Compare with the float64 evaluator, without a tolerance."""
    program = source if isinstance(source, mlsysc.Program) else build(source, **options)
    return check(program, inputs=inputs, device=device, seed=seed, rtol=0, atol=0)


def matmul(m, n, k, a="mk", b="nk", result="f32"):
    """The text of C + A B in f16. A size may be "?". `a` and `b` give the order of the operands' axes."""
    sizes = {"m": m, "n": n, "k": k}
    left, right, total, out = (
        f"tensor<{sizes[axes[0]]}x{sizes[axes[1]]}x{type}>"
        for axes, type in ((a, "f16"), (b, "f16"), ("mn", "f32"), ("mn", result))
    )
    maps = ", ".join(f"affine_map<(m, n, k) -> ({x}, {y})>" for x, y in (a, b, "mn"))
    narrow = "" if out == total else f"%narrow = arith.truncf %sum : {total} to {out}"
    return f"""func.func @matmul(%a: {left}, %b: {right}, %c: {total}) -> {out} {{
      %sum = linalg.matmul indexing_maps = [{maps}]
          ins(%a, %b : {left}, {right}) outs(%c : {total}) -> {total}
      {narrow}
      return {"%narrow" if narrow else "%sum"} : {out}
    }}"""


def operands(m, n, k, a="mk", b="nk"):
    """A, B and C for `matmul`."""
    sizes = {"m": m, "n": n, "k": k}
    shapes = [[sizes[axis] for axis in axes] for axes in (a, b, "mn")]
    return [
        small(shape, type, seed)
        for seed, (shape, type) in enumerate(zip(shapes, ("f16", "f16", "f32"), strict=True))
    ]
