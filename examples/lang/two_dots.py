"""Two kernels that are not softmax attention, and get the same overlap of MMAs and vector work."""

from mlsysc import lang
from mlsysc.lang import array, f16

ROWS = array(f16, "rows", 128)
HIDDEN = array(f16, "hidden", 128)


def sigmoid(x):
    return 1 / (1 + lang.exp(-x))


@lang.kernel
def sigmoid_attention(q: ROWS, k: HIDDEN, v: HIDDEN, *, scale=128**-0.5):
    """sigmoid(scale * Q K^T) V, for one head. Keys past the end read as zeros, and so add nothing."""
    out = lang.empty(q.shape, q.dtype)
    for i in lang.grid(lang.cdiv(q.shape[0], 128)):
        queries, total = q.load((i * 128, 0), (128, 128)), lang.zeros((128, 128))
        for at in range(0, k.shape[0], 128):
            weights = sigmoid(queries @ k.load((at, 0), (128, 128)).T * scale)
            total += weights.to(f16) @ v.load((at, 0), (128, 128))
        out.store((i * 128, 0), total)
    return out


@lang.kernel
def mlp(x: ROWS, up: array(f16, 128, "hidden"), bias: array(f16, "hidden"), down: HIDDEN):
    """silu(x W1 + b) W2. The hidden layer never leaves the registers."""
    out = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], 128)):
        rows, total = x.load((i * 128, 0), (128, 128)), lang.zeros((128, 128))
        for at in range(0, down.shape[0], 64):
            hidden = rows @ up.load((0, at), (128, 64)) + bias.load(at, 64)[None, :]
            total += (hidden * sigmoid(hidden)).to(f16) @ down.load((at, 0), (64, 128))
        out.store((i * 128, 0), total)
    return out
