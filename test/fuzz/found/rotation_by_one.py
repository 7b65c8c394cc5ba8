"""Threads cannot share the longer part of this rotation, so it must be a take."""

from mlsysc import lang
from mlsysc.lang import array, i32, index


@lang.kernel
def program(a2: array(i32, 1, 7, 12, 5, 96)):
    for h0 in lang.grid(1):
        t0 = lang.zeros((), index)
        v3 = lang.full((12, 5, 96), 1, i32)
        v4 = lang.concatenate([v3[:, :, 1:], v3[:, :, :1]], 2)
        a2.store((h0, t0 // 96, 0, 0, 0), v4)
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
