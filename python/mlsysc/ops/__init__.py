"""Ready-made kernels, which compile on first use. docs/ops.md describes them.

The names below are public. The modules that they come from are internal.
"""

from mlsysc.ops.attending import attention, paged_attention
from mlsysc.ops.gemm import grouped_matmul, matmul, scaled_matmul

__all__ = ["attention", "grouped_matmul", "matmul", "paged_attention", "scaled_matmul"]
