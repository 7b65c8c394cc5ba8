"""Only TMA needs the array to have rows, and no dot reads what it loads."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f8e5m2, f16, f32, i32, index


@lang.kernel
def program(
    n0: index,
    a0: array(f16, "S0", 192),
    a1: array(f8e5m2, 192, 32),
    a2: array(i32, 1, "S0", 4),
    a3: array(bf16, 32, 48),
):
    S0 = a0.shape[0]
    out0 = lang.empty((32, 192), f32, clear=True)
    out1 = lang.empty((1, 192, 48), bf16, clear=True)
    for w0 in lang.grid(lang.cdiv(192, 192)):
        s0 = lang.zeros((192, 48), f32)
        s1 = lang.zeros((32, 192), f32)
        for t0 in range(0, S0, n0):
            v0 = a0.load((t0, w0 * 192), (32, 192))
            v1 = v0.to(f32)
            s1 += v1
            v2 = a1.load((w0 * 192, 0), (192, 32))
            v3 = a2.load((w0, t0, 0), (32, 4))
            v4 = lang.unpack(v3, lang.u4, bf16)
            v5 = a3.load((0, 0), (32, 48))
            v6 = v4 @ v5
            v7 = v6.min(1)
            v8 = v7.to(i32) % 5 - 2
            v9 = v8.to(f32)
            v10 = v6 * v9[:, None]
            v11 = (v10.to(i32) & 3) - 1
            v12 = v11.to(f8e5m2)
            s0 += v2 @ v12
        out0.store((0, w0 * 192), s1)
        out1.store((w0, 0, 0), s0)
    return (out0, out1)


FORM = "lang"
CALLS = [{"S0": 32, "n0": 64}, {"S0": 24, "n0": 64}, {"S0": 0, "n0": 32}]
RANGES = {"a2": (0, 4294967296)}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
