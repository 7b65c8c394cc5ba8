"""The left operand is written to shared memory beside the guard of the loop, which must still end."""

from mlsysc import lang
from mlsysc.lang import array, i8, i32, index


@lang.kernel
def program(a0: array(i8, 128, 128), a1: array(i8, 896, 48), a2: array(i8, 7, 128, 128)):
    out0 = lang.empty((128, 72), i32, clear=True)
    for w0 in lang.grid(lang.cdiv(128, 64)):
        s0 = lang.zeros((64, 64), i32)
        v0 = a0.load((w0 * 64, 0), (64, 128))
        s1 = v0
        t0 = lang.zeros((), index)
        while t0 < 896:
            v1 = a1.load((t0, 0), (128, 64))
            s0 = s1 @ v1
            v2 = a2.load((t0 // 128, w0 * 64, 0), (64, 128))
            s1 = v2
            t0 += 128
        out0.store((w0 * 64, 0), s0)
    return (out0,)


FORM = "lang"
CALLS = [{}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
