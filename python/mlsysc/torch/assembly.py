"""Builds the Python function that runs a graph: it allocates results, and calls programs and PyTorch.

Every tensor in memory has the strides that it had during tracing, so a view is a fixed window on its base.
PyTorch frees each tensor after its last use.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._C._dynamo.guards import _empty_strided_cuda, _reinterpret_tensor
from torch.fx.graph import _BoxedCodeGen

from mlsysc.runtime import Program
from mlsysc.torch.nodes import WRITE, depends_on_data, is_alias, is_tensor, value_of
from mlsysc.torch.regions import Region
from mlsysc.torch.roles import Role, Roles
from mlsysc.torch.shortcuts import with_shortcuts
from mlsysc.torch.sizes import SYMBOLIC, evaluator, formula
from mlsysc.torch.whole_ops import KERNELS, place_of, wanted_results
from mlsysc.torch.windows import Item, Window, stored_axes
from mlsysc.torch.writer import Linalg


def _with_strides(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    """What an op of PyTorch gives may have other strides than its description during tracing had."""
    steps = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if (
        tensor.stride() == strides
        or not tensor.numel()
        or all(n == 1 or own == wanted for n, own, wanted in steps)
    ):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


@functools.cache
def _allocator(dtype: torch.dtype, device: torch.device) -> Callable[..., Tensor]:
    index = device.index if device.type == "cuda" else None

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
        if index is not None and torch._C._cuda_getDevice() == index:
            return _empty_strided_cuda(shape, strides, dtype)  # It skips the dispatcher.
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate


class Assembly:
    def __init__(self, roles: Roles) -> None:
        self.roles, self.graph = roles, fx.Graph()
        self.values: dict[fx.Node, Any] = {}
        self.windows: dict[Window, fx.Node] = {}
        self.numbers: dict[sympy.Expr, Any] = {}
        self.given: dict[sympy.Expr, tuple[Any, ...]] = {}
        """How to read each symbol from an input or a result: a function and its arguments."""
        for node in roles:
            if node.op in ("placeholder", "get_attr"):
                self.define(node, self.graph.node_copy(node))

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return self.graph.call_function(function, args, kwargs)

    def define(self, node: fx.Node, value: fx.Node) -> None:
        self.values[node], example = value, value_of(node)
        if isinstance(example, SYMBOLIC):
            self.numbers.setdefault(formula(example), value)
        elif is_tensor(node) and example.layout == torch.strided:
            for read, numbers in (
                (torch.ops.aten.sym_size.int, example.shape),
                (torch.ops.aten.sym_stride.int, example.stride()),
            ):
                for axis, number in enumerate(numbers):
                    if isinstance(number, torch.SymInt):
                        self.given.setdefault(formula(number), (read, value, axis))
            self.given.setdefault(
                formula(example.storage_offset()), (torch.ops.aten.sym_storage_offset.default, value)
            )

    def number(self, number: Any) -> Any:
        number = formula(number)
        if number.is_Integer:
            return int(number)
        if number not in self.numbers:
            if number in self.given and not number.free_symbols <= self.numbers.keys() | (
                self.given.keys() - {number}
            ):
                self.numbers[number] = self.call(*self.given[number])
            elif number.is_Symbol:
                raise LookupError(f"no input gives the size {number}")
            else:
                symbols = sorted(number.free_symbols, key=str)
                self.numbers[number] = self.call(evaluator(number, symbols), *self.each(symbols))
        return self.numbers[number]

    def each(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(self.number, numbers))

    def value(self, node: fx.Node) -> Any:
        if node in self.values:
            return self.values[node]
        if self.roles[node] is Role.NUMBER:
            return self.number(value_of(node))
        # An output is a tensor of its own, even where it is all of its base.
        self.values[node] = self.view(Window.of(node, self.roles.base_of(node)))
        return self.values[node]

    def view(self, window: Window) -> fx.Node:
        place = self.each(window.shape), self.each(window.strides), self.number(window.offset)
        return self.call(_reinterpret_tensor, self.values[window.base], *place)

    def argument(self, source: Any) -> Any:
        if isinstance(source, Item):
            return self.call(torch.ops.aten.item.default, self.value(source.node))
        if not isinstance(source, Window):
            return self.number(source)
        if source not in self.windows:
            tensor = self.values[source.base] if source.is_whole else self.view(source)
            is_unsigned = value_of(source.base).dtype == torch.uint8
            self.windows[source] = (
                self.call(torch.ops.aten.view.dtype, tensor, torch.int8) if is_unsigned else tensor
            )
        return self.windows[source]

    def allocated(self, example: Tensor) -> fx.Node:
        shape, strides = self.each(example.shape), self.each(example.stride())
        return self.call(_allocator(example.dtype, example.device), shape, strides)

    def run_program(self, region: Region, linalg: Linalg, program: Program | None) -> None:
        device = self.roles.settings.device

        def launch(arguments: list[Any], out: tuple[Tensor, ...]) -> None:
            assert program is not None
            program(*arguments, out=out or None, device=device)

        self.values.update({node: self.allocated(value_of(node)) for node in region.results})
        self.values.update({node: self.values[node.args[0]] for node in region.nodes if node.target is WRITE})
        if program is not None:
            results = (Window.of(node, node, stored_axes(value_of(node))) for node in linalg.results)
            self.call(launch, list(map(self.argument, linalg.arguments)), tuple(map(self.argument, results)))

    def run_kernel(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            self.values[node] = self.graph.node_copy(node, self.value)
            return
        out = [None if x is None else self.allocated(x) for x in wanted_results(node)]
        run = with_shortcuts(KERNELS[node.target].run, place_of(node, self.roles.settings))
        self.values[node] = self.call(run, out, *fx.map_arg(node.args, self.value))

    def run_in_pytorch(self, node: fx.Node) -> None:
        result, example = self.graph.node_copy(node, self.value), value_of(node)
        if (
            is_tensor(node)
            and example.layout == torch.strided
            and not is_alias(node)
            and not depends_on_data(node)
        ):
            result = self.call(_with_strides, result, self.each(example.stride()))
        self.define(node, result)


def assembled(
    module: fx.GraphModule,
    roles: Roles,
    steps: Sequence[Region | fx.Node],
    programs: Mapping[Region, tuple[Linalg, Program | None]],
) -> Callable[[list[Any]], Any]:
    """The function takes the inputs in a list, which it empties."""
    assembly = Assembly(roles)
    for step in steps:
        if isinstance(step, Region):
            assembly.run_program(step, *programs[step])
        elif roles[step] is Role.KERNEL:
            assembly.run_kernel(step)
        else:
            assembly.run_in_pytorch(step)
    assembly.graph.output(fx.map_arg(module.graph.output_node().args[0], assembly.value))
    assembly.graph.set_codegen(_BoxedCodeGen())
    return fx.GraphModule(module, assembly.graph).forward
