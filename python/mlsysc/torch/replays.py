"""`mode="reduce-overhead"`: a whole graph as one CUDA graph, by the machinery that Inductor uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends import cudagraphs
from torch._inductor import cudagraph_trees, cudagraph_utils, utils
from torch._inductor.compile_fx import cudagraphify

from mlsysc.torch.nodes import depends_on_data

Boxed = Callable[[list[Any]], Any]


@dataclass
class Replays:
    """For a forward graph and its backward, whose CUDA graphs share their memory."""

    device: int | None = None
    """Where the forward graph is captured, if it is."""

    def of(self, run: Boxed, module: fx.GraphModule, name: str) -> Boxed:
        is_backward = name == "backward"
        if is_backward and self.device is None:
            return run
        if reason := _obstacle(module):
            cudagraph_utils.log_cudagraph_skip_and_bump_counter(reason)
            return self._ending_the_step(run) if is_backward else run
        self.device = cudagraphs.get_device_index(module)
        if is_backward:
            fixed = list(range(utils.count_tangents(module)))
        else:
            fixed = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return cudagraphify(
            run,
            fixed,
            device_index=self.device,
            stack_traces=cudagraphs.get_stack_traces(module),
            is_backward=is_backward,
            is_inference=name == "inference",
            placeholders=cudagraph_utils.get_placeholder_info(module.graph),
            mutated_input_idxs=tuple(cudagraphs.find_input_mutations(module.graph)),
        )

    def _ending_the_step(self, run: Boxed) -> Boxed:
        """A captured forward graph keeps its results until it hears that the backward has run."""

        def backward(inputs: list[Any]) -> Any:
            if manager := cudagraph_trees.get_manager(self.device, create_if_none_exists=False):
                manager.set_to_running_backward()
            return run(inputs)

        return backward


def _obstacle(module: fx.GraphModule) -> str | None:
    if any(map(depends_on_data, module.graph.nodes)):
        return cudagraph_utils.format_default_skip_message("sizes that depend on the data")
    if node := utils.get_first_incompatible_cudagraph_node(module):
        return cudagraph_utils.format_default_skip_message(f"incompatible op ({node.name})")
    return cudagraph_utils.check_multiple_devices_or_any_cpu_nodes(cudagraphs.get_device_node_mapping(module))
