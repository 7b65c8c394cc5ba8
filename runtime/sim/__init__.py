"""Run PTX with NumPy, and check it for races and deadlocks (docs/simulator.md).

The names below are public; the submodules are internal. Nothing here imports the compiler, so a
misreading of the PTX ISA has to be made twice to go unseen.
"""

from .api import launch, parse
from .arguments import Pointer, TensorMap, Unwritten
from .counters import Counters
from .hazards import Hazard
from .syntax import Module

__all__ = ["Counters", "Hazard", "Module", "Pointer", "TensorMap", "Unwritten", "launch", "parse"]
