"""Time `mlsysc.ops.gated_delta_rule` beside flash-linear-attention, which is the wheel fla-core.

    python bench/delta_rule.py [--group fla|copy]

The group `copy` needs no wheel: its peer is a copy that moves the bytes of q, k, v and the result.
"""

import functools
import sys
from typing import Any

from products import normal, parser_for
from races import Call, Race, copy_of, error, run

from mlsysc import ops

SHAPE = 4, 8192, 32, 128
CHECKED_TOKENS = 512


def _inputs() -> list[Any]:
    from torch.nn import functional

    q, k = (functional.normalize(normal(*SHAPE), dim=-1) for _ in range(2))
    g = functional.logsigmoid(normal(*SHAPE[:3], dtype="float32")) / 16
    return [q, k, normal(*SHAPE), g, normal(*SHAPE[:3]).sigmoid()]


def _errors(result: Any, *arrays: Any) -> list[float]:
    """Against the recurrence, for the start of one head."""
    import torch

    state, expected = result.new_zeros((SHAPE[3],) * 2).double(), []
    for q, k, v, g, beta in zip(*(x[-1, :CHECKED_TOKENS, -1].double() for x in arrays), strict=True):
        state = state * g.exp()
        state = state + k.outer(beta * (v - k @ state))
        expected.append(q @ state * SHAPE[3] ** -0.5)
    return [error(result[-1, :CHECKED_TOKENS, -1], torch.stack(expected))]


def _fla(*arrays: Any) -> Call:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    return functools.partial(chunk_gated_delta_rule, *arrays)


RACES = [
    Race(
        group,
        f"{group} 4x8192x32x128",
        4 * 2 * 4 * 8192 * 32 * 128,
        _inputs,
        ops.gated_delta_rule,
        peer,
        _errors,
    )
    for group, peer in (("copy", lambda q, *_: copy_of(4 * q.nbytes)), ("fla", _fla))
]

if __name__ == "__main__":
    sys.exit(run(RACES, parser_for(__doc__)))
