"""Draws a valid case from a seed. A draft that the reference refuses is thrown away, and another drawn."""

import contextlib
import random
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlsysc.compiler.messages import refusal
from mlsysc.dialects.target import Target, find_target
from mlsysc.runtime.cuda.driver import gpu_numbered
from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.draw import kernels, layers
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.options import TARGETS, draw_options
from mlsysc.tools.fuzz.layouts import ARGUMENT, LAYOUTS
from mlsysc.tools.fuzz.reference import Invalid, evaluate
from mlsysc.tools.fuzz.reference.numbers import FLOATS

STYLES: dict[str, tuple[Callable[[random.Random, Target], Draft], float]] = {
    "dots": (kernels.dots, 6),
    "streams": (kernels.streams, 1.5),
    "odd": (kernels.odd, 1.5),
    "linalg": (layers.chain, 2),
}
"""What draws each kind of program, and how often."""
MAX_DRAFTS = 20_000
MAX_SLACK = 0.05
"""How wide a result's intervals may be on average, as a share of its values."""
SPECIAL_SHARES = (0.2, 0.03, 0.004, 0.0005)
"""Of NaN and infinities in an array. The first is taken that leaves half of each result finite."""


@dataclass(frozen=True)
class Request:
    device: str = "sim"
    styles: tuple[str, ...] = tuple(STYLES)
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `mlsysc.compile` that replace the drawn ones."""
    containing: str = ""
    """A regular expression that the source must match somewhere."""


def _target(chance: random.Random, request: Request) -> Target:
    """A card's own target stands in for those that it cannot run, and for half of the older ones."""
    name, keeps_older = chance.choices(list(TARGETS), list(TARGETS.values()))[0], chance.random() < 0.5
    if request.device == "gpu" and not (keeps_older and gpu_numbered(0).runs_ptx(name)):
        name = gpu_numbered(0).target
    return find_target(request.options.get("target", name))


def _check_telling(case: Case) -> None:
    """Refuse a program whose results would hide a fault."""
    first = evaluate(case)[0]
    if not any(np.any(result.low[result.written]) for result in first.results):
        raise Invalid("the results are all zero")
    for result in first.results:
        telling = result.written & np.isfinite(result.low) & np.isfinite(result.high)
        if 2 * telling.sum() < result.written.sum():
            raise Invalid("a result is mostly NaN or infinite")
        low, high = (end[telling].astype(float) for end in (result.low, result.high))
        if (high - low).sum() > MAX_SLACK * abs(high).sum():
            raise Invalid("a result is known too roughly")


def _with_odd_arrays(case: Case, chance: random.Random) -> Case:
    """The case with other layouts, or with NaN and infinities if it then still tells."""
    arrays = dict(re.findall(r"(\w+): array\((\w+)", case.source))
    layouts = {}
    if chance.random() < 0.4:
        layouts = {name: chance.choice(list(LAYOUTS)) for name in [*arrays, "out"] if chance.random() < 0.5}
    if "may_alias" in case.source or (case.form != "lang" and chance.random() < 0.5):
        layouts["out"] = ARGUMENT
    case, floats = replace(case, layouts=layouts), [name for name in arrays if arrays[name] in FLOATS]
    for share in SPECIAL_SHARES if floats and chance.random() < 0.5 else ():
        chosen = chance.sample(floats, chance.randint(1, len(floats)))
        with contextlib.suppress(Invalid):
            _check_telling(special := replace(case, specials=dict.fromkeys(chosen, share)))
            return special
    return case


def draw_case(seed: int, request: Request) -> Case:
    chance = random.Random(seed)
    target = _target(chance, request)
    # The options have a generator of their own, so that a change to the pipeline leaves the program alone.
    options = {**draw_options(random.Random(f"options {seed}"), target), **request.options}
    styles, weights = zip(*(STYLES[style] for style in request.styles), strict=True)
    draw = chance.choices(styles, weights)[0]
    for _ in range(MAX_DRAFTS):
        with contextlib.suppress(Invalid):
            case = draw(chance, target).case(options)
            if re.search(request.containing, case.source):
                _check_telling(case)
                return _with_odd_arrays(case, random.Random(f"arrays {seed}"))
            draw = chance.choices(styles, weights)[0]
    raise refusal(f"none of {MAX_DRAFTS} programs contains {request.containing!r}", "--show prints one")
