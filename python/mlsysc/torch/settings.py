"""The `mode` and the `options` of `torch.compile`, checked."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from mlsysc._api import edits_from, listed, schedule_text
from mlsysc.compiler.messages import nearest, refusal
from mlsysc.compiler.options import Options
from mlsysc.ops.places import resolve_target
from mlsysc.runtime import gpus
from mlsysc.runtime.arrays.view import HOST

OLDEST_GPU = (8, 0)
_CHOICES = {"rest": ("inductor", "eager", "error"), "device": ("auto", "sim")}
FOR_THE_COMPILER = (
    "target",
    "schedule",
    "cache",
    "load",
    "insert_after",
    "insert_before",
    "replace",
    "skip",
)
_OURS = (*_CHOICES, *FOR_THE_COMPILER, "report", "dump")


@dataclass(frozen=True)
class Settings:
    rest: str = "inductor"
    device: str = "auto"
    compiler: Options = field(default_factory=Options)
    report: Callable[[Any], Any] | None = None
    dump: Path | None = None
    inductor: Mapping[str, Any] = field(default_factory=dict)
    """The keys of Inductor's configuration that were given."""

    @staticmethod
    def of(mode: str | None, options: Mapping[str, Any] | None) -> "Settings":
        given = dict(options or {})
        for name, choices in _CHOICES.items():
            if given.setdefault(name, choices[0]) not in choices:
                offered = " or ".join(map(repr, choices))
                raise refusal(f"the option {name} is {offered}, not {given[name]!r}")
        report, dump = given.get("report") or None, given.get("dump")
        if not (report in (None, True) or callable(report)):
            raise refusal(f"the option report is True or a function, not {report!r}")
        if not isinstance(dump, str | os.PathLike | None):
            raise refusal(f"the option dump is a folder, not {dump!r}")
        compiler = Options(
            given.get("target"),
            schedule_text(given.get("schedule")),
            cache=given.get("cache", True),
            load=listed("load", given.get("load")),
            edits=edits_from(given),
        )
        others = {name.replace("-", "_"): value for name, value in given.items() if name not in _OURS}
        inductor = torch._inductor.list_mode_options(mode or "default") | others
        for name in others.keys() - set(known := torch._inductor.list_options() if others else []):
            raise refusal(
                f"neither mlsysc nor Inductor has an option {name!r}", nearest(name, [*_OURS, *known])
            )
        report = print if report is True else report
        return Settings(
            given["rest"], given["device"], compiler, report, Path(dump) if dump else None, inductor
        )

    @property
    def insists(self) -> bool:
        """Whether we run even the ops that PyTorch runs faster."""
        return self.rest == "error"

    def of_inductor(self, name: str) -> Any:
        """A key of Inductor's that we follow too."""
        return self.inductor.get(name, getattr(torch._inductor.config, name))

    def takes(self, device: torch.device) -> bool:
        if device.type == "cuda" and self.device != "sim":
            return bool(gpus()) and gpus()[device.index].capability >= OLDEST_GPU
        return device.type in ("cpu", "cuda") and self.device == "sim"

    def target(self, device: torch.device) -> str:
        return resolve_target(self.compiler.target, device.index if device.type == "cuda" else HOST)
