"""Decides where each stored tensor lives: in a result, in an argument, or in workspace."""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mlsysc.passes.kit import element_bytes
from mlsysc.passes.linalg.grouping import Launch, group_kernels
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.supported import ALIGNED_BYTES, MAX_EXTENT
from mlsysc.passes.linalg.tensors import Function, Output, Store, Tensor, copy_of, new_axes, true_axes
from mlsysc.passes.linalg.updates import Homes

MIN_PADDED_ROW = 32


@dataclass
class MemoryPlan:
    """Launches in order, and a place for what each of them stores."""

    launches: list[Launch]
    outputs: dict[Tensor, Output]
    """The tensors that are stored where the caller sees them, perhaps through a view."""
    homes: Homes
    workspace: list[list[Tensor]] = field(default_factory=list)
    """Groups of tensors that take turns in one allocation, the largest first."""
    pitches: dict[Tensor, int] = field(default_factory=dict)
    """For a temporary whose rows are padded, the elements from one row to the next."""
    may_alias: dict[Output, list[int]] = field(default_factory=dict)
    """For each result, the arguments that it may overwrite."""

    def home(self, tensor: Tensor) -> Tensor:
        """The tensor that stands for the memory of `tensor`."""
        return self.homes.get(tensor.base, tensor.base)

    def elements(self, tensor: Tensor) -> int | None:
        """How many elements a temporary takes, if that is known and an index can count them."""
        sizes = [size.number for size in tensor.shape]
        sizes[-1:] = [self.pitches[tensor]] if tensor in self.pitches else sizes[-1:]
        return None if None in sizes or math.prod(sizes) > MAX_EXTENT else math.prod(sizes)


def stored_outputs(function: Function) -> dict[Tensor, Output]:
    """The tensor to store for each output. One that lives elsewhere already is copied."""
    outputs: dict[Tensor, Output] = {}
    for output in function.outputs:
        tensor = output.tensor.base
        if tensor.is_given or tensor in outputs:
            with output.tensor.location:
                tensor = function.add(copy_of(tensor))
        outputs[tensor] = output
    return outputs


def plan_memory(launches: list[Launch], outputs: dict[Tensor, Output], homes: Homes) -> MemoryPlan:
    """Place what `launches` store."""
    plan = MemoryPlan(list(launches), dict(outputs), homes)
    first_write: dict[Tensor, tuple[int, Store]] = {}
    last_read: dict[Tensor, int] = {}
    last_use: dict[Tensor, int] = {}
    for turn, launch in enumerate(launches):
        for kernel in launch:
            for read in kernel.find("read"):
                last_read[read.data.base] = last_use[plan.home(read.data)] = turn
            for store in kernel.stores:
                first_write.setdefault(plan.home(store.target), (turn, store))
                last_use[plan.home(store.target)] = turn
    turns = {tensor: turn for tensor, (turn, _) in first_write.items()}
    late: list[Kernel] = []
    for tensor, output in outputs.items():
        turn, store = first_write[tensor]
        replaceable = [] if output.tensor.source else _read_only_in_place(launches[turn], store)
        if output.argument is None:
            plan.may_alias[output] = [
                other.argument
                for other in replaceable
                if other.argument is not None and last_read[other] == turn and other not in homes
            ]
        elif homes.get(output.argument) is not tensor and last_read.get(output.argument, -1) >= turn + (
            output.argument in replaceable
        ):
            # The argument's old contents are still needed, so the new ones wait in workspace.
            with tensor.location:
                copy, index = copy_of(tensor), new_axes(tensor.sizes)
                axes = true_axes(index)
                late.append(Kernel(axes, [Store(copy, axes, index, tensor.read(index))]))
            plan.outputs[copy] = plan.outputs.pop(tensor)
            last_use[tensor] = len(launches)
    plan.launches += group_kernels(late, {}, lambda joined, parts: False)
    temporaries = {tensor: turn for tensor, turn in turns.items() if tensor not in plan.outputs}
    plan.pitches = _pitches(plan.launches, temporaries.keys() - homes.values())
    plan.workspace = _share(plan, temporaries, last_use)
    return plan


def _read_only_in_place(launch: Sequence[Kernel], store: Store) -> list[Tensor]:
    """The tensors like its target that are read only by the work item that makes `store`, just before."""
    kernel, target = next(kernel for kernel in launch if store in kernel.stores), store.target
    if kernel.find("reduce", "softmax_dot", "scan") or target.base.element is None:
        return []
    if len(kernel.stores) > 1 and kernel.find("dot"):
        return []  # Every load would have to wait in registers for the first store.
    elsewhere = {
        read.data.base
        for other in launch
        for read in other.find("read")
        if other is not kernel or (read.operands, read.data.groups) != (store.index, target.groups)
    }
    tensors = dict.fromkeys(read.data.base for read in kernel.find("read"))
    alike = (tensor for tensor in tensors if (tensor.shape, tensor.type) == (target.base.shape, target.type))
    return [tensor for tensor in alike if tensor not in elsewhere]


def _pitches(launches: Sequence[Launch], temporaries: Collection[Tensor]) -> dict[Tensor, int]:
    """Rows of an odd length start at aligned addresses, unless a kernel takes several as one."""
    kernels = [kernel for launch in launches for kernel in launch]
    views = [read.data for kernel in kernels for read in kernel.find("read")]
    views += [store.target for kernel in kernels for store in kernel.stores]
    joined = {view.base for view in views if view.source and (not view.groups or len(view.groups[-1]) > 1)}
    pitches = {}
    for tensor in temporaries:
        sizes, unit = [size.number for size in tensor.shape], ALIGNED_BYTES // element_bytes(tensor.type)
        if tensor not in joined and len(sizes) > 1 and None not in sizes and sizes[-1] % unit:
            pitch = sizes[-1] + -sizes[-1] % unit
            if sizes[-1] > MIN_PADDED_ROW and math.prod(sizes[:-1]) * pitch <= MAX_EXTENT:
                pitches[tensor] = pitch
    return pitches


def _share(
    plan: MemoryPlan, first_write: dict[Tensor, int], last_use: dict[Tensor, int]
) -> list[list[Tensor]]:
    """Give each temporary the nearest in size of the allocations whose last reader has finished."""
    groups: list[list[Tensor]] = []
    free: dict[object, list[list[Tensor]]] = {}
    busy: list[tuple[int, int, object, list[Tensor]]] = []
    for count, (tensor, turn) in enumerate(first_write.items()):
        while busy and busy[0][0] < turn:
            *_, kind, group = heapq.heappop(busy)
            free.setdefault(kind, []).append(group)
        size = plan.elements(tensor)
        kind = (tensor.type, tensor.shape if size is None else None)
        if candidates := free.get(kind):
            group = min(candidates, key=lambda group: abs((plan.elements(group[0]) or 0) - (size or 0)))
            candidates.remove(group)
            group.insert(0 if (size or 0) > (plan.elements(group[0]) or 0) else len(group), tensor)
        else:
            groups.append(group := [tensor])
        heapq.heappush(busy, (last_use[tensor], count, kind, group))
    return groups
