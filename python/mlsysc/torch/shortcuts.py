"""Calls an op's program directly, once the op has checked a call just like it and chosen that program."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from mlsysc.ops.variants import OpRun, recording

MOST_SHORTCUTS = 256
Shortcut = Callable[[list[Any]], Any]
"""Takes the results to fill, followed by the op's arguments."""


def with_shortcuts(run: Callable[..., Any], place: dict[str, Any]) -> Callable[..., Any]:
    """`run` of a `Kernel`, which takes only the results to fill and the arguments."""
    shortcuts: dict[Hashable, Shortcut | None] = {}

    def run_op(out: Sequence[Any], *args: Any) -> Any:
        given = [*out, *args]
        key = torch.are_deterministic_algorithms_enabled(), *map(_described, given)
        if shortcut := shortcuts.get(key):
            return shortcut(given)
        with recording() as runs:
            results = run(place, out, *args)
        tensors = [id(x) for x in given if isinstance(x, Tensor)]
        if len(runs) == 1 and len(set(tensors)) == len(tensors) and len(shortcuts) < MOST_SHORTCUTS:
            shortcuts[key] = _shortcut(runs[0], given, results, place["device"])
        return results

    return run_op


def _described(x: Any) -> Hashable:
    return (x.shape, x.stride()) if isinstance(x, Tensor) else tuple(x) if isinstance(x, list) else x


def _shortcut(run: OpRun, given: list[Any], results: Any, device: str) -> Shortcut | None:
    """None unless the op passed its tensors on as they were, and gave the program's results as they are."""
    arguments, out = _picker(run.arguments, given), _picker(run.out, given)
    finished = _picker(results, [*given, *_listed(run.result)])
    if not (arguments and out and finished):
        return None
    program = run.program
    return lambda given: finished(
        [*given, *_listed(program(*arguments(given), out=out(given), device=device))]
    )


def _listed(x: Any) -> Sequence[Any]:
    return x if isinstance(x, list | tuple) else [x]


def _picker(wanted: Any, among: list[Any]) -> Shortcut | None:
    """What makes `wanted`, a value or a sequence of them, from a list like `among`."""
    places = {id(x): at for at, x in enumerate(among) if isinstance(x, Tensor)}
    items = [(places.get(id(x)), None if id(x) in places else x) for x in _listed(wanted)]
    if not all(isinstance(fixed, int | float | None) for _, fixed in items):
        return None
    is_single = not isinstance(wanted, list | tuple)

    def pick(values: list[Any]) -> Any:
        picked = tuple(fixed if at is None else values[at] for at, fixed in items)
        return picked[0] if is_single else picked

    return pick
