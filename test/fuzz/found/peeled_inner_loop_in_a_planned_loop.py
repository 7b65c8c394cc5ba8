"""The outer loop holds several releases of one ring, and each must stay after the reads of its own slot."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32, i32


@lang.kernel
def program(
    a0: array(bf16, 4, 3, 32),
    a1: array(f32, 4, 2, 3, 32),
    a2: array(bf16, 64, 128),
    a3: array(bf16, 3, "S2", "S3"),
    a4: array(bf16, "S1", "S4"),
    a5: array(bf16, "S1", 32),
    a6: array(f32, 128),
    a7: array(bf16, 128, "S1"),
    a8: array(bf16, "S1", 64),
    a9: array(bf16, "S0", 64),
):
    S0 = a9.shape[0]
    S1 = a4.shape[0]
    out0 = lang.empty((128, S0), f32, clear=True)
    out1 = lang.empty((2, 128, 64), bf16)
    out2 = lang.empty((128, S0), f32)
    for w0, w1 in lang.grid(lang.cdiv(128, 32), lang.cdiv(S0, 128)):
        s0 = lang.zeros((32, 128), f32)
        s1 = lang.zeros((32, 128), f32)
        s2 = lang.zeros((32, 64), f32)
        for t0 in range(0, S1, 64):
            v0 = a0.load((w0, t0 // 64, 0), (32,))
            v1 = a1.load((w0, w1, t0 // 64, 0), (32,))
            v2 = v1.to(bf16)
            v3 = lang.concatenate([v0, v2], 0)
            v4 = v3[::2]
            v5 = v4.to(i32)
            v6 = ((v5 & 2) - 1).to(f32)
            v7 = a2.load((0, w0 * 32), (64, 32))
            v8 = a3.load((t0 // 64, 0, 0), (64, 64))
            v9 = v7.T @ v8
            v10 = lang.where((w0 * 32 + lang.arange(32)[:, None]) >= (t0 + lang.arange(64)[None, :]), v9, 1)
            v11 = v10.to(bf16)
            v12 = a4.load((t0, 0), (64, 32))
            v13 = s0.to(i32) % 5 - 2
            v14 = v13.to(bf16)
            v15 = v12 @ v14
            v16 = v15.to(bf16)
            s1 = s1 * v6[:, None] + v11 @ v16
            v17 = a5.load((t0, 0), (64, 32))
            s2 += v17.T @ v8
            for t1 in range(2):
                v18 = a6.load((w0 * 32,), (32,))
                v19 = v18.to(i32)
                v20 = ((v19 & 2) - 1).to(f32)
                v21 = a7.load((w0 * 32, t0), (32, 64))
                v22 = a8.load((t0, t1 * 32), (64, 32))
                v23 = v21 @ v22
                v24 = v23.to(bf16)
                v25 = a9.load((w1 * 128, t1 * 32), (128, 32))
                s0 = s0 * v20[:, None] + v24 @ v25.T
        out0.store((w0 * 32, w1 * 128), s1)
        out1.store((w1, w0 * 32, 0), s2)
        out2.store((w0 * 32, w1 * 128), s0)
    return (out0, out1, out2)


FORM = "lang"
CALLS = [
    {"S0": 256, "S1": 192, "S2": 64, "S3": 64, "S4": 32},
    {"S0": 256, "S1": 64, "S2": 64, "S3": 64, "S4": 32},
    {"S0": 128, "S1": 0, "S2": 64, "S3": 64, "S4": 32},
]
RANGES = {}
SPECIALS = {}
LAYOUTS = {"a1": "every other", "a3": "reversed", "a6": "dense", "a8": "every other"}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
