"""Each of 16 warps would hold whole rows of three carried tiles. Fewer warps have the registers for that."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32, i32, i64, index


@lang.kernel
def program(
    n0: index,
    a0: array(bf16, 384, "S0"),
    a1: array(i32, 48, "S0"),
    a2: array(bf16, 384),
    a3: array(bf16, 3, 64, 128),
    a4: array(bf16, 64, "S0"),
    a5: array(i64, 3, "S0"),
    a6: array(i32, 3, "S0"),
    a7: array(i32, 1),
    n1: index,
):
    S0 = a0.shape[1]
    out0 = lang.empty((384, S0), bf16, clear=True)
    out1 = lang.empty((S0, 128), f32)
    for w0 in lang.grid(lang.cdiv(S0, 64)):
        s0 = lang.zeros((64, 128), f32)
        s1 = s0
        s2 = s0
        for t0 in range(n0):
            s2 = s1
            s1 = s0
            v0 = a0.load((t0 * 128, w0 * 64), (128, 64))
            v1 = a1.load((t0 * 16, w0 * 64), (16, 64))
            v2 = ((v1[:, None, :] >> (lang.arange(8).to(i32) * 4)[None, :, None]) & 15).reshape(128, 64) - 8
            v3 = v2.to(bf16)
            v4 = a2.load((t0 * 128,), (128,))
            v5 = v3 * v4[:, None]
            v6 = a3.gather((t0, lang.minimum(lang.arange(64)[:, None], 43), lang.arange(128)[None, :]))
            v7 = v5 @ v6
            v8 = lang.minimum(v7, v7)
            v9 = v8.to(i32) % 5 - 2
            v10 = v9.to(bf16)
            s0 += v0.T @ v10
            v11 = a5.load((t0, w0 * 64), (64,))
            v12 = a6.load((t0, w0 * 64), (64,))
            v13 = a4.gather((v11[:, None], v12[None, :]))
            v14 = v5 @ v13
            out0.store((t0 * 128, w0 * 64), v14)
        v15 = lang.maximum(s0, s2)
        v16 = a7.load((w0,), ())
        b0 = v15
        if v16 > 0:
            v17 = v15.max(0)
            v18 = v15 - v17[None, :]
            b0 = v18
        else:
            v19 = -v15
            b0 = v19
        v20 = lang.where(lang.arange(64)[:, None] >= lang.arange(128)[None, :], b0, 1)
        out1.store((w0 * 64, 0), v20)
    return (out0, out1)


FORM = "lang"
CALLS = [{"S0": 64, "n0": 3, "n1": 64}, {"S0": 61, "n0": 0, "n1": 40}, {"S0": 56, "n0": 1, "n1": 0}]
RANGES = {"a1": (-2147483648, 2147483648), "a5": (-1, 66), "a6": (-1, 66)}
OPTIONS = {"target": "sm_80"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
