"""PyTorch support: importing this registers `torch.ops.mlsysc` and the `torch.compile` back end.

docs/pytorch.md describes both. The names below are public, and the modules of this package are internal.
"""

from importlib.metadata import entry_points
from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "mlsysc.torch needs PyTorch: install it, or the extra mlsysc[torch]", name="torch"
    )

import torch

from mlsysc.torch.compiling import backend
from mlsysc.torch.exporting import export
from mlsysc.torch.layers import QuantizedLinear, quantize
from mlsysc.torch.report import Leftover, Report

__all__ = ["Leftover", "QuantizedLinear", "Report", "backend", "export", "quantize"]

# PyTorch registers an entry point when it is first used, and refuses a name that it has already.
if "mlsysc" not in entry_points(group="torch_dynamo_backends").names:
    torch._dynamo.register_backend(backend, name="mlsysc")
