"""An MLIR compiler for GPU tensor kernels."""

from mlsysc.errors import CompileError, Error, HazardError, LaunchError

__all__ = ["CompileError", "Error", "HazardError", "LaunchError"]
