"""Draws a target, a schedule and passes to skip."""

import random
from typing import Any

from mlsysc.compiler.stages import STAGES
from mlsysc.dialects.schedule import KEYS
from mlsysc.dialects.target import Target

TARGETS = {"sm_90a": 10, "sm_100a": 3, "sm_80": 2, "sm_120": 2, "sm_86": 1, "sm_89": 1}
"""How often each is drawn for the simulator."""
SWITCH = [0, 1]
CHOICES: dict[str, list[Any]] = {
    "stages": [1, 2, 2, 3, 4, 5],
    "copy": ["sync", "async", "async", "tma"],
    "ctas": [1, 2, 2, 4],
    "persistent": SWITCH,
    "raster": [2, 3],
    "warp_specialize": SWITCH,
    "consumers": [1, 2, 2, 3, 4],
    "warps": [1, 2],
    "cluster": ["2x1", "1x2", "2x2"],
    "mma": ["sync"],
    "epilogue": ["direct", "tma"],
    "ping_pong": SWITCH,
    "split_k": [2, 3],
    "stream_k": [1],
    "swap": SWITCH,
    "widen": [1],
    "overlap": [0],
    "split_masks": SWITCH,
    "l2_hints": [1],
    "occupancy": [2],
    "dependent_launch": [1],
    "scheduler": ["counter"],
}
"""Keys that change the precision are left out."""
TENSOR_MEMORY_CHOICES: dict[str, list[Any]] = {
    "pair": [1],
    "accumulators": [1, 2],
    "scheduler": ["launch_control", "counter"],
}


def _is_possible(setting: str, target: Target) -> bool:
    needs = {
        "=tma": target.tma,
        "=counter": target.tma,
        "cluster=": target.clusters,
        "dependent_launch=": target.dependent_launch,
    }
    return all(is_there for word, is_there in needs.items() if word in setting)


def draw_options(chance: random.Random, target: Target) -> dict[str, Any]:
    """Keywords of `mlsysc.compile`. Most often the schedule is the default."""
    options: dict[str, Any] = {"target": target.name}
    if chance.random() < 0.3:
        choices = CHOICES | (TENSOR_MEMORY_CHOICES if target.tensor_columns else {})
        keys = chance.sample([key for key in choices if key in KEYS], chance.choice([1, 1, 2, 3, 4]))
        settings = [f"{key}={chance.choice(choices[key])}" for key in keys]
        if "split_k=2" in settings and target.wgmma and chance.random() < 0.5:
            settings.append("cluster_sum=1")
        if "stream_k" in keys and "ctas" not in keys:  # A CTA on every SM takes minutes to simulate.
            settings.append("ctas=3")
        options["schedule"] = [setting for setting in settings if _is_possible(setting, target)]
    if chance.random() < 0.1:
        optional = {step.name for steps in STAGES.values() for step in steps if step.optional}
        options["skip"] = chance.sample(sorted(optional), chance.choice([1, 1, 2]))
    return {name: value for name, value in options.items() if value}
