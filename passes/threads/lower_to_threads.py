"""Turns each kernel into the program of one thread, and the host's part of the function into the manifest.

    func.func @f(...) { pipe.kernel { ... tensor<128x256xf32, #layout> ... } }
becomes
    module attributes {mlsysc.manifest = {...}} {
      gpu.module @kernels { llvm.func @f_kernel(...) { ... 128 values of f32 ... } }
    }

`rules/` has what each op becomes.
"""

import base64
import re
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import cf, func, gpu, memref

from mlsysc.dialects import IR_VERSION, pipe, tile
from mlsysc.dialects.constants import DATA, bytes_of
from mlsysc.passes.analysis.accesses import MAY_ALIAS, written_buffers
from mlsysc.passes.analysis.alignment import VARIANT
from mlsysc.passes.analysis.expr import conjunction
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.kit import (
    Op,
    body,
    element_type,
    erase,
    error,
    int_type,
    producer,
    register_pass,
    target_of,
    walk,
)
from mlsysc.passes.manifest import CLEAR, GUARD, NEEDED, attach_manifest, formula_in, notes_of
from mlsysc.passes.threads.kernel import lower_kernel
from mlsysc.passes.threads.thread import SHARED_SYMBOL, shared_memory_type
from mlsysc.passes.work.map_work import VERSION

SHARED_ALIGNMENT = 1024
"""The period of the widest swizzle."""
MAX_SYMBOL_LENGTH = 100


@register_pass("lower-to-threads", after="lower-rings")
@dataclass(frozen=True)
class LowerToThreads:
    """Lower tiles to the scalars that each thread holds, in nvgpu and nvvm."""

    def run(self, module: ir.Module) -> None:
        functions = walk(module, func.FuncOp)
        if not functions or walk(module, gpu.GPUModuleOp):
            return
        for grid in walk(module, tile.GridOp):
            raise error(grid, "tile.grid cannot be lowered to threads", "run map-work first")
        with ir.InsertionPoint(module.body), functions[0].location:
            kernels = gpu.GPUModuleOp("kernels")
            with ir.InsertionPoint(kernels.regions[0].blocks.append()):
                memref.GlobalOp(SHARED_SYMBOL, shared_memory_type(), alignment=SHARED_ALIGNMENT)
                variants = [_lower_variant(function) for function in functions]
        attach_manifest(module, {**_interface(Host(functions[0])), "variants": variants})
        module.operation.attributes[VERSION] = ir.IntegerAttr.get(int_type(64), IR_VERSION)
        for function in functions:
            erase(function)


def _name(function: Op) -> str:
    return str(function.name.value_bytes.decode(errors="replace"))


def _lower_variant(function: Op) -> dict[str, Any]:
    host, launches, assumptions = Host(function), [], [formula_in(function, GUARD)]
    variant = function.attributes[VARIANT].value if VARIANT in function.attributes else "aligned"
    stem = re.sub(r"\W|^(?![a-zA-Z])", "k", _name(function), flags=re.ASCII)
    stem = stem[:MAX_SYMBOL_LENGTH].removesuffix(f"_{variant}") + (
        "" if variant == "aligned" else f"_{variant}"
    )
    for number, kernel in enumerate(walk(function, pipe.KernelOp)):
        with kernel.location:
            launch, assumed = lower_kernel(kernel, host, f"{stem}_kernel{number or ''}")
        notes = notes_of(kernel)
        launches.append(notes | launch if isinstance(notes, dict) else launch)
        assumptions += assumed
    return {"name": variant, "guard": conjunction(c for c in assumptions if c != 1), "launches": launches}


def _interface(host: Host) -> dict[str, Any]:
    written, values = written_buffers(host.function), list[dict[str, Any]]()
    for value in host.values:
        allocation, is_buffer = producer(value), isinstance(value.type, ir.MemRefType)
        entry: dict[str, Any] = {"kind": "scalar", "dtype": str(element_type(value.type))}
        if tile.is_unsigned(value):
            entry["dtype"] = entry["dtype"].replace("i", "u")
        if allocation is not None and DATA in allocation.attributes:
            data = base64.b64encode(bytes_of(allocation.attributes[DATA])).decode()
            entry |= {"kind": "constant", "data": data}
        elif allocation is not None:
            entry |= {
                "kind": "result" if value in host.returned else "workspace",
                "clear": CLEAR in allocation.attributes,
            }
            if NEEDED in allocation.attributes:
                entry["needed"] = formula_in(allocation, NEEDED)
            if MAY_ALIAS in allocation.attributes:
                entry["may_alias"] = list(allocation.attributes[MAY_ALIAS])
        elif is_buffer:
            entry |= {"kind": "argument", "written": value in written}
        if is_buffer:
            entry["shape"] = host.view(value).shape
        earlier = sum(other["kind"] == entry["kind"] for other in values)
        values.append(
            {"name": f"arg{len(values)}" if allocation is None else f"{entry['kind']}{earlier}", **entry}
        )
    return {
        "name": _name(host.function),
        "target": target_of(host.function).name,
        "values": values,
        "results": [host.values.index(value) for value in host.returned],
        "requires": [
            _requirement(host, op) for op in body(host.function).operations if isinstance(op, cf.AssertOp)
        ],
    }


def _requirement(host: Host, check: Op) -> dict[str, Any]:
    condition, message = host.required(check.arg), check.msg.value_bytes.decode(errors="replace")
    if isinstance(condition, tuple) and condition[0] == "eq":
        return {"condition": condition, "message": message + " ({0} is not {1})", "values": condition[1:]}
    return {"condition": condition, "message": message}
