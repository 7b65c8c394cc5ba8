"""Turns ops on memrefs into the same ops on tensors, by following what each memref holds."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from mlir import ir
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps
from mlir.dialects import bufferization, scf

from mlsysc.passes.kit import (
    Op,
    ValueMap,
    as_value,
    before,
    body,
    carry_more,
    defined_in,
    each,
    erase,
    move,
    replace,
    terminator,
    walk,
)
from mlsysc.passes.linalg.supported import unsupported


def to_tensors(function: Op, globals: dict[str, Op]) -> None:
    """Rewrite `function`. `globals` has the module's `memref.global` ops by their names."""
    for argument in filter(_has_any_strides, function.arguments):
        argument.set_type(ir.MemRefType.get(argument.type.shape, argument.type.element_type))
    for loop in reversed(walk(function, scf.ForallOp, scf.ParallelOp)):
        if not loop.results:
            _as_nest(loop)
    _Contents(function, globals).convert()


def _has_any_strides(argument: Any) -> bool:
    """Such a layout says nothing: the strides of every argument come from its array."""
    if not _is_memref(argument) or not isinstance(argument.type.layout, ir.StridedLayoutAttr):
        return False
    *outer, last = argument.type.layout.strides or [1]
    unknown = ir.ShapedType.get_dynamic_stride_or_offset()
    return argument.type.memory_space is None and set(outer) <= {unknown} and last in (1, unknown)


def _as_nest(loop: Op) -> None:
    """A parallel loop over memory as plain loops, which can then carry what the memory holds."""
    with before(loop), ExitStack() as nest:
        given, rank = iter(loop.operands), len(body(loop).arguments)
        dynamic = ir.ShapedType.get_dynamic_size()
        names = ("staticLowerBound", "staticUpperBound", "staticStep")
        static = [loop.attributes[name] if name in loop.attributes else [dynamic] * rank for name in names]
        bounds = [[as_value(next(given) if n == dynamic else n) for n in numbers] for numbers in static]
        for position, *limits in zip(body(loop).arguments, *bounds, strict=True):
            position.replace_all_uses_with(nest.enter_context(each(*limits)))
        move(list(body(loop).operations)[:-1])
    erase(loop)


def _tensor_type(type: Any) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(type.shape, type.element_type)


