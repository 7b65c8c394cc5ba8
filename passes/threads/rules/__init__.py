"""How each op is lowered to one thread's instructions. Importing this package fills the table."""

from mlsysc.passes.threads.rules import (
    atomics,
    control,
    copies,
    division,
    dot,
    global_memory,
    pairs,
    positions,
    printing,
    random,
    registers,
    shared_memory,
    stealing,
    tcgen05,
    wgmma,
)

__all__ = [
    "atomics",
    "control",
    "copies",
    "division",
    "dot",
    "global_memory",
    "pairs",
    "positions",
    "printing",
    "random",
    "registers",
    "shared_memory",
    "stealing",
    "tcgen05",
    "wgmma",
]
