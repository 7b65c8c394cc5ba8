"""The generated op classes of `tm_tensor`, the dialect that torch-mlir emits beside linalg."""

import mlsysc.dialects.library  # noqa: F401  (registers the dialect)
from mlsysc._generated.tm_tensor_ops import *  # noqa: F403
