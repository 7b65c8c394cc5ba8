"""The two roundings become one, which must wait for the MMA that still reads the last result."""

from mlsysc import lang
from mlsysc.lang import array, f16, f32, index


@lang.kernel
def program(a1: array(f16, 3, 128, 64), a7: array(f16, 3, 64, 128), S4: index):
    S0 = a1.shape[1]
    out2 = lang.empty((1, S0, S4), f32)
    for w0, w1 in lang.grid(lang.cdiv(S0, 64), lang.cdiv(64, 64)):
        s2 = lang.zeros((64, 64), f32)
        v19 = lang.full((64, 64), 1, f16)
        v22 = lang.full((64, 64), 1, f16)
        for t1 in range(0, S4, 64):
            v18 = a7.load((t1 // 64, 0, w0 * 64), (64, 64))
            v20 = v18.T @ v19
            v21 = v20.to(f16)
            s2 += v21 @ v22.T
            v23 = v20.T.to(f16)
            v29 = lang.full((64, 64), 1, f16)
            s2 += v23 @ v29
            out2.store((w1, w0 * 64, t1), s2)
    return (out2,)


FORM = "lang"
CALLS = [{"S4": 192}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