def _is_memref(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def _create(name: str, like: Op, operands: list[ir.Value], result: ir.Type, **attributes: ir.Attribute) -> Op:
    kept = {key: like.attributes[key] for key in like.attributes if key != "alignment"}
    return ir.Operation.create(name, [result], operands, kept | attributes)


class _Contents:
    """Follows what each memref of a function holds, as a tensor."""

    def __init__(self, function: Op, globals: dict[str, Op]) -> None:
        self.function, self.globals = function, globals
        self.replaced: list[Op] = []
        self.held: ValueMap = {}
        self.views: dict[ir.Value, Op] = {}
        self.written: dict[ir.Value, None] = {}

    def convert(self) -> None:
        self.convert_block(body(self.function))
        for op in reversed(self.replaced):
            if any(any(result.uses) for result in op.results):
                raise unsupported(op, "for this use of its result")
            erase(op)

    def convert_block(self, block: ir.Block) -> None:
        converters: dict[str, Callable[[Op], bool]] = {
            **dict.fromkeys(("memref.alloc", "memref.alloca"), self.allocate),
            **dict.fromkeys(("memref.subview", "memref.cast", "memref.collapse_shape"), self.view),
            "memref.expand_shape": self.view,
            "memref.dealloc": lambda op: True,
            "memref.copy": self.copy,
            "memref.dim": self.read,
            "memref.load": self.read,
            "memref.store": self.store,
            "memref.assume_alignment": self.same,
            "bufferization.to_buffer": self.to_buffer,
            **dict.fromkeys(("memref.get_global", "ml_program.global_load_const"), self.get_global),
            "scf.for": self.loop,
            "bufferization.to_tensor": self.to_tensor,
            "func.return": self.finish,
        }
        for op in list(block.operations):
            name = op.operation.name
            with before(op):
                for inner in walk(op) if name != "scf.for" else ():
                    if inner.operation.name in ("memref.load", "memref.dim"):
                        self.read(inner)
                if name.startswith("linalg.") and any(map(_is_memref, op.operands)):
                    self.replaced.append(self.structured(op))
                elif name in converters and converters[name](op):
                    self.replaced.append(op)
                elif name != "bufferization.materialize_in_destination" and name not in converters:
                    self.refuse_memrefs(op)

    def refuse_memrefs(self, op: Op) -> None:
        for inner in (op, *walk(op)):
            if any(map(_is_memref, [*inner.operands, *inner.results])):
                raise unsupported(inner)

    def get(self, buffer: ir.Value) -> ir.Value:
        """What `buffer` holds now. A scalar or a tensor stands for itself."""
        if not _is_memref(buffer):
            return buffer
        if buffer in self.views:
            view = self.views[buffer]
            name = view.operation.name.replace("memref", "tensor").replace("subview", "extract_slice")
            operands = [self.get(view.operands[0]), *view.operands[1:]]
            return _create(name, view, operands, _tensor_type(buffer.type)).result  # type: ignore[no-any-return]
        if buffer not in self.held:
            self.held[buffer] = bufferization.to_tensor(_tensor_type(buffer.type), buffer, restrict=True)
        return self.held[buffer]

    def set(self, op: Op, buffer: ir.Value, tensor: ir.Value) -> None:
        if tensor.type != _tensor_type(buffer.type):
            tensor = ir.Operation.create("tensor.cast", [_tensor_type(buffer.type)], [tensor]).result
        view = self.views.get(buffer)
        if view is None:
            self.held[buffer], self.written[buffer] = tensor, None
        elif view.operation.name == "memref.cast":
            self.set(op, view.operands[0], tensor)
        elif view.operation.name == "memref.subview":
            whole = self.get(view.operands[0])
            segments = ir.DenseI32ArrayAttr.get([1, *view.attributes["operandSegmentSizes"]])
            operands = [tensor, whole, *view.operands[1:]]
            inserted = _create(
                "tensor.insert_slice", view, operands, whole.type, operandSegmentSizes=segments
            )
            self.set(op, view.operands[0], inserted.result)
        else:
            raise unsupported(
                op, f"writing through a '{view.operation.name}'", "write the memref in its own shape"
            )

    def allocate(self, op: Op) -> bool:
        sizes = list(op.operands)[: op.attributes["operandSegmentSizes"][0]]
        self.held[op.result] = ir.Operation.create(
            "tensor.empty", [_tensor_type(op.result.type)], sizes
        ).result
        return True

    def view(self, op: Op) -> bool:
        if not _is_memref(op.operands[0]) or not _is_memref(op.result):
            raise unsupported(op, "on a memref of unknown rank")
        self.views[op.result] = op
        return True

    def copy(self, op: Op) -> bool:
        if not all(map(_is_memref, op.operands)):
            raise unsupported(op, "on a memref of unknown rank")
        self.set(op, op.operands[1], self.get(op.operands[0]))
        return True

    def store(self, op: Op) -> bool:
        value, buffer, *index = op.operands
        whole = self.get(buffer)
        self.set(
            op, buffer, ir.Operation.create("tensor.insert", [whole.type], [value, whole, *index]).result
        )
        return True

    def same(self, op: Op) -> bool:
        op.result.replace_all_uses_with(op.operands[0])
        return True

    def to_buffer(self, op: Op) -> bool:
        self.held[op.result] = op.operands[0]
        return True

    def get_global(self, op: Op) -> bool:
        symbol = self.globals.get(
            str(op.attributes["name" if "name" in op.attributes else "global"])[1:].strip('"')
        )
        value = next(
            (symbol.attributes[k] for k in ("initial_value", "value") if symbol and k in symbol.attributes),
            None,
        )
        if symbol is None or value is None or (_is_memref(op.result) and "constant" not in symbol.attributes):
            raise unsupported(op, "of a global that is not a constant", "pass it as an argument")
        self.held[op.result] = ir.Operation.create(
            "arith.constant", [_tensor_type(op.result.type)], [], {"value": value}
        ).result
        if not _is_memref(op.result):
            op.result.replace_all_uses_with(self.held[op.result])
        return True

    def loop(self, op: Op) -> bool:
        """The loop comes to carry what each memref holds that it uses."""
        if any(map(_is_memref, op.results)):
            raise unsupported(op, "that carries a memref")
        used = (self.base(value) for inner in walk(op) for value in inner.operands if _is_memref(value))
        buffers = [buffer for buffer in dict.fromkeys(used) if not defined_in(buffer, op)]
        initial, first = list(map(self.get, buffers)), len(op.results)
        loop = carry_more(op, initial) if buffers else op
        arguments, end = list(loop.inner_iter_args)[first:], terminator(loop.body)
        self.held.update(zip(buffers, arguments, strict=True))
        self.convert_block(loop.body)
        for at, (buffer, value, argument) in enumerate(zip(buffers, initial, arguments, strict=True), first):
            end.operands[at] = self.held[buffer]
            self.held[buffer] = value if self.held[buffer] == argument else loop.results[at]
            if self.held[buffer] == value:
                argument.replace_all_uses_with(value)
                end.operands[at] = argument
        return False

    def base(self, buffer: ir.Value) -> ir.Value:
        return self.base(self.views[buffer].operands[0]) if buffer in self.views else buffer

    def read(self, op: Op) -> bool:
        if _is_memref(op.operands[0]):
            operands = [self.get(op.operands[0]), *op.operands[1:]]
            name = "tensor.dim" if op.operation.name == "memref.dim" else "tensor.extract"
            with before(op):
                replace(op, ir.Operation.create(name, [op.result.type], operands).results)
        return False

    def to_tensor(self, op: Op) -> bool:
        if op.operands[0] not in self.held and op.operands[0] not in self.views:
            self.held[op.operands[0]] = op.result
            return False
        op.result.replace_all_uses_with(self.get(op.operands[0]))
        return True

    def structured(self, op: Op) -> Op:
        if "operandSegmentSizes" in op.attributes:
            count = op.attributes["operandSegmentSizes"][1]
        elif get_indexing_maps(op) is not None or op.operation.name == "linalg.softmax":
            count = len(op.operands) // 2 if op.operation.name == "linalg.reduce" else 1
        else:
            raise unsupported(op)
        outputs = list(op.operands)[len(op.operands) - count :]
        types: list[ir.Type] = [_tensor_type(output.type) for output in outputs]
        attributes = {name: op.attributes[name] for name in op.attributes}
        new = ir.Operation.create(
            op.operation.name, types, list(map(self.get, op.operands)), attributes, regions=len(op.regions)
        )
        for old, region in zip(op.regions, new.regions, strict=True):
            old.blocks[0].append_to(region)
        for output, result in zip(outputs, new.results, strict=True):
            self.set(op, output, result)
        return op

    def finish(self, op: Op) -> bool:
        arguments = list(self.function.arguments)
        for buffer in self.written:
            if buffer in arguments:
                bufferization.MaterializeInDestinationOp(None, self.held[buffer], buffer, writable=True)
        for position, value in enumerate(op.operands):
            if value not in arguments:
                op.operands[position] = self.get(value)
        signature = ir.FunctionType.get([v.type for v in arguments], [v.type for v in op.operands])
        self.function.attributes["function_type"] = ir.TypeAttr.get(signature)
        return False
