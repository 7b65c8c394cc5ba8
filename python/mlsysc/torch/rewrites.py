"""Changes to an ATen graph that come before it is cut into programs. Its results keep their strides."""

import operator
from collections.abc import Sequence

import torch
from torch import fx
from torch._prims.rng_prims import run_with_rng_state

from mlsysc.torch import attention
from mlsysc.torch.layouts import choose_layouts, ordered_copy
from mlsysc.torch.losses import sum_in_pieces, sum_one_hot
from mlsysc.torch.masks import narrow_masks
from mlsysc.torch.nodes import WRITE, added, aliases_of, is_alias, traced_value, value_of
from mlsysc.torch.randomness import SEED_RANGE
from mlsysc.torch.sizes import are_equal, have_one_layout, is_dense, is_known, memory_order

aten = torch.ops.aten


def simplify(graph: fx.Graph) -> None:
    """For a graph of inference, or for a forward graph and its backward while they are one."""
    narrow_masks(graph)
    rules = {
        attention.FORWARD: _share_heads,
        attention.BACKWARD: _share_heads_of_gradients,
        aten.as_strided.default: _drop_restriding,
        aten.as_strided_scatter.default: _drop_whole_scatter,
        aten.view.default: _drop_round_trip,
        aten.sum.dim_IntList: sum_one_hot,
    }
    for node in graph.nodes:
        if node.target in rules:
            rules[node.target](node)
    graph.eliminate_dead_code()
    choose_layouts(graph)
    graph.eliminate_dead_code()


def prepare(graph: fx.Graph) -> None:
    """For each graph that is compiled."""
    for node in graph.find_nodes(op="call_function", target=run_with_rng_state):
        _describe_replay(node)
    for node in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        sum_in_pieces(node)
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


def _shared_heads(repeated: Sequence[fx.Node]) -> tuple[fx.Node, fx.Node] | None:
    k, v = map(_unrepeated, repeated)
    return (k, v) if k and v and are_equal(value_of(k).shape[:3], value_of(v).shape[:3]) else None


def _share_heads(node: fx.Node) -> None:
    """Models repeat the heads of keys and values for grouped queries. Our attention needs no such copy."""
    if shared := _shared_heads(node.args[1:3]):
        node.args = (node.args[0], *shared, *node.args[3:])


def _sum_over_repeats(gradient: fx.Node, shared: fx.Node) -> fx.Node | None:
    """The node that adds up the gradients of the repeats of `shared`, if nothing else reads those."""
    views = list(gradient.users)
    if len(views) != 1 or views[0].target is not aten.view.default or len(views[0].users) != 1:
        return None
    (total,), shape = views[0].users, value_of(shared).shape
    is_sum = total.target is aten.sum.dim_IntList and total.args[1:] == ([2], True) and not total.kwargs
    return total if is_sum and are_equal(value_of(total).shape, [*shape[:2], 1, *shape[2:]]) else None


def _share_heads_of_gradients(node: fx.Node) -> None:
    if not (shared := _shared_heads(node.args[2:4])):
        return
    gradients = [user for user in node.users if user.args[1] in (1, 2) and user.users]
    totals = [_sum_over_repeats(gradient, shared[gradient.args[1] - 1]) for gradient in gradients]
    if None in totals:
        return
    node.args = (*node.args[:2], *shared, *node.args[4:])
    node.meta["val"] = traced_value(node)
    for gradient, total in zip(gradients, filter(None, totals), strict=True):
        gradient.meta["val"] = traced_value(gradient)
        with node.graph.inserting_before(total):
            single = added(total, aten.unsqueeze.default, gradient, 2)
            total.replace_all_uses_with(ordered_copy(single, memory_order(value_of(total)), total))


def _drop_restriding(node: fx.Node) -> None:
    """Pooling and its gradient set the strides of axes of size one, which moves no element."""
    source, result = node.args[0], value_of(node)
    if _is_reshape(value_of(source), result):
        node.target, node.args, node.kwargs = aten.view.default, (source, [*node.args[1]]), {}
    elif have_one_layout(value_of(source), result) and _start_together(value_of(source), result):
        node.target, node.args, node.kwargs = aten.alias.default, (source,), {}


def _drop_whole_scatter(node: fx.Node) -> None:
    """A scatter through such a view replaces every element."""
    whole, part = value_of(node), node.args[1]
    if node.kwargs or part.target is not aten.copy.default or len(part.users) > 1 or whole.dim() != 1:
        return
    with whole.fake_mode:
        window = whole.as_strided(*fx.map_arg(node.args[2:], value_of))
    if _is_reshape(whole, window) and _is_reshape(whole, value_of(part)):
        node.target, node.args = aten.view.default, (part, [-1])


def _start_together(first: torch.Tensor, second: torch.Tensor) -> bool:
    return is_known(first.storage_offset() == second.storage_offset())


def _is_reshape(first: torch.Tensor, second: torch.Tensor) -> bool:
    is_plain = all(is_dense(x) and memory_order(x) == tuple(range(x.dim())) for x in (first, second))
    return is_plain and is_known(first.numel() == second.numel()) and _start_together(first, second)


def _drop_round_trip(view: fx.Node) -> None:
    """`logits.view(batch, length, words).float().view(rows, words)` is only a conversion."""
    while view.args[0].target is aten.view.default:
        view.update_arg(0, view.args[0].args[0])
    conversion = view.args[0]
    if conversion.target is not aten._to_copy.default or conversion.args[0].target is not aten.view.default:
        return
    source = conversion.args[0].args[0]
    old, middle, new = map(value_of, (source, conversion, view))
    is_alone = len(conversion.users) == 1 and not any(user.op == "output" for user in view.users)
    if is_alone and are_equal(old.shape, new.shape) and old.is_contiguous() and middle.is_contiguous():
        conversion.args, conversion.meta["val"] = (source,), new
        view.replace_all_uses_with(conversion)


def is_seed(node: fx.Node) -> bool:
    return node.target is aten.randint.low and tuple(node.args[:2]) == SEED_RANGE


def _describe_replay(node: fx.Node) -> None:
    """The partitioner does not say what a random op gives when a checkpoint runs it again."""
    state, op, *args = fx.map_arg(node.args, value_of)
    with state.fake_mode:
        node.meta["val"] = op(*args, **fx.map_arg(node.kwargs, value_of))


def _draw_seeds_together(graph: fx.Graph) -> None:
    """One launch draws them all. Each has a row of two, so that it is aligned like any other argument."""
    by_device: dict[torch.device, list[fx.Node]] = {}
    for node in graph.nodes:
        if is_seed(node) and not node.args[2]:
            by_device.setdefault(value_of(node).device, []).append(node)
    for seeds in by_device.values():
        with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
            drawn = added(seeds[0], aten.randint.low, *SEED_RANGE, [len(seeds), 2], **seeds[0].kwargs)
            for number, seed in enumerate(seeds):
                row = added(seed, aten.select.int, drawn, 0, number)
                seed.replace_all_uses_with(added(seed, aten.select.int, row, 0, 0))
        for seed in seeds:
            graph.erase_node(seed)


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
    if new.all_input_nodes == [old] and len(new.users) == 1:
        write.prepend(new)  # A counter. Those of all layers then take one launch at the end.
        return
    last = max([new, *readers])
    while last.next.target is operator.getitem:
        last = last.next
    if last.next is not write:
        last.append(write)
    escapes = any(user.op == "output" for alias in aliases_of(new) for user in alias.users)
    if not escapes and have_one_layout(value_of(old), value_of(new)) and value_of(old).storage_offset() == 0:
        new.replace_all_uses_with(write, lambda user: user > write)
