"""The first and last dots share an operand, and their other operands fit only one after the other."""

from mlsysc import lang
from mlsysc.lang import array, f16, f32, i64


@lang.kernel
def program(
    a1: array(f32, 253, 128),
    a4: array(f16, 128, 384),
    a5: array(f16, 3, 120, 253),
    a6: array(f16, 384, 56),
    a7: array(f16, 3, 253, 64),
    a8: array(f16, 120, 384),
):
    S0 = a1.shape[0]
    out0 = lang.empty((384, S0), i64, clear=True)
    for w0, w1 in lang.grid(lang.cdiv(384, 128), lang.cdiv(S0, 64)):
        v8 = a4.load((0, w0 * 128), (128, 128))
        v9 = a5.load((w0, 0, w1 * 64), (128, 64))
        v10 = v8.T @ v9
        v11 = a6.load((w0 * 128, 0), (128, 64))
        v12 = a7.load((w0, w1 * 64, 0), (64, 64))
        v13 = v10 + v11 @ v12.T
        v14 = a8.load((0, w0 * 128), (128, 128))
        v15 = v13 + v14.T @ v9
        out0.atomic("max", (w0 * 128 + lang.arange(128)[:, None], w1 * 64 + lang.arange(64)[None, :]), v15)
    return (out0,)


FORM = "lang"
CALLS = [{}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {}
OPTIONS = {"target": "sm_86"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
