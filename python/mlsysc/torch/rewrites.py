"""Changes to an ATen graph that come before it is cut into programs. None changes the strides of a node."""

import operator

import torch
from torch import fx

from mlsysc.torch import attention
from mlsysc.torch.nodes import WRITE, aliases_of, is_alias, value_of
from mlsysc.torch.randomness import SEED_RANGE
from mlsysc.torch.sizes import are_equal, have_one_layout, is_dense

aten = torch.ops.aten


def rewrite(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=attention.FORWARD):
        _share_heads(node)
    for node in graph.nodes:
        if node.target in (aten.as_strided.default, aten.as_strided_scatter.default):
            _drop_restriding(node)
    _draw_seeds_together(graph)
    graph.eliminate_dead_code()
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        node.args[0].append(node)
    for node in graph.find_nodes(op="call_function", target=WRITE):
        _write_early(node)


def _unrepeated(heads: fx.Node) -> fx.Node | None:
    """The `x` of `x[:, :, None].expand(...).flatten(1, 2)`."""
    if heads.target is not aten.view.default:
        return None
    expanded = heads.args[0].args[0] if heads.args[0].target is aten.clone.default else heads.args[0]
    if expanded.target is not aten.expand.default:
        return None
    single = expanded.args[0]
    if single.target is not aten.unsqueeze.default or single.args[1] != 2 or value_of(single).dim() != 5:
        return None
    (batch, shared, *rest), repeats = value_of(single.args[0]).shape, value_of(expanded).shape[2]
    shapes = [batch, shared, repeats, *rest], [batch, shared * repeats, *rest]
    fits = all(map(are_equal, shapes, (value_of(expanded).shape, value_of(heads).shape)))
    return single.args[0] if fits else None


def _share_heads(node: fx.Node) -> None:
    """Models repeat the heads of keys and values for grouped queries. Our attention needs no such copy."""
    k, v = map(_unrepeated, node.args[1:3])
    if k is not None and v is not None and are_equal(value_of(k).shape, value_of(v).shape):
        node.args = (node.args[0], k, v, *node.args[3:])


def _drop_restriding(node: fx.Node) -> None:
    """Pooling sets the strides of axes of size one, which moves no element."""
    is_view = node.target is aten.as_strided.default
    old, (shape, strides, *offset) = (
        value_of(node.args[0]),
        fx.map_arg(node.args[1 if is_view else 2 :], value_of),
    )
    if node.kwargs or not is_dense(old):
        return
    with old.fake_mode:
        window = old.as_strided(shape, strides, *offset)
    if have_one_layout(old, window) and are_equal([old.storage_offset()], [window.storage_offset()]):
        node.target, node.args = (
            (aten.alias.default, node.args[:1]) if is_view else (aten.copy.default, node.args[:2])
        )


def is_seed(node: fx.Node) -> bool:
    return node.target is aten.randint.low and tuple(node.args[:2]) == SEED_RANGE


def _draw_seeds_together(graph: fx.Graph) -> None:
    """One launch draws them all. Each has a row of two, so that it is aligned like any other argument."""
    by_device: dict[torch.device, list[fx.Node]] = {}
    for node in graph.nodes:
        if is_seed(node) and not node.args[2]:
            by_device.setdefault(value_of(node).device, []).append(node)
    for seeds in by_device.values():
        with (
            value_of(seeds[0]).fake_mode,
            graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")),
        ):
            drawn = _call(graph, aten.randint.low, *SEED_RANGE, [len(seeds), 2], **seeds[0].kwargs)
            for number, seed in enumerate(seeds):
                seed.replace_all_uses_with(
                    _call(graph, aten.select.int, _call(graph, aten.select.int, drawn, 0, number), 0, 0)
                )
        for seed in seeds:
            graph.erase_node(seed)


def _call(graph: fx.Graph, op: torch._ops.OpOverload, *args: object, **kwargs: object) -> fx.Node:
    node = graph.call_function(op, args, kwargs)
    node.meta["val"] = op(*fx.map_arg(args, value_of), **kwargs)
    return node


def _write_early(write: fx.Node) -> None:
    """Write an input as soon as its new value is known, and read that value from it afterwards.

        new = index_put(cache, ...);  attend(q, new);  copy_(cache, new)
    becomes
        new = index_put(cache, ...);  written = copy_(cache, new);  attend(q, written)

    Both of the first two are then in one program, which stores only the elements that change.
    """
    old, new = write.args[:2]
    if old.op != "placeholder" or new.op != "call_function" or is_alias(new):
        return
    readers = {user for alias in aliases_of(old) for user in alias.users if user is not write}
    if any(reader.op == "output" or reader > write for reader in readers):
        return
    last = max([new, *readers])
    while last.next.target is operator.getitem:
        last = last.next
    if last.next is not write:
        last.append(write)
    escapes = any(user.op == "output" for alias in aliases_of(new) for user in alias.users)
    if not escapes and have_one_layout(value_of(old), value_of(new)) and value_of(old).storage_offset() == 0:
        new.replace_all_uses_with(write, lambda user: user > write)
