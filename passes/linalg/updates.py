"""Writes a part of a tensor where the tensor is, so that a cache is not copied to change one row.

An update first copies the tensor that it changes, and then writes into the copy, which is always right.
After fusion, each copy whose original is not needed again is dropped, and the two share their memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mlsysc.passes.linalg.expressions import Expr
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.tensors import Function, Output, Tensor, copy_of

Homes = dict[Tensor, Tensor]
"""For a tensor that is changed where it is, the last tensor to live in its memory."""


def prepare_updates(function: Function) -> None:
    """Choose which tensors are made by their `update`, and give each a copy to write into."""
    for output in function.outputs:
        chain = [output.tensor]
        while chain[-1].update is not None:
            chain.append(chain[-1].update.target)
        if chain[-1] is output.argument:
            for tensor in chain:
                tensor.element = None
    tensors, function.tensors = function.tensors, []
    for tensor in tensors:
        if (update := tensor.update) is not None and tensor.element is None:
            with tensor.location:
                tensor.update = replace(update, target=function.add(copy_of(update.target)))
        function.add(tensor)


def drop_copies(kernels: Sequence[Kernel], outputs: dict[Tensor, Output]) -> tuple[list[Kernel], Homes]:
    """The kernels that are still needed, and which tensors share their memory."""
    reads: defaultdict[Tensor, list[tuple[int, Expr]]] = defaultdict(list)
    for turn, kernel in enumerate(kernels):
        for read in kernel.find("read"):
            reads[read.data.base].append((turn, read))
    homes: Homes = {}
    updated_at: dict[Tensor, int] = {}
    kept = []

    def can_take_over(original: Tensor, copy: Tensor, turn: int) -> bool:
        output, update = outputs.get(homes[copy]), kernels[updated_at[copy]].stores[0]
        is_mine = output is not None and output.argument is original and output.tensor.source is None
        if original.source or original in outputs or original in homes or (original.is_given and not is_mine):
            return False
        return all(
            at < updated_at[copy]
            or (at == updated_at[copy] and read is original.read(update.index) and update.combine is None)
            for at, read in reads[original]
        )

    for turn, kernel in reversed(list(enumerate(kernels))):
        store = kernel.stores[0]
        target, original = store.target, store.value.data
        if target.element is None and target.update is not None:
            homes[target.update.target], updated_at[target.update.target] = homes.get(target, target), turn
        is_copy = len(kernel.stores) == 1 and store.value.op == "read" and store.value.operands == store.index
        if (
            is_copy
            and target in updated_at
            and original.shape == target.shape
            and can_take_over(original, target, turn)
        ):
            homes[original] = homes[target]
        else:
            kept.append(kernel)
    return kept[::-1], homes
