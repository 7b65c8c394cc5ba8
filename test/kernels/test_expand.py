"""Any plan that `expand` accepts leaves a loop's results as they were."""

import random

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import scf

from mlsysc import CompileError
from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.reference import evaluate
from mlsysc.passes.kit import walk
from mlsysc.passes.planner.expand import expand
from mlsysc.passes.planner.plan import Plan, loop_ops

CARRIED, OPS, LOOPS = 4, 4, 60


def draw_loop(rng):
    """Its carried values often begin equal, and are given each other, the counter or a constant."""
    carried = [f"%x{n}" for n in range(CARRIED)]
    values, lines = [*carried, "%i", "%c3"], []
    for n in range(OPS):
        op = rng.choice(["addi", "subi", "xori"])
        lines.append(f"%v{n} = arith.{op} {rng.choice(values)}, {rng.choice(values)} : index")
        values += [f"%v{n}"] * 2
    types = ", ".join(["index"] * CARRIED)
    lines.append(f"scf.yield {', '.join(rng.choices(values, k=CARRIED))} : {types}")
    initial = ", ".join(f"{name} = {rng.choice(['%c3', '%c3', '%c1'])}" for name in carried)
    stores = (
        f"%w{n} = arith.index_cast %r#{n} : index to i32\nmemref.store %w{n}, %out[%c{n}] : memref<4xi32>"
        for n in range(CARRIED)
    )
    return "\n".join(
        [
            "func.func @f(%n: index) -> memref<4xi32> {",
            *(f"%c{n} = arith.constant {n} : index" for n in range(CARRIED)),
            "%out = memref.alloc() : memref<4xi32>",
            f"%r:{CARRIED} = scf.for %i = %c1 to %n step %c2 iter_args({initial}) -> ({types}) {{",
            *lines,
            "}",
            *stores,
            "return %out : memref<4xi32>\n}",
        ]
    )


def expanded(source, rng):
    """The function under a random plan, or None if that is refused."""
    with session():
        module = ir.Module.parse(source)
        (loop,) = walk(module, scf.ForOp)
        ops = loop_ops(loop)
        stages = dict(zip(ops, sorted(rng.choices([0, 0, 1, 2], k=OPS)), strict=True))
        order = sorted(ops, key=lambda op: -stages[op]) if rng.random() < 0.5 else ops
        try:
            expand(loop, Plan(order, stages))
        except CompileError:
            return None
        module.operation.verify()
        return str(module)


@pytest.mark.parametrize("seed", range(4))
def test_random_plans_of_random_loops(seed):
    rng, accepted = random.Random(seed), 0
    for source in (draw_loop(rng) for _ in range(LOOPS)):
        if (planned := expanded(source, rng)) is not None:
            accepted += 1
            for end in (0, 2, 4, 6, 13):
                got, wanted = (evaluate(each, [end]).results[0].values for each in (planned, source))
                np.testing.assert_array_equal(got, wanted, f"to {end}:\n{source}\n{planned}")
    assert accepted > LOOPS // 4
