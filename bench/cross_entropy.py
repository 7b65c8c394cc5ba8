"""Time `mlsysc.ops.linear_cross_entropy` with its gradients beside `torch.compile`, and compare their memory.

    python bench/cross_entropy.py [--group compiled|eager]

Memory is the peak above the inputs, the gradients included.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from products import normal, parser_for
from races import Call, Race, error, run

from mlsysc import ops

TOKENS, HIDDEN, VOCABULARY = 8192, 4096, 128256


def _inputs() -> list[Any]:
    import torch

    factors = normal(TOKENS, HIDDEN), normal(VOCABULARY, HIDDEN) * HIDDEN**-0.5
    return [*(x.requires_grad_() for x in factors), torch.randint(VOCABULARY, (TOKENS,), device="cuda")]


def _plain(x: Any, weight: Any, labels: Any) -> Any:
    import torch

    return torch.nn.functional.cross_entropy((x @ weight.T).float(), labels)


def _gradients(loss: Callable[..., Any], x: Any, weight: Any, labels: Any, **settings: Any) -> Any:
    import torch

    return torch.autograd.grad(loss(x, weight, labels, **settings), (x, weight))


def _say_memory(name: str, call: Call) -> None:
    import torch

    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    print(f"{name} takes {(torch.cuda.max_memory_allocated() - before) / 2**20:.0f} MiB")


def _errors(results: Any, *arrays: Any) -> list[float]:
    _say_memory("ours", functools.partial(_gradients, ops.linear_cross_entropy, *arrays))
    references = _gradients(_plain, *(x.detach().float().requires_grad_() for x in arrays[:2]), arrays[2])
    return [max(map(error, results, references))]


def _peer(group: str, *arrays: Any) -> Call:
    import torch

    call = functools.partial(_gradients, torch.compile(_plain) if group == "compiled" else _plain, *arrays)
    call()
    _say_memory(group, call)
    return call


RACES = [
    Race(
        *(group, f"{group} {TOKENS}x{HIDDEN}x{VOCABULARY}", 6 * TOKENS * HIDDEN * VOCABULARY, _inputs),
        *(functools.partial(_gradients, ops.linear_cross_entropy), functools.partial(_peer, group), _errors),
        is_one_program=False,
    )
    for group in ("compiled", "eager")
]

if __name__ == "__main__":
    sys.exit(run(RACES, parser_for(__doc__)))
