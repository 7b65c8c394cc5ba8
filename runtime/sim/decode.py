"""Turn a kernel's syntax tree into a program."""

from functools import lru_cache

from . import flow, isa  # noqa: F401 (importing isa registers the handlers)
from .decoder import HANDLERS, Decoder
from .hazards import Place
from .program import Op, Program
from .syntax import Instruction, Kernel, Module

_LONGEST_NAME = 5  # In dot-separated words, as in cp.reduce.async.bulk.tensor.


@lru_cache(maxsize=16)
def decode(module: Module, kernel: Kernel) -> Program:
    program = Program(module, kernel)
    ops = program.ops = [decode_instruction(program, source) for source in kernel.body]
    successors = [[*op.targets, *[pc + 1] * op.falls_through] for pc, op in enumerate(ops)]
    for op, rank in zip(ops, flow.ranks(successors), strict=True):
        op.rank = rank
        for target in op.targets:
            ops[target].is_target = True
    return program


def _handler_name(opcode: str) -> str:
    words = opcode.split(".")
    prefixes = (".".join(words[:count]) for count in range(_LONGEST_NAME, 0, -1))
    return next((name for name in prefixes if name in HANDLERS), "")


def is_known(opcode: str) -> bool:
    return bool(_handler_name(opcode))


def decode_instruction(program: Program, source: Instruction) -> Op:
    origin = None
    if source.loc and source.loc[1] and source.loc[0] in program.module.files:
        origin = (program.module.files[source.loc[0]], *source.loc[1:])
    op = Op(lambda warp, lanes: None, Place(source.opcode, source.line, origin))
    decoder = Decoder(program, source, _handler_name(source.opcode), op)
    if not decoder.name:
        raise decoder.unsupported()
    op.run = HANDLERS[decoder.name](decoder)
    if decoder.modifiers:
        raise decoder.unsupported(f" (for .{decoder.modifiers[0][:40]})")
    if source.guard:
        op.guard, op.negated = decoder.predicate(source.guard)
        op.falls_through = True
    return op
