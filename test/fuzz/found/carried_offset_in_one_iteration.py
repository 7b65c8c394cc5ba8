"""A carried offset must stay visibly aligned for TMA when its loop of one iteration is pipelined."""

from mlsysc import lang
from mlsysc.lang import array, bf16


@lang.kernel
def program(a: array(bf16, 256, 48)):
    out = lang.empty((64, 256), bf16)
    for j in lang.grid(2):
        total, column = lang.zeros((64, 128)), 0
        for _ in range(0, 48, 48):
            scores = lang.full((64, 48), 1, bf16) @ lang.full((48, 48), 1, bf16)
            total = scores.to(bf16) @ a.load((j * 128, column), (128, 48)).T
            column += 48
        out.store((0, j * 128), total)
    return (out,)


OPTIONS = {"target": "sm_90a"}
