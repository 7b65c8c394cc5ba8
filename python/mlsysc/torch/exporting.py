"""`mlsysc.torch.export`: a whole model as one linalg function, compiled, with its weights."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mlir.dialects import cf
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind

from mlsysc.compiler import driver
from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.messages import nearest, refusal
from mlsysc.compiler.source import Source
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.runtime.models import Model
from mlsysc.torch import attention
from mlsysc.torch.aten.function import Function, writing
from mlsysc.torch.aten.scalars import TYPE_NAMES
from mlsysc.torch.decompositions import decompositions
from mlsysc.torch.graphs import options_for
from mlsysc.torch.nodes import WRITE, is_tensor, value_of
from mlsysc.torch.report import leftovers, lines
from mlsysc.torch.rewrites import prepare, simplify
from mlsysc.torch.roles import Role, Roles
from mlsysc.torch.settings import FOR_THE_COMPILER, Settings
from mlsysc.torch.windows import Window
from mlsysc.torch.writer import Writer

_MUTATIONS = ("BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION")


def export(
    model: torch.nn.Module,
    example_arguments: Sequence[Any] | torch.Tensor = (),
    example_keywords: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Any,
) -> Model:
    """Compile a model's forward pass into one program that needs no PyTorch.

    The program takes the tensors among the examples, in order, and gives those among the results.
    `dynamic_shapes` is that of `torch.export.export`, and the other keywords are those of `mlsysc.compile`.
    """
    for name in options.keys() - set(FOR_THE_COMPILER):
        raise refusal(f"export has no keyword {name!r}", nearest(name, FOR_THE_COMPILER))
    settings = Settings.of(None, options | {"rest": "error", "device": "sim"})
    arguments = (
        (example_arguments,) if isinstance(example_arguments, torch.Tensor) else tuple(example_arguments)
    )
    table = torch.export.default_decompositions()
    table.update(decompositions(fuses_random_ops=False))
    table[attention.PYTORCHS] = attention.attention_for(settings, uses_kernels=False)
    with torch.no_grad():
        traced = torch.export.export(
            model, arguments, dict(example_keywords or {}), dynamic_shapes=dynamic_shapes
        )
        traced = traced.run_decompositions(table)
    results = _with_writes(traced)
    inputs, weights = _arguments(traced)
    if not results and not traced.graph.find_nodes(op="call_function", target=WRITE):
        raise refusal("the model gives no tensor")
    name = re.sub(r"\W", "_", type(model).__name__, flags=re.ASCII)
    with session(), writing(name, insists=True) as function:
        text = _written(function, traced, settings, [*inputs, *weights.values()], results)
    device = value_of([*inputs, *weights.values(), *results][0]).device
    program = driver.build(Source(f"{name}.mlir", text), options_for(settings, device))
    stored = {**traced.state_dict, **traced.constants}
    manifest = program.manifest | {"weights": {"names": list(weights)}, "source": text}
    return Model(manifest, program.cubin, {name: _in_numpy(stored[name]) for name in weights})


def _with_writes(traced: Any) -> list[fx.Node]:
    """Turn outputs that are new values of inputs into writes, and drop checks. Gives the other outputs."""
    graph, signature = traced.graph, traced.graph_signature
    nodes = graph.find_nodes(op="placeholder")
    named = {
        spec.target or spec.arg.name: node for spec, node in zip(signature.input_specs, nodes, strict=True)
    }
    output, results = graph.output_node(), []
    for spec, node in zip(signature.output_specs, output.args[0], strict=True):
        if spec.kind.name in _MUTATIONS:
            with graph.inserting_before(output):
                graph.call_function(WRITE, (named[spec.target], node)).meta["val"] = value_of(
                    named[spec.target]
                )
        elif spec.kind is OutputKind.USER_OUTPUT and is_tensor(node):
            results.append(node)
    output.args = (tuple(results),)
    for check in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        graph.erase_node(check)
    simplify(graph)
    prepare(graph)
    return list(output.args[0])


def _arguments(traced: Any) -> tuple[list[fx.Node], dict[str, fx.Node]]:
    """The tensors that a call gives, and the weights that the graph uses, by name."""
    pairs = list(
        zip(traced.graph_signature.input_specs, traced.graph.find_nodes(op="placeholder"), strict=True)
    )
    inputs = [node for spec, node in pairs if spec.kind is InputKind.USER_INPUT and is_tensor(node)]
    return inputs, {spec.target: node for spec, node in pairs if spec.target and node.users}


def _written(
    function: Function, traced: Any, settings: Settings, arguments: list[fx.Node], results: list[fx.Node]
) -> str:
    roles = Roles(traced.graph, settings, {}, uses_kernels=False)
    left = {
        node: roles.reasons.get(node, "only PyTorch runs it")
        for node, role in roles.items()
        if role is Role.PYTORCH and not (node.args and roles.get(node.args[0]) is Role.PYTORCH)
    }
    left |= {
        node: "arguments and results cannot be unsigned"
        for node in (*arguments, *results)
        if value_of(node).dtype == torch.uint8
    }
    if left:
        raise refusal(
            "\n  ".join(["an exported model cannot leave these to PyTorch:", *lines(leftovers(left))])
        )
    nodes = [node for node, role in roles.items() if role is Role.LINALG]
    writer = Writer(function, [*nodes, *results], lambda _: None)
    for node in arguments:
        writer.values[node] = writer.argument(node, node, tuple(range(value_of(node).dim())))
    for size, bounds in traced.range_constraints.items():
        if bounds.upper.is_Integer and size.is_Symbol:
            cf.AssertOp(
                function.size(size) <= int(bounds.upper), f"a size was exported to be at most {bounds.upper}"
            )
    for node in nodes:
        writer.value(node)
    text = function.finish([writer.result(node, range(value_of(node).dim())) for node in results])
    for source in function.sources:
        if not isinstance(source, Window):
            raise refusal(
                f"the program cannot compute {source} from its inputs' sizes", "make those sizes static"
            )
    return text


def _in_numpy(tensor: torch.Tensor) -> Any:
    """A copy, so that training on changes no exported model."""
    content = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().copy()
    return content.view(DTYPES[TYPE_NAMES[tensor.dtype]].numpy).reshape(tensor.shape)
