"""The example beside each op in the .td files parses, verifies, and survives both printed forms."""

import re
import textwrap
from pathlib import Path

import pytest
from mlir import ir

from mlsysc.dialects import context

BUFFER = "memref<128x64xf16, #pipe.shared<128>>"
VALUES = {
    "a": "memref<?x?xf16>",
    "c": "memref<?x?xf32>",
    "i": "index",
    "j": "index",
    "x": "f32",
    "acc": "tensor<128x128xf32>",
    "lhs": "tensor<128x64xf16>",
    "rhs": "tensor<64x128xf16>",
    "rows": "tensor<128xi32>",
    "column": "tensor<128xf32>",
    "buffer": BUFFER,
    "ring": f"!pipe.ring<4, {BUFFER}>",
    "token": "!pipe.token<tensor<128x128xf32>>",
}


def examples_of(dialect):
    text = (Path(__file__).parents[2] / "dialects" / dialect / f"{dialect.title()}.td").read_text()
    return text, [textwrap.dedent(example) for example in re.findall(r"```mlir\n(.*?)```", text, re.DOTALL)]


@pytest.mark.parametrize("dialect", ["tile", "pipe"])
def test_every_op_has_an_example_that_round_trips(dialect):
    text, examples = examples_of(dialect)
    shown = set()
    for example in examples:
        given = [name for name in VALUES if not re.search(rf"%{name} =|\([^)]*%{name}\b[^)]*\) in", example)]
        arguments = ", ".join(f"%{name}: {VALUES[name]}" for name in given)
        with context():
            module = ir.Module.parse(f"func.func @example({arguments}) {{\n{example}\nreturn\n}}")
            generic = module.operation.get_asm(print_generic_op_form=True)
            for printed in (str(module), generic):
                assert ir.Module.parse(printed).operation.get_asm(print_generic_op_form=True) == generic
        shown |= set(re.findall(rf'"{dialect}\.(\w+)"\(', generic))
    assert shown == set(re.findall(r'def \w+Op : \w*Op<(?:\w+, )?"(\w+)"', text))
