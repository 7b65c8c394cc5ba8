"""The result is empty, which the grids of a split sum do not show, and there is only one variant."""

from mlsysc import lang
from mlsysc.lang import array, f16, f32, index


@lang.kernel
def program(a1: array(f16, 63, 64), S0: index, S1: index):
    out0 = lang.empty((S0, 128), f32)
    for w0, w1 in lang.grid(lang.cdiv(S0, 16), lang.cdiv(128, 64)):
        s0 = lang.zeros((16, 64), f32)
        for _ in range(0, S1, 64):
            v3 = a1.load((0, 0), (64, 64))
            v1 = lang.full((16, 64), 1, f16)
            s0 += v1 @ v3
        out0.store((w0 * 16, w1 * 64), s0)
    return (out0,)


FORM = "lang"
CALLS = [{"S0": 0, "S1": 61}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
