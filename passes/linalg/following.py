"""Moves an elementwise kernel into the epilogue of the product whose result it reads.

Fusion starts a kernel for each tensor in memory, and only one of them gets a product that several need:

    t = dot(g, w);  a = t * f(x)        t = dot(g, w);  a = t * f(x);  b = t * y * f'(x)
    b = t * y * f'(x)              ->
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from mlsysc.passes.linalg.grouping import MAX_MOVE
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.tensors import Tensor

MAX_EPILOGUE_STORES = 2
"""Each takes a buffer in shared memory from the ring of operands."""


def join_epilogues(kernels: Sequence[Kernel], outputs: Collection[Tensor]) -> list[Kernel]:
    """`kernels`, in which a product's result is no longer stored only for elementwise work on it."""
    readers = Counter(tensor for kernel in kernels for tensor in _read(kernel))
    readers.update(
        store.target.update.target for each in kernels for store in each.stores if store.target.update
    )
    result: list[Kernel] = []
    for follower in kernels:
        read, recent = _read(follower), range(max(len(result) - MAX_MOVE, 0), len(result))
        writers = (at for at in reversed(recent) if any(store.target in read for store in result[at].stores))
        if (at := next(writers, None)) is not None:
            passing = {tensor for tensor in read if readers[tensor] == 1 and tensor not in outputs}
            if (joined := _joined(result[at], follower, passing)) is not None:
                result[at] = joined
                continue
        result.append(follower)
    return result


def _read(kernel: Kernel) -> set[Tensor]:
    return {read.data.base for read in kernel.find("read")}


def _joined(product: Kernel, follower: Kernel, passing: Collection[Tensor]) -> Kernel | None:
    """`passing` are the tensors that only `follower` needs."""
    if {fold.op for fold in product.folds} != {"dot"} or any(root.walks for root in follower.roots):
        return None
    if any(each.requests or each.tiles or each.is_one_row for each in (product, follower)):
        return None
    if any(store.target.update for store in (*product.stores, *follower.stores)):
        return None
    if [axis.extent for axis in product.axes] != [axis.extent for axis in follower.axes]:
        return None
    renamed = dict(zip(follower.axes, product.axes, strict=True))
    follower = follower.rewritten(lambda expr: renamed.get(expr, expr))
    values = {store.target.read(store.index): store.value for store in product.stores}
    follower = follower.rewritten(lambda expr: values.get(expr, expr))
    kept = [store for store in product.stores if store.target not in passing]
    is_free = _read(follower).isdisjoint(store.target for store in product.stores)
    if not is_free or len(kept) == len(product.stores) or len(kept + follower.stores) > MAX_EPILOGUE_STORES:
        return None
    return replace(product, stores=kept + follower.stores)
