"""One call, the general way: pick a variant, place the arrays, run, and bring the results home."""

from dataclasses import dataclass
from typing import Any

from mlsysc.runtime import workspace
from mlsysc.runtime.arguments import Binding, Operand, check_extents
from mlsysc.runtime.arrays.view import HOST, Library, View
from mlsysc.runtime.cuda.driver import wait
from mlsysc.runtime.cuda.memory import transfer
from mlsysc.runtime.device import Device, Job, Relaunch, Run
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.runtime.manifest import Manifest, Value
from mlsysc.runtime.overlap import overlap
from mlsysc.runtime.plan import Fact, Facts, LaunchPlan, Layout, choose_variant, make_plan


@dataclass(frozen=True)
class Arrangement:
    plan: LaunchPlan
    shapes: list[tuple[int, ...]]
    copies: list[int]
    """The given arrays that the plan cannot use where they are."""
    needs_workspace: bool


@dataclass(frozen=True)
class Execution:
    results: list[Any]
    run: Run
    job: Job
    relaunch: Relaunch | None
    """Set if the call was nothing but launches on the caller's own arrays, and so can be repeated."""
    needs_workspace: bool


def arrange(manifest: Manifest, binding: Binding, device: Device, *, in_place: bool) -> Arrangement:
    """`in_place` says whether the device can reach the caller's arrays. If not, all arrive dense."""
    sizes = Facts(binding.sizes.values, device.sms)
    shapes = [sizes.each(value.shape) for value in manifest.values]
    known: list[Fact] = []
    copies = []
    for value, shape in zip(manifest.values, shapes, strict=True):
        check_extents(value, shape)
        given = binding.given.get(value.index)
        if isinstance(given, int | float):
            known.append(given)
        elif given is None or not in_place:
            known.append(Layout.dense(shape))
        elif (layout := given.layout()) and _can_clear(value, given, binding):
            known.append(layout)
        else:
            known.append(Layout.dense(shape))
            copies.append(value.index)
    variant, offending = choose_variant(manifest, Facts(known, device.sms))
    for index in offending:
        known[index] = Layout.dense(shapes[index])
    plan = make_plan(variant, Facts(known, device.sms), device.resident)
    needs_workspace = any(sizes(value.needed) for value in manifest.values if value.kind == "workspace")
    return Arrangement(plan, shapes, sorted(copies + offending), needs_workspace)


def _can_clear(value: Value, view: View, binding: Binding) -> bool:
    """Clearing must wipe neither the gaps between rows nor an argument."""
    if not value.clear:
        return True
    others = (other for index, other in binding.given.items() if index != value.index)
    return view.is_dense() and not any(isinstance(other, View) and overlap(view, other) for other in others)


def execute(
    manifest: Manifest, binding: Binding, args: tuple[Any, ...], device: Device, timeout: float | None
) -> Execution:
    home = binding.library
    memory = device.memory(home)
    in_place = memory is home
    copy = home.copy if in_place else transfer
    arrangement = arrange(manifest, binding, device, in_place=in_place)
    if not in_place:
        _finish(home, timeout)

    arena = (
        workspace.place(manifest, arrangement.shapes) if device.shares_workspace else workspace.Arena(0, {})
    )
    pool = memory.view(memory.empty((arena.size,), DTYPES["i8"])) if arena.offsets else None
    operands: list[Operand] = []
    fresh, write_back = set(arena.offsets), []
    for value, shape in zip(manifest.values, arrangement.shapes, strict=True):
        given = binding.given.get(value.index)
        if isinstance(given, int | float) or (given and in_place and value.index not in arrangement.copies):
            operands.append(given)
            continue
        if value.kind == "constant":
            operands.append(device.constant(value))
            continue
        if pool and value.index in arena.offsets:
            operands.append(pool.part(arena.offsets[value.index], shape, value.dtype))
            continue
        operands.append(staged := _allocate(memory, shape, value))
        if given and value.is_argument:
            copy(staged, given)
        else:
            fresh.add(value.index)
        if given and value.written:
            write_back.append((given, staged))
    views = {index: view for index, view in enumerate(operands) if isinstance(view, View)}
    write_back += [(target, views[index]) for target, index in binding.echoes]

    job = Job(
        arrangement.plan,
        operands,
        frozenset(fresh),
        arena.offsets,
        memory.stream(),
        not memory.is_asynchronous,
    )
    outcome = device.run(job)
    if timeout is not None or not memory.is_asynchronous:
        _finish(memory, timeout)

    results = []
    for index, out in zip(manifest.results, binding.outs, strict=True):
        if out is not None or index < len(args):
            results.append(args[index] if out is None else out)
        elif in_place and index not in binding.given and manifest.results.count(index) == 1:
            results.append(views[index])
        else:
            results.append(_allocate(home, arrangement.shapes[index], manifest.values[index]))
            write_back.append((results[-1], views[index]))
    for target, source in write_back:
        copy(target, source)

    copied = tuple(manifest.values[index].name for index in arrangement.copies)
    variant = arrangement.plan.variant
    run = Run(device.kind, device.description, variant.name, variant.schedule, copied, outcome.counters)
    repeatable = in_place and binding.is_native and not copied and not write_back
    results = [home.present(result.array) if isinstance(result, View) else result for result in results]
    return Execution(results, run, job, outcome.relaunch if repeatable else None, arrangement.needs_workspace)


def _allocate(library: Library, shape: tuple[int, ...], value: Value) -> View:
    return library.view(library.empty(shape, value.dtype))


def _finish(library: Library, timeout: float | None) -> None:
    if library.device != HOST:
        wait(timeout, library.device, library.stream())
