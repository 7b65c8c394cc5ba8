"""A gather's table is moved above its ring, after the loads of another ring were replaced."""

from mlsysc import lang
from mlsysc.lang import array, f16, f32, i32


@lang.kernel
def program(a: array(f16, 64, 64), b: array(f16, 32, 64), c: array(f16, 64, 64), rows: array(i32, 64)):
    out = lang.empty((64, 64), f32)
    for _ in lang.grid(1):
        first = b.load((0, 0), (32, 64))
        total = first.T @ first
        right = a.load((0, 0), (64, 64))
        left = c.gather((rows.load((0,), (64,))[:, None], lang.arange(64)[None, :]))
        out.store((0, 0), total + left @ right)
    return (out,)


RANGES = {"rows": (-1, 66)}
OPTIONS = {"target": "sm_90a"}
