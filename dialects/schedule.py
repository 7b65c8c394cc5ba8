"""A schedule: one frozen set of choices, kept in the IR as text.

The module's `mlsysc.schedule` attribute is what the user asked for. The same attribute on a kernel is
what was chosen for that kernel.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlir import ir

from mlsysc.errors import CompileError

ATTRIBUTE = "mlsysc.schedule"
REQUEST = "mlsysc.request"
"""On a kernel: the keys that the user asked for in `lang.grid`, or on the op that it was made from."""


@dataclass(frozen=True)
class Key:
    """One thing that a schedule can choose. `default` is what holds while nothing has chosen."""

    name: str
    parse: Callable[[str], Any]
    default: Any
    doc: str


KEYS: dict[str, Key] = {}


def register_key(name: str, parse: Callable[[str], Any], default: Any, doc: str) -> None:
    """Add a schedule key. `parse` raises `ValueError` with what it expected."""
    if name in KEYS:
        raise CompileError(f"error: the schedule key {name!r} is already registered")
    KEYS[name] = Key(name, parse, default, doc)


def integer(lowest: int, highest: int) -> Callable[[str], int]:
    """A parser for a whole number in a range."""

    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or not lowest <= int(text) <= highest:
            raise ValueError(f"a whole number from {lowest} to {highest}")
        return int(text)

    return parse


def switch(text: str) -> bool:
    """A parser for 0 or 1."""
    if text.lower() not in ("0", "1", "false", "true"):
        raise ValueError("0 or 1")
    return text.lower() in ("1", "true")


def choice(*names: str) -> Callable[[str], str]:
    """A parser for one of several words."""

    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(" or ".join(names))
        return text.lower()

    return parse


def _extents(example: str, highest: int) -> Callable[[str], tuple[int, ...]]:
    def parse(text: str) -> tuple[int, ...]:
        parts = text.lower().split("x")
        if len(parts) != example.count("x") + 1:
            raise ValueError(f"sizes like {example}")
        return tuple(map(integer(1, highest), parts))

    return parse


for _key in (
    ("tile", _extents("128x256x64", 1024), None, "The M, N and K of a contraction's tile."),
    ("stages", integer(1, 64), 1, "Slots in the rings that a loop's copies fill."),
    ("copy", choice("sync", "async", "tma"), "sync", "What copies operands to shared memory."),
    ("persistent", switch, False, "Launch only as many CTAs as fit, each looping over work items."),
    ("ctas", integer(1, 2**31 - 1), None, "The most CTAs that a persistent kernel launches."),
    ("raster", integer(1, 1024), 1, "Rows of work items taken together, so that they share their loads."),
    ("warp_specialize", switch, False, "Give the copies to a warpgroup of their own."),
    ("consumers", integer(1, 7), 1, "Warpgroups that compute."),
    ("warps", integer(1, 4), None, "Warps of a kernel without dots, for tiles too small for a warpgroup."),
    ("cluster", _extents("2x1", 8), (1, 1), "Neighbouring work items that share their copies by multicast."),
    (
        "mma",
        choice("sync", "wgmma", "tcgen05"),
        "wgmma",
        "The tensor-core instruction, where a dot's shape allows it.",
    ),
    ("pair", switch, False, "The two CTAs of a 2x1 cluster run each tcgen05 MMA together."),
    ("accumulators", integer(1, 16), 1, "Slots for each accumulator in tensor memory."),
    (
        "scheduler",
        choice("static", "launch_control", "counter"),
        "static",
        "Deal work items in turn, or as CTAs ask: through the hardware, or a counter in memory.",
    ),
    ("epilogue", choice("direct", "tma"), "direct", "Store from registers, or through shared memory by TMA."),
    (
        "ping_pong",
        switch,
        False,
        "Consumers take turns at the tensor cores, so that one computes while the other multiplies.",
    ),
    (
        "split_k",
        integer(1, 256),
        1,
        "Parts that a work item's sum is cut into. A second kernel adds them in order.",
    ),
    (
        "cluster_sum",
        switch,
        False,
        "A cluster adds the parts of `split_k` in shared memory, in the same kernel.",
    ),
    ("stream_k", switch, False, "Spread the sums of the last, partial wave of work items over all the SMs."),
    ("swap", switch, True, "Compute a dot as its transpose, where that suits wgmma better."),
    (
        "pad",
        switch,
        True,
        "First copy a large operand whose rows are no multiple of 16 bytes to aligned rows.",
    ),
    ("prefetch", switch, True, "Copy all of a loop's loads ahead, and not only the operands of its dots."),
    (
        "widen",
        switch,
        True,
        "Let an item do the work of neighbours with the same loads. Left open, only large grids do.",
    ),
    (
        "promote",
        switch,
        True,
        "Add each fp8 product to an f32 sum: the tensor cores' own keeps about 14 bits.",
    ),
    ("l2_hints", switch, True, "Tell L2 what to evict first, and which long rows to fetch ahead."),
    (
        "typical",
        _extents("4096x4096x4096", 2**31 - 1),
        None,
        "The M, N and K to plan for, where they are dynamic.",
    ),
    ("overlap", switch, True, "Run one iteration's last MMA under the next iteration's vector work."),
    ("split_masks", switch, True, "Compute a mask only in the iterations where it can hide something."),
    ("longest_first", switch, True, "Start the work items with the longest loops first."),
    (
        "lazy_rescale",
        switch,
        True,
        "In `ops.attention`, rescale only when a row's maximum has grown by 2^8.",
    ),
    (
        "anchor",
        switch,
        True,
        "In `ops.attention` on bf16 or fp8, keep each row's first maximum, and redo the tiles that overflow.",
    ),
    (
        "polynomial_exp2",
        integer(0, 100),
        0,
        "The percentage of a large tile's exp2 to compute by a cubic, to 4 digits.",
    ),
    ("occupancy", integer(1, 4), 1, "CTAs that the kernel's registers must leave room for on one SM."),
    ("tf32", switch, False, "Multiply f32 on the tensor cores, which round it to 10 bits."),
    ("dependent_launch", switch, False, "Set a kernel up while the one before it is still running."),
):
    register_key(*_key)


def _format(value: Any) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return str(int(value)) if isinstance(value, bool) else str(value)


class Schedule(Mapping[str, Any]):
    """The keys that have been chosen. An attribute, as in `schedule.stages`, gives the default otherwise."""

    def __init__(self, **chosen: Any) -> None:
        self._chosen = {name: chosen[name] for name in KEYS if chosen.get(name) is not None}

    @staticmethod
    def parse(text: str) -> "Schedule":
        """Read `KEY=VALUE,...`."""
        chosen = {}
        for item in filter(None, map(str.strip, text.split(","))):
            name, _, value = (part.strip() for part in item.partition("="))
            key = KEYS.get(name.replace("-", "_"))
            if key is None:
                nearest = difflib.get_close_matches(name, KEYS, n=1)
                guess = f"did you mean {nearest[0]}? " if nearest else ""
                raise CompileError(
                    f"error: unknown schedule key {name!r}\nnote: {guess}The keys are {', '.join(KEYS)}"
                )
            try:
                chosen[key.name] = key.parse(value)
            except ValueError as expected:
                raise CompileError(
                    f"error: the schedule key {name} takes {expected}, not {value!r}"
                ) from None
        return Schedule(**chosen)

    def __getitem__(self, name: str) -> Any:
        return self._chosen[name]

    def __getattr__(self, name: str) -> Any:
        if name not in KEYS:
            raise AttributeError(f"no schedule key {name!r}")
        return self._chosen.get(name, KEYS[name].default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._chosen)

    def __len__(self) -> int:
        return len(self._chosen)

    def __hash__(self) -> int:
        return hash(str(self))

    def __or__(self, overrides: Mapping[str, Any]) -> "Schedule":
        return Schedule(**{**self._chosen, **overrides})

    def __str__(self) -> str:
        return ",".join(f"{name}={_format(value)}" for name, value in self._chosen.items())

    def __repr__(self) -> str:
        return f"Schedule.parse({str(self)!r})"

    def attach(self, op: ir.OpView | ir.Operation) -> None:
        """Record this schedule on a kernel, or on a module as the user's request."""
        op.attributes[ATTRIBUTE] = ir.StringAttr.get(str(self))


