"""LLVM computes the next iteration's operand before the wait for the MMA that reads this one's."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32, i32


@lang.kernel
def program(a: array(bf16, 192, 64), first: array(f32, 64, 48)):
    out = lang.empty((64, 48), f32)
    for _ in lang.grid(1):
        total = first.load((0, 0), (64, 48))
        for at in range(0, 192, 64):
            left = abs(a.load((at, 0), (64, 64)).T)
            total += left @ ((total.to(i32) & 3) - 1).to(bf16)
        out.store((0, 0), total)
    return (out,)


FORM = "lang"
CALLS = [{}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
