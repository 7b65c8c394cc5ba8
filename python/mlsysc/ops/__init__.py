"""Ready-made kernels, which compile on first use. docs/ops.md describes them.

The names below are public. The modules that they come from are internal.
"""

from mlsysc.ops import attending, convolution, cross_entropy, delta_rule, gemm, quantized
from mlsysc.ops.gemm.calls import tuning
from mlsysc.ops.programs import warm_up
from mlsysc.ops.pytorch import visible_to_pytorch
from mlsysc.ops.quantized.weight import QuantizedWeight

attention = visible_to_pytorch(attending.attention)
attention_backward = visible_to_pytorch(attending.attention_backward)
conv2d = visible_to_pytorch(convolution.conv2d)
gated_delta_rule = visible_to_pytorch(delta_rule.gated_delta_rule)
grouped_matmul = visible_to_pytorch(gemm.grouped_matmul)
latent_attention = visible_to_pytorch(attending.latent_attention)
linear_cross_entropy = visible_to_pytorch(cross_entropy.linear_cross_entropy)
matmul = visible_to_pytorch(gemm.matmul)
paged_attention = visible_to_pytorch(attending.paged_attention)
quantized_matmul = visible_to_pytorch(quantized.quantized_matmul)
scaled_matmul = visible_to_pytorch(gemm.scaled_matmul)

__all__ = [
    "QuantizedWeight",
    "attention",
    "attention_backward",
    "conv2d",
    "gated_delta_rule",
    "grouped_matmul",
    "latent_attention",
    "linear_cross_entropy",
    "matmul",
    "paged_attention",
    "quantized_matmul",
    "scaled_matmul",
    "tuning",
    "warm_up",
]
