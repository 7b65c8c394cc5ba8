"""Brings the many ways of writing one computation to the form that `tile-linalg` reads.

Calls are inlined, and ops on memrefs become ops on tensors:

    linalg.matmul ins(%a, %b) outs(%c)       %old = bufferization.to_tensor %c
                                             %new = linalg.matmul ins(...) outs(%old)
                                             bufferization.materialize_in_destination %new in writable %c
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps
from mlir.dialects import bufferization, func

from mlsysc.passes.kit import (
    Op,
    ValueMap,
    before,
    body,
    clone,
    closure,
    erase,
    error,
    register_pass,
    replace,
    terminator,
    walk,
)
from mlsysc.passes.linalg.supported import is_linalg_input, unsupported

MAX_INLINED_OPS = 100_000


@register_pass("normalize-linalg")
@dataclass(frozen=True)
class NormalizeLinalg:
    """Inline calls, and turn linalg ops on memrefs into the same ops on tensors."""

    def run(self, module: ir.Module) -> None:
        functions = {str(function.attributes["sym_name"]): function for function in walk(module, func.FuncOp)}
        inputs = list(filter(is_linalg_input, functions.values()))
        called = {callee for function in inputs for callee in _inline_calls(function, functions)}
        for function in inputs:
            if function in called and "sym_visibility" in function.attributes:
                erase(function)
            elif len(function.regions[0].blocks) == 1:
                _Contents(function).convert()


def _inline_calls(function: Op, functions: dict[str, Op]) -> list[Op]:
    def callee_of(call: Op) -> Op:
        callee = functions[str(ir.StringAttr.get(call.attributes["callee"].value))]
        if len(callee.regions[0].blocks) != 1:
            raise unsupported(call, "of a function that is not a single block", "write its ops in the caller")
        return callee

    called = closure(
        map(callee_of, walk(function, func.CallOp)), lambda f: map(callee_of, walk(f, func.CallOp))
    )
    pending, budget = walk(function, func.CallOp), MAX_INLINED_OPS
    while pending:
        call = pending.pop()
        callee = callee_of(call)
        budget -= len(walk(callee))
        if callee == function or budget < 0:
            raise error(
                call, f"calls that recurse, or that inline to more than {MAX_INLINED_OPS} ops, do not compile"
            )
        mapping: ValueMap = dict(zip(callee.arguments, call.operands, strict=True))
        with before(call):
            copies = [clone(op, mapping) for op in list(body(callee).operations)[:-1]]
        pending += [op for copy in copies for op in (copy, *walk(copy)) if isinstance(op, func.CallOp)]
        replace(call, [mapping[value] for value in terminator(body(callee)).operands])
    return called


def _tensor_type(type: Any) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(type.shape, type.element_type)


def _is_memref(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def _create(name: str, like: Op, operands: list[ir.Value], result: ir.Type, **attributes: ir.Attribute) -> Op:
    kept = {key: like.attributes[key] for key in like.attributes if key != "alignment"}
    return ir.Operation.create(name, [result], operands, kept | attributes)


class _Contents:
    """Follows what each memref of a function holds, as a tensor."""

    def __init__(self, function: Op) -> None:
        self.function = function
        self.held: ValueMap = {}
        self.views: dict[ir.Value, Op] = {}
        self.written: dict[ir.Value, None] = {}

    def convert(self) -> None:
        converters: dict[str, Callable[[Op], bool]] = {
            **dict.fromkeys(("memref.alloc", "memref.alloca"), self.allocate),
            **dict.fromkeys(("memref.subview", "memref.cast", "memref.collapse_shape"), self.view),
            "memref.expand_shape": self.view,
            "memref.dealloc": lambda op: True,
            "memref.copy": self.copy,
            "memref.dim": self.read,
            "memref.load": self.read,
            "bufferization.to_tensor": self.to_tensor,
            "func.return": self.finish,
        }
        replaced = []
        for op in list(body(self.function).operations):
            name = op.operation.name
            with before(op):
                for inner in walk(op):
                    if inner.operation.name in ("memref.load", "memref.dim"):
                        self.read(inner)
                if name.startswith("linalg.") and any(map(_is_memref, op.operands)):
                    replaced.append(self.structured(op))
                elif name in converters and converters[name](op):
                    replaced.append(op)
                elif name != "bufferization.materialize_in_destination" and name not in converters:
                    self.refuse_memrefs(op)
        for op in reversed(replaced):
            if any(any(result.uses) for result in op.results):
                raise unsupported(op, "for this use of its result")
            erase(op)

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
        signature = ir.FunctionType.get(self.function.type.inputs, [value.type for value in op.operands])
        self.function.attributes["function_type"] = ir.TypeAttr.get(signature)
        return False
