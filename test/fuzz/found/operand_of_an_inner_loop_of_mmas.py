"""The outer loop's slot is read by MMAs that are still running when the inner loop ends."""

from mlsysc import lang
from mlsysc.lang import array, f16, f32, u16


@lang.kernel
def program(a0: array(f16, 128, 512), a1: array(f16, 128, 128), a2: array(u16, 512, 128)):
    for w0, w1 in lang.grid(lang.cdiv(512, 128), lang.cdiv(128, 64)):
        s0 = lang.zeros((128, 64), f32)
        for _outer in range((lang.cdiv(160, 32) - 1) * 32, -1, -32):
            v0 = a0.load((0, w0 * 128), (128, 128))
            for _inner in range((lang.cdiv(32, 32) - 1) * 32, -1, -32):
                v1 = a1.load((0, w1 * 64), (128, 64))
                s0 += v0.T @ v1
        a2.store((w0 * 128, w1 * 64), s0)
    return (a2,)


FORM = "lang"
CALLS = [{}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
