"""The first dot's token is carried for a release, and takes no registers of its own."""

from mlsysc import lang
from mlsysc.lang import array, bf16, f32, i32


@lang.kernel
def program(
    a0: array(bf16, 1, "S0", 128),
    a1: array(bf16, 1, "S0", 256),
    a2: array(i32, "S0"),
    a3: array(bf16, "S0", 128),
    a4: array(bf16, 256, "S0"),
):
    S0 = a0.shape[1]
    out0 = lang.empty((128, 256), f32)
    out1 = lang.empty((1, 128, 256), f32, clear=True)
    for h0 in lang.grid(1):
        s0 = lang.zeros((128, 256), f32)
        for t0 in range(0, S0, 32):
            v0 = a0.load((h0, t0, 0), (32, 128))
            v1 = a2.load((t0,), (32,))
            v2 = a1.gather((h0, v1[:, None], lang.arange(256)[None, :]))
            s0 += v0.T @ v2
            v3 = a3.load((t0, 0), (32, 128))
            v4 = a4.load((0, t0), (256, 32))
            s0 += v3.T @ v4.T
        v5 = 1 - s0
        out0.store((h0 * 128, 0), v5)
        v6 = lang.floor(s0 * 0.25)
        out1.store((h0, 0, 0), v6)
    return (out0, out1)


FORM = "lang"
CALLS = [{"S0": 32}, {"S0": 24}]
RANGES = {"a2": (-1, 34)}
SPECIALS = {"a3": 0.004, "a4": 0.004, "a0": 0.004}
LAYOUTS = {}
OPTIONS = {"target": "sm_90a"}

if __name__ == "__main__":
    from mlsysc.tools.fuzz import replay

    replay(__file__)
