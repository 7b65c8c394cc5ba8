"""PTX instructions that plugins teach the simulator. This is apart from it, to be quick to import."""

import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mlsysc.errors import LaunchError

Function = TypeVar("Function", bound=Callable[..., Any])
_TYPE = re.compile(r"pred|[bus](16|32|64)|f16|bf16|f32|f64")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    result: str
    operands: tuple[str, ...]
    function: Callable[..., Any]

    def compute(self, dtype: np.dtype[Any], *operands: Any) -> Any:
        """The result for each lane of a warp. The operands are copied, since registers share their arrays."""
        try:
            result = np.asarray(self.function(*map(np.array, operands)))
            return np.broadcast_to(result, operands[0].shape).astype(dtype, order="C")
        except Exception as failure:
            code = self.function.__code__
            lines = [
                x.lineno
                for x in traceback.extract_tb(failure.__traceback__)
                if x.filename == code.co_filename
            ]
            place = f"{code.co_filename}:{lines[-1] if lines else code.co_firstlineno}"
            raise LaunchError(
                f"{place}: error: {self.opcode} raised {type(failure).__name__}: {failure}"
            ) from failure


INSTRUCTIONS: dict[str, Instruction] = {}


def register_instruction(opcode: str, result: str, operands: Sequence[str]) -> Callable[[Function], Function]:
    """Teach the simulator an instruction that computes one register from others.

    `opcode` has all its modifiers, and the types are PTX's, such as `u32`. The function gets a NumPy array
    of 32 lanes for each operand, and gives one.
    """
    types = [result, *operands]
    if not operands or isinstance(operands, str) or not all(_TYPE.fullmatch(str(name)) for name in types):
        raise LaunchError(
            f"{opcode} needs a result and operands of PTX's types, such as u32 or f32, not {types}"
        )

    def register(function: Function) -> Function:
        INSTRUCTIONS[opcode] = Instruction(opcode, result, tuple(operands), function)
        return function

    return register
