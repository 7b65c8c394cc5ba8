"""Four warps cannot share 48 rows, and if each held them all, the sums would not fit."""

from mlsysc import lang
from mlsysc.lang import array, f16, f32, i32, index


@lang.kernel
def program(
    n0: index,
    a0: array(f16, 64, 96),
    a1: array(f16, 192, "S0"),
    a2: array(i32, 2, 64),
    a3: array(f16, "S0", 192),
    a4: array(i32, 2, 2, "S0"),
    a5: array(f16, 96, 192),
    a6: array(f16, 48, "S0"),
    S1: index,
):
    S0 = a1.shape[1]
    out0 = lang.empty((2, S0, S1), f16, clear=True)
    out1 = lang.empty((96, S0), f32)
    for w0, w1 in lang.grid(lang.cdiv(96, 48), lang.cdiv(S0, 64)):
        s0 = lang.zeros((48, 64), f32)
        s1 = lang.zeros((64, 48), f32)
        s2 = s0
        s3 = s0
        for t0 in range(0, n0, 64):
            s3 = s2
            s2 = s0
            v0 = a0.load((0, w0 * 48), (64, 48))
            v1 = a2.load((t0 // 64, 0), (64,))
            v2 = a1.gather(
                (
                    v1[:, None],
                    (w1 * 64 + lang.arange(64)[None, :]) // 8 * 16 + (w1 * 64 + lang.arange(64)[None, :]) % 8,
                )
            )
            s0 += v0.T @ v2
            v3 = a4.load((w0, t0 // 64, w1 * 64), (64,))
            v4 = a3.gather((v3[:, None], (t0 + 1 + lang.arange(64)[None, :])))
            v5 = a5.load((w0 * 48, t0), (48, 64))
            v6 = v4 @ v5.T
            s1 += v6
        out0.store((w0, w1 * 64, 0), s1)
        v7 = s0 + s3
        v8 = a6.load((0, w1 * 64), (48, 64))
        v9 = v8.to(f32)
        v10 = lang.maximum(v7, v9)
        out1.store((w0 * 48, w1 * 64), v10)
    return (out0, out1)


FORM = "lang"
CALLS = [{"S0": 64, "n0": 128, "S1": 48}, {"S0": 64, "n0": 64, "S1": 48}, {"S0": 64, "n0": 61, "S1": 48}]
RANGES = {"a2": (-1, 194), "a4": (-1, 66)}
SPECIALS = {"a6": 0.03, "a1": 0.03}
LAYOUTS = {}
OPTIONS = {"target": "sm_80"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
