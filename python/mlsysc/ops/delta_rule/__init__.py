"""The gated delta rule: linear attention whose state decays, and forgets what a new key overwrites."""

from dataclasses import dataclass
from typing import Any

from mlsysc.ops.checks import HALVES, WIDE_FLOATS, empty_result, mistake, shaped, with_axes
from mlsysc.ops.heads import check_width, checked_scale
from mlsysc.ops.places import ScheduleLike
from mlsysc.ops.variants import Argument, Placement, types_of

_ONE_WARPGROUP, _TWO_WARPGROUPS = 64, 128


def gated_delta_rule(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    scale: float | None = None,
    initial_state: Any = None,
    return_state: bool = False,
    *,
    out: Any = None,
    target: str | None = None,
    schedule: ScheduleLike = None,
    device: str | None = "auto",
) -> Any:
    """For each token in turn: `S *= exp(g)`, `S += outer(k, beta * (v - k @ S))` and `out = scale * q @ S`.

    `q`, `k` and `v` are [batch, length, heads, dim], and `g` and `beta` lack the last axis. `v`, `g` and
    `beta` may have a multiple of the heads of `q` and `k`. A state is [batch, heads, dim of k, dim of v].
    """
    axes = "batch", "length", "heads", "dim"
    queries = with_axes("q", q, HALVES, axes)
    dtype = queries.dtype.name
    shaped("k", k, (dtype,), queries.shape)
    values, heads = with_axes("v", v, (dtype,), axes), queries.shape[2]
    is_multiple = values.shape[2] % heads == 0 if heads else values.shape[2] == 0
    if values.shape[:2] != queries.shape[:2] or not is_multiple:
        raise mistake(
            f"v has the shape {list(values.shape)}",
            f"q has {list(queries.shape)}; v needs the same batch and length, and a multiple of its heads",
        )
    for name, view in (("q", queries), ("v", values)):
        check_width(name, view)
    state = values.shape[0], values.shape[2], queries.shape[3], values.shape[3]
    given: dict[Argument, Any] = {
        (name, dtype, (None, None, *view.shape[2:])): array
        for name, view, array in (("q", queries, q), ("k", queries, k), ("v", values, v))
    }
    for name, array in (("g", g), ("beta", beta)):
        view = shaped(name, array, WIDE_FLOATS, values.shape[:3])
        given[name, view.dtype.name, (None, None, state[1])] = array
    given["scale", "f32", None] = checked_scale(scale, state[2])
    if initial_state is not None:
        view = shaped("initial_state", initial_state, WIDE_FLOATS, state)
        given["initial_state", view.dtype.name, (None, *state[1:])] = initial_state
    if out is not None:
        shaped("out", out, (dtype,), values.shape)
    if values.is_empty:
        out = empty_result(v, values.shape, dtype) if out is None else out
        final = empty_result(v, state, "f32")
        final[...] = 0 if initial_state is None else initial_state
        return (out, final) if return_state else out
    form = DeltaRuleForm(tuple(given), state[1], state[3], bool(return_state))
    place = Placement(target, schedule, device, queries.device)
    return place.run(form, state[0], [*given.values()], (out, None) if return_state else out)


@dataclass(frozen=True)
class DeltaRuleForm:
    """A variant is the number of the state's columns that a work item holds."""

    arguments: tuple[Argument, ...]
    heads: int
    value_width: int
    with_state: bool

    def variants(self, target: str, request: str) -> list[int]:
        return list({self.choose(batch, target, request) for batch in (1, 2**20)})

    def choose(self, batch: int, target: str, request: str) -> int:
        """Narrow items read the queries and keys more often, so they are for a card that would be idle."""
        from mlsysc.dialects.target import find_target

        card, narrow_items = find_target(target), batch * self.heads * -(-self.value_width // _ONE_WARPGROUP)
        is_wide = card.wgmma and narrow_items > card.sms and self.value_width > _ONE_WARPGROUP
        return _TWO_WARPGROUPS if is_wide else _ONE_WARPGROUP

    def kernel(self, columns: int, target: str, request: str) -> Any:
        from mlsysc.dialects.target import find_target
        from mlsysc.ops.delta_rule.kernels import gated_delta_rule

        schedule = "" if find_target(target).wgmma else "mma=sync"
        types = types_of(self.arguments)
        return gated_delta_rule.specialize(*types, form=self, columns=columns, schedule=schedule)
