"""The look-ahead of a pipeline must not wrap."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32


@lang.kernel
def program(a4: array(bf16, 160, 192), a5: array(bf16, 64, 160)):
    S2 = a4.shape[1]
    S3 = a4.shape[0]
    out2 = lang.empty((2, S2, 64), f32)
    for h0, w1 in lang.grid(2, lang.cdiv(S2, 64)):
        s0 = lang.zeros((64, 64), f32)
        for t0 in range(2147483487, 2147483487 + S3, 32):
            v9 = a4.load((t0 - 2147483487, w1 * 64), (32, 64))
            v10 = a5.load((0, t0 - 2147483487), (64, 32))
            s0 += v9.T @ v10.T
        out2.store((h0, w1 * 64, 0), s0)
    return (out2,)


FORM = "lang"
CALLS = [{}]
RANGES = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
