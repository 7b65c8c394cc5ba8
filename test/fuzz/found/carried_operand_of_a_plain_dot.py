"""The last dot is too shallow for the tensor cores, and its operand's layout must stay out of the loop."""

from mlsysc import lang
from mlsysc.lang import array, f32, i8, i32, i64


@lang.kernel
def program(
    a0: array(i64, 16, 128),
    a1: array(i64, 2, 128, 16),
    a2: array(i8, 128, 64),
    a3: array(i8, 128, 128),
    a4: array(f32, 1, 128, 16),
    a5: array(i32, 1, 128, 16),
    a6: array(i8, 16, 16),
    a7: array(i32, 1, 128, 16),
):
    out0 = lang.empty((1, 128, 16), i32, may_alias=[a5])
    out1 = lang.empty((1, 128, 16), i32, may_alias=[a7])
    for h0 in lang.grid(1):
        v0 = a0.load((0, 0), (16, 128))
        v1 = v0.T.to(i32)
        s0 = v1
        s1 = lang.zeros((128, 16), i32)
        s2 = s0
        for t0 in range(0, 128, 64):
            s2 = s0
            v2 = a1.load((t0 // 64, 0, 0), (128, 16))
            v3 = v2.to(i32)
            s0 += v3
            v4 = a2.load((0, 0), (128, 64))
            v5 = a3.load((t0, 0), (64, 128))
            v6 = s2 % 5 - 2
            v7 = v6.to(i8)
            v8 = v5 @ v7
            v9 = a4.load((h0, t0, 0), (64, 16))
            v10 = v9.to(i32)
            v11 = v8 - v10
            v12 = (v11 & 3) - 1
            v13 = v12.to(i8)
            s1 += v4 @ v13
        v14 = a5.load((h0, 0, 0), (128, 16))
        v15 = s1 - v14
        out0.store((h0, 0, 0), v15)
        v16 = lang.maximum(s0, s2)
        v17 = (v16 & 3) - 1
        v18 = v17.to(i8)
        v19 = a6.load((0, 0), (16, 16))
        v20 = v18 @ v19.T
        v21 = a7.load((h0, 0, 0), (128, 16))
        v22 = v20 - v21
        out1.store((h0, 0, 0), v22)
    return (out0, out1)


FORM = "lang"
CALLS = [{}]
RANGES = {}
SPECIALS = {}
LAYOUTS = {"out": "argument"}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
