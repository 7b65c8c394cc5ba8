"""The second loop never runs, and must stay in every role or in none."""

from math import inf

from mlsysc import lang
from mlsysc.lang import array, bf16, f32


@lang.kernel
def program(
    a0: array(bf16, 128, 384),
    a1: array(bf16, 128, 64),
    a2: array(bf16, 64, 288),
    a3: array(f32, 288),
    a4: array(f32, 384, 288),
):
    out0 = lang.empty((384, 288), f32, may_alias=[a4])
    for w0, w1 in lang.grid(lang.cdiv(384, 128), lang.cdiv(288, 96)):
        s0 = lang.zeros((128, 96))
        peak0, weight0 = lang.full(128, -inf), lang.zeros(128)
        for t0_from, t0_to in ((0, 64), (64, 64)):
            v0 = a0.load((0, w0 * 128), (128, 128))
            for t0 in range(t0_from, t0_to, 64):
                v1 = a1.load((0, t0), (128, 64))
                v2 = v0.T @ v1
                v3 = v2 * 0.0625
                v4 = lang.maximum(peak0, v3.max(1))
                v5 = lang.exp2(v3 - v4[:, None])
                v6 = lang.exp2(peak0 - v4)
                peak0, weight0 = v4, weight0 * v6 + v5.sum(1)
                v7 = v5.to(bf16)
                v8 = a2.load((t0, w1 * 96), (64, 96))
                s0 = s0 * v6[:, None] + v7 @ v8
        v9 = s0 / lang.maximum(weight0, 0.5)[:, None]
        v10 = a3.load((w1 * 96,), (96,))
        v11 = v9 + v10[None, :]
        v12 = a4.load((w0 * 128, w1 * 96), (128, 96))
        v13 = v11 * v12
        out0.store((w0 * 128, w1 * 96), v13)
    return (out0,)


FORM = "lang"
CALLS = [{}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {"out": "argument"}
OPTIONS = {"target": "sm_100a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
