"""The back end of `torch.compile`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from mlsysc.compiler.driver import collector_paused
from mlsysc.torch.attention import taking_attention
from mlsysc.torch.decompositions import decompositions
from mlsysc.torch.graphs import compile_graph
from mlsysc.torch.nodes import is_tensor
from mlsysc.torch.report import Leftover, Report
from mlsysc.torch.rewrites import is_seed, simplify
from mlsysc.torch.settings import Settings


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile a graph of Dynamo's, and its gradients when they are first needed."""
    settings = Settings.of(mode, options)
    if not settings.insists and (left := _keeps_us_out(module, settings)):
        if settings.report:
            settings.report(Report("whole graph", 0, 0, (left,)))
        if settings.rest == "eager":
            return module.forward
        from torch._inductor.compile_fx import compile_fx

        return compile_fx(module, list(inputs), config_patches=dict(settings.inductor))
    replays = None
    if settings.of_inductor("triton.cudagraphs") and settings.device != "sim":
        from mlsysc.torch.replays import Replays

        replays = Replays()

    def compiler(name: str, graph: fx.GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
        with collector_paused():
            run = compile_graph(graph, settings, name)
        boxed: Any = partial(replays.of(run, graph, name) if replays else run)
        boxed._boxed_call = True
        return boxed

    traced = aot_autograd(
        fw_compiler=partial(compiler, "forward"),
        bw_compiler=partial(compiler, "backward"),
        inference_compiler=partial(compiler, "inference"),
        decompositions=decompositions(fuses_random_ops=not settings.of_inductor("fallback_random")),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    with taking_attention(settings), collector_paused():
        return traced(module, inputs)


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Split the forward graph from the backward, so that the fewest bytes are kept between them."""
    simplify(joint.graph)
    # Drawn again in the backward graph, random numbers would differ. A checkpoint replays the generator.
    for node in joint.graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_seed(node) or (is_random and is_tensor(node) and "recompute" not in node.meta):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # With a budget of exactly zero, the partitioner saves not even those.
    budget = max(functorch_config.activation_memory_budget, sys.float_info.epsilon)
    with functorch_config.patch(activation_memory_budget=budget):
        return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _keeps_us_out(module: fx.GraphModule, settings: Settings) -> Leftover | None:
    """Why a graph is better left whole: none of it is for our devices, or it needs Inductor's templates."""
    for node in module.graph.nodes:
        if settings.rest == "inductor" and node.target is torch.ops.higher_order.flex_attention:
            return Leftover("every op", "only Inductor fuses flex_attention", 1, None)
        if settings.rest == "inductor" and getattr(node.target, "__name__", "").startswith("_foreach_"):
            return Leftover("every op", "only Inductor fuses the foreach ops of an optimizer", 1, None)
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    devices = {value.device for value in values if isinstance(value, torch.Tensor)}
    if devices and not any(map(settings.takes, devices)):
        return Leftover(
            "every op", 'no tensor is on a GPU of ours; for the CPU, pass the option device="sim"', 1, None
        )
    return None
