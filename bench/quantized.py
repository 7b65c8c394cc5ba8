"""Time `mlsysc.ops.quantized_matmul`: int4 beside Humming, and MXFP4 and int8 beside a copy of their bytes.

    python bench/quantized.py [--quick] [--group int4] [--only 8192x8192] [--schedule split_k=4]

Humming is the wheel humming-kernels. The group `bf16` needs no wheel: it has the same int4 cases beside
cuBLAS with unquantised weights. A ratio is the peer's time over ours.
"""

import functools
import sys
from typing import Any

from products import normal, parser_for
from races import Call, Race, copy_of, error, run

from mlsysc import ops

LAYERS = [(8192, 8192), (14336, 4096)]
GROUP = 128


@functools.cache
def _weight(n: int, k: int, bits: int | str) -> ops.QuantizedWeight:
    return ops.QuantizedWeight.quantize(normal(n, k), bits, GROUP)


def _inputs(tokens: int, n: int, k: int, bits: int | str) -> list[Any]:
    return [normal(tokens, k), _weight(n, k, bits).map(lambda array: array.clone())]


def _humming(x: Any, weight: ops.QuantizedWeight) -> Call:
    from humming.layer import HummingLayer

    (n, k), config = weight.shape, {"dtype": "int4", "group_size": GROUP}
    layer = HummingLayer(shape_n=n, shape_k=k, weight_config=config, torch_dtype=x.dtype).cuda()
    layer.load_from_unquantized(weight.dequantize(x.dtype))
    layer.transform()
    return functools.partial(layer, x)


def _cublas(x: Any, weight: ops.QuantizedWeight) -> Call:
    return functools.partial(x.matmul, weight.dequantize(x.dtype).T)


def _race(group: str, tokens: int, n: int, k: int, bits: int | str, peer: Any) -> Race:
    return Race(
        group,
        f"{group} {tokens}x{n}x{k}",
        2 * tokens * n * k,
        functools.partial(_inputs, tokens, n, k, bits),
        ops.quantized_matmul,
        peer,
        lambda result, x, weight: [error(result, x.double() @ weight.dequantize().double().T)],
    )


RACES = [
    *(
        _race(group, tokens, n, k, 4, peer)
        for group, peer in (("int4", _humming), ("bf16", _cublas))
        for n, k in LAYERS
        for tokens in (1, 16, 128, 4096)
    ),
    *(
        _race(group, 16, n, k, bits, lambda x, weight: copy_of(weight.nbytes))
        for group, bits in (("mxfp4", "mxfp4"), ("int8", 8))
        for n, k in LAYERS
    ),
]
QUICK = [race.name for race in RACES if race.group != "int4" and " 1x" not in race.name]

if __name__ == "__main__":
    sys.exit(run(RACES, parser_for(__doc__), QUICK))
