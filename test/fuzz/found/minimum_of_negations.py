"""On a card, ptxas lost one of these negations."""

from mlsysc import lang
from mlsysc.lang import array, i32


@lang.kernel
def program(a0: array(i32, 4, 4096)):
    S0 = a0.shape[1]
    out0 = lang.empty((S0,), i32)
    for w0 in lang.grid(lang.cdiv(S0, 2048)):
        s0 = lang.zeros((2048,), i32)
        v0 = a0.load((0, w0 * 2048), (4, 2048))
        v1 = -v0
        v2 = v1.min(0)
        s0 += v2
        out0.store((w0 * 2048,), s0, bounds=(S0 - 20,))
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
