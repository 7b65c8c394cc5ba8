"""A program while it is being drawn: its lines, what is in scope, its arguments and what it has spent."""

import contextlib
import math
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.draw.tiles import Buffer, Position, Scope, Shape, Size, Tile, listed
from mlsysc.tools.fuzz.reference.numbers import FP8, UNSIGNED, Invalid, size_of

Choice = TypeVar("Choice")

THREADS = 128
CALLS = 3
"""Each program runs this often, with other dynamic sizes and scalar arguments."""
MAX_CODE = 2200
"""The elements that one thread computes over all of a program's lines. It bounds the compile time."""
MAX_WORK = 2_500_000
"""The elements that all work items compute over all iterations. It bounds the time on the simulator."""


def per_thread(shape: Shape) -> int:
    """A thread cannot have part of an odd extent."""
    return math.prod(shape) // math.gcd(math.prod(shape), THREADS)


Source = Callable[["Draft", Shape, int], Tile]
"""Makes a tile of a shape. The number is the depth: how many more levels of sources it may draw."""
Step = Callable[["Draft", Tile, int], Tile]
"""Makes a tile from another, in its shape."""


class Draft(ABC):
    """`extents` are the few that the program's tiles have, so that its values often fit each other."""

    form = "lang"

    def __init__(
        self, chance: random.Random, extents: Sequence[int], types: Sequence[str], room: int
    ) -> None:
        self.chance, self.extents, self.types = chance, extents, types
        self.room = room
        """The bytes of shared memory that a CTA has."""
        self.features: set[str] = set()
        self.scopes = [Scope()]
        self.parameters: dict[str, str] = {}
        self.values: dict[str, Sequence[Any]] = {}
        """What each dynamic size and scalar argument is in each call."""
        self.ranges: dict[str, tuple[int, int]] = {}
        self.readable: list[Buffer] = []
        self.written: list[Buffer] = []
        self.results: list[str] = []
        self.spent: Counter[str] = Counter()
        self._names: Counter[str] = Counter()

    # The grammar

    @abstractmethod
    def sources(self, shape: Shape, depth: int) -> dict[Source, float]:
        """The ways to make a tile here, with their weights."""

    @abstractmethod
    def steps(self, x: Tile, depth: int) -> dict[Step, float]:
        """The ways to go on from `x`, with their weights."""

    def tile(self, shape: Shape, depth: int) -> Tile:
        """A tile of any type."""
        return self.weighted(self.sources(shape, depth))(self, shape, depth - 1)

    def step(self, x: Tile, depth: int) -> Tile:
        """Something computed from `x`, in its shape."""
        if x.dtype in (*FP8, "i1"):  # These have no arithmetic.
            dtype = "f32" if x.is_float else "i32"
            x = self.let(replace(x, text=f"{x}.to({dtype})", dtype=dtype))
        return self.weighted(self.steps(x, depth))(self, x, depth)

    # Chance

    def maybe(self, probability: float, feature: str | None = None) -> bool:
        return (feature is None or feature in self.features) and self.chance.random() < probability

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self.chance.random() * len(choices))]

    def weighted(self, weights: Mapping[Choice, float]) -> Choice:
        return self.chance.choices(list(weights), list(weights.values()))[0]

    def weight(self, feature: str, weight: float = 1) -> float:
        return weight * (feature in self.features)

    # Lines

    def name(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix] - 1}"

    def emit(self, line: str) -> None:
        self.scopes[-1].lines.append(line)

    def let(self, tile: Tile, prefix: str = "v") -> Tile:
        """Give an expression a name, under which later lines may use it again."""
        self.spend(tile.shape)
        named = replace(tile, text=self.name(prefix))
        self.emit(f"{named} = {tile}")
        self.scopes[-1].tiles.append(named)
        return named

    @contextlib.contextmanager
    def block(self, head: str, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        yield
        self.scopes.pop()
        self.scopes[-1].lines += [head, *(f"    {line}" for line in scope.lines or ["pass"])]

    @contextlib.contextmanager
    def before_loop(self) -> Iterator[None]:
        """Write in front of the innermost loop."""
        start = max(at for at, scope in enumerate(self.scopes) if scope.is_loop)
        self.scopes, inner = self.scopes[:start], self.scopes[start:]
        yield
        self.scopes += inner

    @property
    def loops(self) -> int:
        return sum(scope.is_loop for scope in self.scopes)

    @property
    def tiles(self) -> list[Tile]:
        return [tile for scope in self.scopes for tile in scope.tiles]

    @property
    def positions(self) -> list[Position]:
        return [position for scope in self.scopes for position in scope.positions]

    # Budgets

    def use(self, what: str, amount: float, limit: float) -> None:
        self.spent[what] += int(amount)
        if self.spent[what] > limit:
            raise Invalid(f"the program needs too much {what}")

    def spend(self, shape: Shape, times: int = 1) -> None:
        """Account for an op on a tile."""
        is_even = math.prod(shape) % THREADS == 0
        if per_thread(shape) > (256 if is_even else 32):
            raise Invalid("a tile is too large")
        self.use("code", per_thread(shape) * times, MAX_CODE)
        self.use("work", math.prod(shape) * math.prod(scope.trips for scope in self.scopes), MAX_WORK)

    def share(self, tile: Tile) -> None:
        """Account for a tile that may have to be whole in shared memory."""
        self.use("shared memory", tile.count * size_of(tile.dtype), self.room)

    def free_memory(self) -> None:
        """What has been drawn so far is over, and its registers and shared memory are free."""
        self.spent["shared memory"] = self.spent["registers"] = 0

    # Arguments

    def varying(self, prefix: str, values: Sequence[Any]) -> str:
        name = self.name(prefix)
        self.values[name] = values
        return name

    def scalar(self, dtype: str, values: Sequence[Any]) -> str:
        name = self.varying("n", values)
        self.parameters[name] = dtype
        return name

    def argument(self, dtype: str, sizes: Sequence[Size], contents: tuple[int, int] | None = None) -> Buffer:
        buffer = Buffer(self.name("a"), dtype, tuple(sizes))
        self.parameters[buffer.name] = f"array({', '.join([dtype, *map(repr, sizes)])})"
        if dtype in UNSIGNED:  # A negative number wraps.
            buffer.size = math.inf
        if contents:
            self.ranges[buffer.name] = contents
            buffer.size = max(map(abs, contents))
        return buffer

    def allocation(self, dtype: str, sizes: Sequence[Size], clear: bool, alias: str = "") -> Buffer:
        buffer = Buffer(self.name("out"), dtype, tuple(sizes))
        extras = ", clear=True" * clear + f", may_alias=[{alias}]" * bool(alias)
        self.scopes[0].lines.append(f"{buffer.name} = lang.empty({listed(sizes)}, {dtype}{extras})")
        self.results.append(buffer.name)
        return buffer

    def case(self, options: Mapping[str, Any]) -> Case:
        """The finished program. A dynamic size comes from an array that has it, or else is an argument."""
        parameters, sizes = dict(self.parameters), []
        for size in (name for name in self.values if name not in self.parameters):
            holder = next((name for name, type in self.parameters.items() if repr(size) in type), None)
            if holder:
                axis = self.parameters[holder].removesuffix(")").split(", ").index(repr(size)) - 1
                sizes.append(f"{size} = {holder}.shape[{axis}]")
            else:
                parameters[size] = "index"
        body = [*sizes, *self.scopes[0].lines, f"return {listed(self.results)}"]
        head = f"def program({', '.join(f'{name}: {type}' for name, type in parameters.items())}):"
        calls = [{name: values[at] for name, values in self.values.items()} for at in range(CALLS)]
        distinct = [call for at, call in enumerate(calls) if call not in calls[:at]]
        return Case("\n    ".join([head, *body]), distinct, self.ranges, options, self.form)
