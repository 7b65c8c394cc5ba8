"""What the compiler emits is right and raises no hazard, for drawn shapes, layouts, schedules and rungs.

A case is a function of its number alone. MLSYSC_TEST_CASES=500 draws more of them.
"""

import os
import random
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from simtest import SEEDS, small_integers

import mlsysc
from mlsysc.runtime import Program

CASES = int(os.environ.get("MLSYSC_TEST_CASES", "24"))
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


@dataclass(frozen=True)
class Gemm:
    shape: tuple[int, int, int]
    layouts: tuple[str, str] = ("mk", "nk")
    type: str = "f16"
    result: str = "f32"
    dynamic: bool = False
    adds: bool = False  # C + AB.
    view: str = "dense"

    def source(self):
        sizes = dict(zip("mnk", "???" if self.dynamic else self.shape, strict=True))

        def tensor(axes, type):
            return f"tensor<{sizes[axes[0]]}x{sizes[axes[1]]}x{type}>"

        a, b = (tensor(axes, self.type) for axes in self.layouts)
        total, result = tensor("mn", "f32"), tensor("mn", self.result)
        maps = ", ".join(f"affine_map<(m, n, k) -> ({x}, {y})>" for x, y in (*self.layouts, "mn"))
        zeros = f"""%zero = arith.constant 0.0 : f32
  %m_axis = arith.constant {self.layouts[0].index("m")} : index
  %n_axis = arith.constant {self.layouts[1].index("n")} : index
  %m = tensor.dim %a, %m_axis : {a}
  %n = tensor.dim %b, %n_axis : {b}
  %c = tensor.splat %zero{"[%m, %n]" * self.dynamic} : {total}"""
        narrow = f"%narrow = arith.truncf %sum : {total} to {result}"
        return f"""func.func @gemm(%a: {a}, %b: {b}{f", %c: {total}" * self.adds}) -> {result} {{
  {"" if self.adds else zeros}
  %sum = linalg.matmul indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%c : {total}) -> {total}
  {narrow * (result != total)}
  return {"%sum" if result == total else "%narrow"} : {result}
}}"""

    def operand(self, axes, type, seed):
        rows, columns = (self.shape["mnk".index(axis)] for axis in axes)
        start, extra = {"dense": (0, 0), "padded": (0, 16 - columns % 8), "offset": (1, 3)}[self.view]
        return small_integers((rows, columns + extra), DTYPES[type], seed)[:, start : start + columns]

    def check(self, program, seed):
        a, b = (self.operand(axes, self.type, i) for i, axes in enumerate(self.layouts))
        addends = [self.operand("mn", "f32", 2)] * self.adds
        expected = np.einsum("{},{}->mn".format(*self.layouts), a.astype(np.float64), b.astype(np.float64))
        c = program(a, b, *addends, device="sim", seed=seed)
        np.testing.assert_array_equal(c, (expected + sum(addends)).astype(DTYPES[self.result]))


def draw_gemm(draw):
    def extent(most):
        return draw.choice(
            [draw.randint(1, most), 8 * draw.randint(1, most // 8), 64 * draw.randint(1, most // 64)]
        )

    type = draw.choice(["f16", "bf16"])
    return Gemm(
        shape=(extent(320), extent(320), extent(384)),
        layouts=(draw.choice(["mk", "km"]), draw.choice(["nk", "kn"])),
        type=type,
        result=draw.choice([type, "f32"]),
        dynamic=draw.random() < 0.3,
        adds=draw.random() < 0.25,
        view=draw.choice(["dense", "dense", "padded", "offset"]),
    )


def draw_schedule(draw):
    choices = {
        "tile": ["64x64x64", "64x128x32", "128x64x64", "128x128x64", "128x256x64", "128x96x64", "256x64x32"],
        "stages": [1, 2, 3, 4],
        "copy": ["sync", "async", "tma"],
        "persistent": [0, 1],
        "ctas": [2, 4],
        "warp_specialize": [0, 1],
        "consumers": [1, 2],
        "cluster": ["1x1", "2x1", "1x2"],
        "split_k": [1, 2, 3],
    }
    return ",".join(f"{key}={draw.choice(values)}" for key, values in choices.items() if draw.random() < 0.4)


@pytest.mark.parametrize("number", range(CASES))
def test_a_drawn_matmul_equals_float64(number):
    draw, refusals = random.Random(number), []
    while len(refusals) < 20:
        gemm = draw_gemm(draw)
        options = {"schedule": draw_schedule(draw)} if number % 2 else {"rung": 1 + number // 2 % 9}
        print(gemm, options)
        try:
            program = mlsysc.compile(gemm.source(), target="sm_90a", **options)
        except mlsysc.CompileError as refusal:  # Drawn keys may contradict each other or the shape.
            assert "internal error" not in str(refusal)
            refusals.append(str(refusal))
        else:
            gemm.check(program, seed=draw.randrange(1000))
            return
    pytest.fail("\n".join(refusals))


@pytest.fixture(scope="module")
def pipelined(tmp_path_factory):
    gemm, path = Gemm((256, 128, 320), result="f16"), tmp_path_factory.mktemp("source") / "gemm.mlir"
    path.write_text(gemm.source())
    schedule = "tile=128x64x64,stages=2,copy=tma,warp_specialize=1,persistent=1,ctas=2,cluster=2x1"
    return gemm, mlsysc.compile(path, target="sm_90a", schedule=schedule)


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind", "mentions"),
    [
        (r"fence\.proxy\.async[\w.:]*;", "", "proxy-fence", ["TMA store"]),
        (
            r"(wgmma\.wait_group[\w.]*\s+)1;",
            r"\g<1>2;",
            "race",
            ["(producer)", "consumer", ".buffer0[", "phase"],
        ),
        (r"mbarrier\.arrive\.shared::cluster[^;]*;", "", "deadlock", ["(producer)", ".empty[0]", "arrivals"]),
        (r"wgmma\.fence[\w.]*;", "", "wgmma-fence", ["consumer"]),
    ],
)
def test_a_report_on_compiled_code_speaks_of_the_source(pipelined, pattern, replacement, kind, mentions):
    gemm, program = pipelined
    ptx, edits = re.subn(pattern, replacement, program.located_ptx)
    assert edits
    manifest = {key: value for key, value in program.manifest.items() if key not in ("ptx", "cubin_sha256")}
    for seed in SEEDS:
        with pytest.raises(mlsysc.HazardError, match=rf"gemm\.mlir:\d+:\d+: error: {kind}") as caught:
            gemm.check(Program(manifest, None, ptx), seed)
        assert all(text in str(caught.value) for text in mentions), str(caught.value)
