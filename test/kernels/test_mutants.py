"""A damaged tile or pipe file compiles, or is refused at a line. MLSYSC_TEST_CASES=500 damages more."""

import os
import re

import pytest
from kerneltest.mutants import mutant, originals, outcome

import mlsysc

CASES = int(os.environ.get("MLSYSC_TEST_CASES", "25"))
BATCH = 50


@pytest.fixture(scope="module")
def texts(examples):
    return originals(examples)


def test_the_originals_compile(texts):
    assert all(isinstance(outcome(text), mlsysc.Program) for text in texts)


@pytest.mark.parametrize("batch", range(max(CASES // 5, 1)))
def test_mutants(batch, texts):
    for number in range(batch * BATCH, (batch + 1) * BATCH):
        result = outcome(mutant(texts, number))
        assert isinstance(result, mlsysc.Program) or re.match(r"<source>:\d+", str(result)), (number, result)


def test_a_token_with_a_layout_that_its_mma_cannot_have(texts):
    text = next(text for text in texts if "pipe.ready" in text).replace("reg(2, 2)", "reg(2, 256)")
    assert "a running MMA cannot change its layout" in str(outcome(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pipe.release", "pipe.commit", "this commit has no acquire"),
        ("pipe.commit %ring : !ring", "", "never committed"),
        ("pipe.commit %ring", "pipe.commit %ring : !ring pipe.release %ring", "only a role that waits"),
        ('pipe.role "producer"', 'pipe.commit %ring : !ring pipe.role "producer"', "inside a pipe.role"),
        (
            "64x64xf32>\n!buffer",
            "64x64xf32, #tile.layout<[lane(32, 1)]>>\n!buffer",
            "not a layout of its shape",
        ),
        ("-> memref<64x64xf32> {", "-> memref<64x64xf32> attributes {mlsysc.variant} {", "must be a string"),
        ("alloc() :", "alloc() {mlsysc.may_alias = array<i64: 3>} :", "positions of arguments"),
        ("arith.addf", "arith.remf", "arith.remf is not supported"),
    ],
)
def test_slips_in_a_pipe_file(old, new, message, examples):
    text = (examples / "barriers_pipe.mlir").read_text().replace(old, new)
    assert re.match(rf"<source>:\d+:\d+: error: .*{message}", str(outcome(text)))