def recorded_on(op: ir.OpView | ir.Operation) -> Schedule:
    """The schedule on `op` itself, which is empty if it has none."""
    if ATTRIBUTE not in op.attributes:
        return Schedule()
    text = op.attributes[ATTRIBUTE]
    return Schedule.parse(text.value if isinstance(text, ir.StringAttr) else str(text))


def schedule_of(op: ir.OpView | ir.Operation) -> Schedule:
    """The schedule that holds at `op`: the user's request, overridden by what its kernel chose."""
    parent = op.operation.parent
    outer = Schedule() if parent is None else schedule_of(parent)
    return outer | recorded_on(op) if ATTRIBUTE in op.attributes else outer


def request_of(op: ir.OpView | ir.Operation) -> Schedule:
    """What the user asked for at `op`: in its module, then its function, then its kernel."""
    parent = op.operation.parent
    if parent is None:
        return recorded_on(op)
    if REQUEST in op.attributes:
        return request_of(parent) | Schedule.parse(ir.StringAttr(op.attributes[REQUEST]).value)
    return request_of(parent) | recorded_on(op) if op.operation.name == "func.func" else request_of(parent)


def ask(kernel: ir.OpView | ir.Operation, keys: Schedule) -> None:
    """Mark keys as the user's own for this kernel alone."""
    kernel.attributes[REQUEST] = ir.StringAttr.get(str(keys))


def record(op: ir.OpView, **choices: Any) -> None:
    """Add choices to the schedule on a kernel."""
    (recorded_on(op) | choices).attach(op)
