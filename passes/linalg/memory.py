"""Decides where each stored tensor lives: in a result, in an argument, or in workspace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlsysc.passes.linalg.expressions import find
from mlsysc.passes.linalg.fusion import Kernel, fuse
from mlsysc.passes.linalg.supported import MAX_EXTENT
from mlsysc.passes.linalg.tensors import Function, Output, Tensor, copy_of, new_axes


@dataclass
class Plan:
    """Kernels in launch order, and a place for what each of them stores."""

    kernels: list[Kernel]
    outputs: dict[Tensor, Output]
    """The tensors that are stored where the caller sees them, perhaps through a view."""
    workspace: list[list[Tensor]] = field(default_factory=list)
    """Groups of tensors that take turns in one allocation, the largest first."""
    may_alias: dict[Output, list[int]] = field(default_factory=dict)
    """For each result, the arguments that it may overwrite."""


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor.source is None else _base(tensor.source)


def plan_memory(function: Function) -> Plan:
    """Fuse `function` into kernels, and place their results."""
    outputs: dict[Tensor, Output] = {}
    for output in function.outputs:
        tensor = _base(output.tensor)
        if tensor.argument is not None or tensor in outputs:
            with output.tensor.location:
                tensor = function.add(copy_of(tensor))
        outputs[tensor] = output
    plan = Plan(fuse(function.tensors, outputs), outputs)
    last_read = {
        _base(read.data): turn
        for turn, kernel in enumerate(plan.kernels)
        for read in find(kernel.value, "read")
    }
    for turn, kernel in enumerate(list(plan.kernels)):
        if kernel.target not in outputs:
            continue
        output, replaceable = outputs[kernel.target], _read_only_in_place(kernel)
        if output.argument is None:
            plan.may_alias[output] = [
                tensor.argument
                for tensor in replaceable
                if tensor.argument is not None and last_read[tensor] == turn and output.tensor.source is None
            ]
        elif last_read.get(output.argument, -1) >= turn + (output.argument in replaceable):
            # The argument's old contents are still needed, so the new ones wait in workspace.
            with kernel.target.location:
                copy, axes = copy_of(kernel.target), new_axes(kernel.target.sizes)
                plan.kernels.append(Kernel(copy, axes, kernel.target.read(axes)))
            outputs[copy] = outputs.pop(kernel.target)
            last_read[kernel.target] = len(plan.kernels) - 1
    plan.workspace = _share([kernel.target for kernel in plan.kernels], outputs, last_read)
    return plan


def _read_only_in_place(kernel: Kernel) -> list[Tensor]:
    """The tensors like its target that `kernel` reads only at the element that it is about to store."""
    if find(kernel.value, "reduce", "softmax_dot"):
        return []
    target, reads = kernel.target, find(kernel.value, "read")
    elsewhere = {_base(read.data) for read in reads if read.operands != kernel.axes or read.data.source}
    tensors = dict.fromkeys(read.data for read in reads if _base(read.data) not in elsewhere)
    return [tensor for tensor in tensors if (tensor.shape, tensor.type) == (target.shape, target.type)]


def _elements(tensor: Tensor) -> int | None:
    numbers = [size.number for size in tensor.shape]
    return None if None in numbers or math.prod(numbers) > MAX_EXTENT else math.prod(numbers)


def _share(
    targets: Sequence[Tensor], outputs: dict[Tensor, Output], last_read: dict[Tensor, int]
) -> list[list[Tensor]]:
    """Give each temporary the nearest in size of the allocations whose last reader has finished."""
    groups: list[list[Tensor]] = []
    free: dict[object, list[list[Tensor]]] = {}
    released: dict[int, list[tuple[object, list[Tensor]]]] = {}
    for turn, tensor in enumerate(targets):
        for kind, group in released.pop(turn, []):
            free.setdefault(kind, []).append(group)
        if tensor in outputs:
            continue
        size = _elements(tensor)
        kind = (tensor.type, tensor.shape if size is None else None)
        if candidates := free.get(kind):
            group = min(candidates, key=lambda group: abs((_elements(group[0]) or 0) - (size or 0)))
            candidates.remove(group)
            group.insert(0 if (size or 0) > (_elements(group[0]) or 0) else len(group), tensor)
        else:
            groups.append(group := [tensor])
        released.setdefault(last_read.get(tensor, turn) + 1, []).append((kind, group))
    return groups
