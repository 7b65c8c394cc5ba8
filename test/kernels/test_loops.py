"""Loops of dots with drawn twists, under drawn schedules. MLSYSC_TEST_CASES=500 draws more of them."""

import os
import random

import pytest
from kerneltest import build, check_exactly, small

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16, f32, i32

CASES = int(os.environ.get("MLSYSC_TEST_CASES", "20"))
TWISTS = [
    "left outside",
    "left computed",
    "right computed",
    "left summed",
    "carried offset",
    "offset in memory",
    "ragged trips",
    "conditional",
    "rescaled",
    "second dot",
    "same accumulator",
    "chained",
    "stores",
    "repeated",
    "dot after",
    "bounds",
]
KEYS = {
    "stages": [1, 2, 3, 4],
    "copy": ["sync", "async", "tma"],
    "ctas": [2, 4],
    "warp_specialize": [0, 1],
    "consumers": [1, 2],
    "cluster": ["2x1", "1x2"],
    "mma": ["sync"],
    "ping_pong": [0, 1],
    "split_k": [2],
}
DEPTH, STEPS = 32, 5


@lang.kernel
def twisted(a, b, v, order: array(i32, STEPS), *, twists, rows, columns):
    shape = 3 * rows, 2 * columns
    out, history = lang.empty(shape, f32), lang.empty((STEPS, *shape), f32, clear=True)
    for i, j in lang.grid(3, 2):
        row, column = i * rows, j * columns
        total, other = lang.zeros((rows, columns)), lang.zeros((rows, columns))
        fixed = a.load((row, 0), (rows, DEPTH))
        for _ in lang.unrolled(2 if "repeated" in twists else 1):
            cursor = i * 0
            for step in range(i * 2 if "ragged trips" in twists else STEPS):
                at = step * DEPTH
                if "carried offset" in twists:
                    at, cursor = cursor, cursor + DEPTH
                if "offset in memory" in twists:
                    at = order[step].to(lang.index) * DEPTH
                left = fixed if "left outside" in twists else a.load((row, at), (rows, DEPTH))
                bounds = (None, 104) if "bounds" in twists else None
                right = b.load((column, at), (columns, DEPTH), bounds).T
                if "left summed" in twists:
                    other = other + left.to(f32).sum(1)[:, None]
                left = left + 1 if "left computed" in twists else left
                right = right * 2 if "right computed" in twists else right
                if "rescaled" in twists:
                    total = total * (order[step] % 2 * 2 - 1).to(f32)
                if "chained" in twists:
                    scores = left @ right
                    weights = (scores - scores.max(1)[:, None]).to(f16)
                    total += weights @ v.load((at, 0), (columns, columns))
                elif "conditional" in twists:
                    if order[step] != 1:
                        total += left @ right
                else:
                    total += left @ right
                if "second dot" in twists:
                    other += left @ v.load((at, 0), (DEPTH, columns))
                if "same accumulator" in twists:
                    total += a.load((row, 8), (rows, DEPTH)) @ v.load((at, 0), (DEPTH, columns))
                if "stores" in twists:
                    history.store((step, row, column), total)
        if "dot after" in twists:
            total += fixed @ v.load((0, 0), (DEPTH, columns))
        out.store((row, column), total - other)
    return out, history


@pytest.mark.parametrize("number", range(CASES))
def test_a_drawn_loop_equals_the_evaluator(number, device):
    draw = random.Random(number)
    twists = {TWISTS[number % len(TWISTS)], *draw.sample(TWISTS, draw.choice([0, 1, 2, 3]))}
    rows, columns = draw.choice([64, 128]), draw.choice([32, 64])
    shapes = [(3 * rows - 5, STEPS * DEPTH), (2 * columns, STEPS * DEPTH - 8), (STEPS * DEPTH, columns)]
    inputs = [
        *(small(shape, seed=n) for n, shape in enumerate(shapes)),
        small(STEPS, "i32", low=0, high=STEPS),
    ]
    types = [*(array(f16, *shape) for shape in shapes), array(i32, STEPS)]
    kernel = twisted.specialize(*types, twists=twists, rows=rows, columns=columns)
    target = draw.choice(["sm_90a"] * 4 + ["sm_80", "sm_100a" if device == "sim" else "sm_90a"])
    schedule = ",".join(
        f"{key}={draw.choice(values)}" for key, values in KEYS.items() if draw.random() < 0.25
    )
    print(sorted(twists), rows, columns, target, schedule)
    try:
        program = build(kernel, target=target, schedule=schedule)
    except mlsysc.CompileError as refusal:  # Drawn keys may contradict each other; no key at all must work.
        assert "reproduce" not in str(refusal)
        program = build(kernel, target=target)
    check_exactly(program, inputs, device, seed=number)
