"""Optimisations are optional, and the IR after any pass is a program."""

import itertools

import pytest
from kerneltest import TARGET, build, check_exactly, matmul, operands, small

from mlsysc.compiler.lowering import lowering
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.stages import STAGES
from mlsysc.testing import run_passes

SHAPE = 136, 72, 200
SCHEDULE = "tile=64x64x64,ctas=2,cluster=2x1"
OPTIONAL = list(dict.fromkeys(step.name for steps in STAGES.values() for step in steps if step.optional))


@pytest.fixture(params=["matmul", "two dots"])
def case(request, examples):
    if request.param == "matmul":
        return matmul(*SHAPE), operands(*SHAPE), SCHEDULE
    inputs = [small((rows, 64), seed=rows + n) for n, rows in enumerate((72, 128, 128))]
    return (examples / "dot_reduce_dot.mlir").read_text(), inputs, ""


def lowered(text, schedule, observe):
    with lowering(Source.of(text), Options(target=TARGET, schedule=schedule)) as work:
        work.run(work.calls, observe)
        return work.program(assemble=False)


def test_each_optional_pass_can_be_skipped(case, device):
    text, inputs, schedule = case
    states = [("", None)]
    lowered(text, schedule, lambda work, call, _: states.append((call.name, work.text())))
    changing = {name for (_, old), (name, new) in itertools.pairwise(states) if new != old}
    assert {"async-copy", "async-mma"} <= changing
    for name in filter(changing.__contains__, OPTIONAL):
        print("without", name)
        check_exactly(text, inputs, device, schedule=schedule, skip=[name])


def test_all_optional_passes_can_be_skipped(case, device):
    text, inputs, schedule = case
    check_exactly(text, inputs, device, schedule=schedule, skip=OPTIONAL)


def test_the_ir_after_each_pass_compiles_on(case, device):
    text, inputs, schedule = case
    states = {}
    lowered(text, schedule, lambda work, call, _: states.setdefault(work.text(), call.name))
    programs = {}
    for state, name in states.items():
        program = lowered(state, "", None)
        programs.setdefault(program.ptx, (name, program))
    for name, program in programs.values():
        print("after", name)
        check_exactly(program, inputs, device)


@pytest.mark.parametrize(
    "passes",
    [
        "async-copy",
        "async-copy,pipeline",
        "async-copy,warp-specialize",
        "async-copy,pipeline,warp-specialize",
        "async-copy,warp-specialize,pipeline",
        "async-copy{copy=async},pipeline{stages=4},pipeline",
        "pipeline,warp-specialize,async-copy,async-copy",
    ],
)
def test_the_named_passes_run_alone(passes, device):
    source, inputs = matmul(*SHAPE), operands(*SHAPE)
    text = run_passes(source, f"tile-linalg,{passes}", target=TARGET, schedule="tile=64x64x64")
    assert "pipe.copy_async" in text
    assert (build(text)(*inputs, device=device) == inputs[2] + inputs[0].astype("f") @ inputs[1].T).all()
