"""Turn a kernel's syntax tree into a program."""

from functools import lru_cache, partial

from mlsysc.runtime.instructions import INSTRUCTIONS

from . import flow, isa  # noqa: F401 (importing isa registers the handlers)
from .decoder import HANDLERS, Decoder
from .grid import Run
from .hazards import Place
from .isa.pure import simple
from .program import Op, Program
from .syntax import Instruction, Kernel, Module
from .values import TYPES

_LONGEST_NAME = 5  # In dot-separated words, as in cp.reduce.async.bulk.tensor.


def decode(module: Module, kernel: Kernel) -> Program:
    return _decoded(module, kernel, *INSTRUCTIONS.values())


@lru_cache(maxsize=16)
def _decoded(module: Module, kernel: Kernel, *plugged: object) -> Program:
    """What plugins have `plugged` in is part of the key, since they may be edited."""
    program = Program(module, kernel)
    ops = program.ops = [decode_instruction(program, source) for source in kernel.body]
    successors = [[*op.targets, *[pc + 1] * op.falls_through] for pc, op in enumerate(ops)]
    for op, rank in zip(ops, flow.ranks(successors), strict=True):
        op.rank = rank
        for target in op.targets:
            ops[target].is_target = True
    return program


def _handler_name(opcode: str) -> str:
    if opcode in INSTRUCTIONS:
        return opcode
    words = opcode.split(".")
    prefixes = (".".join(words[:count]) for count in range(_LONGEST_NAME, 0, -1))
    return next((name for name in prefixes if name in HANDLERS), "")


def _of_plugin(d: Decoder) -> Run:
    known = INSTRUCTIONS[d.name]
    result, types = TYPES[known.result], [TYPES[name] for name in known.operands]
    return simple(d, partial(known.compute, result.dtype), result, *types)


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
    op.run = (_of_plugin if decoder.name in INSTRUCTIONS else HANDLERS[decoder.name])(decoder)
    if decoder.modifiers:
        raise decoder.unsupported(f" (for .{decoder.modifiers[0][:40]})")
    if source.guard:
        op.guard, op.negated = decoder.predicate(source.guard)
        op.falls_through = True
    return op
