"""From the nvvm stage to PTX, through LLVM's NVPTX back end."""

import re
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import gpu
from mlir.passmanager import PassManager

from mlsysc.compiler.activity import doing
from mlsysc.compiler.diagnostics import MLIRError, as_error
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.ptxas import Ptxas
from mlsysc.compiler.ptxas_faults import avoid_faults
from mlsysc.dialects.target import Target
from mlsysc.passes.kit import error

# The default kind marks the PTX `debug`, and ptxas then ignores setmaxnreg.
_PIPELINE = (
    "builtin.module(ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly},"
    "gpu-module-to-binary{format=isa})"
)
_UNKNOWN_TO_MLIR = ("sm_103a", "sm_110a")
"""Its verifier denies them tensor memory, though LLVM and ptxas know better."""
_NOT_LOWERED = re.compile(r"(.*): error: cannot be converted to LLVM IR: .* for op: (\S+)")
_LINE_DIRECTIVE = re.compile(r"^[ \t]*\.(?:loc|file)\b.*\n", re.MULTILINE)
_FILE_DIRECTIVE = re.compile(r"^[ \t]*\.file\b.*", re.MULTILINE)
_ESCAPE = re.compile(r'\\(["\\])')
_LINE_LABEL = re.compile(r"^\$L__(?:tmp|func_begin|func_end)\d+:.*\n", re.MULTILINE)
_DEBUG_SECTION = re.compile(r"^[ \t]*\.section\s+\.debug\w*\s*\{[^}]*\}.*\n?", re.MULTILINE)
_KERNEL_START = re.compile(r"^(?=\t// \.globl\t)", re.MULTILINE)
_SHARED = re.compile(r"^\.extern \.shared .*\n\n?", re.MULTILINE)
_OWN_DATA = re.compile(r"^(?:\.\w+ )?\.(?:global|const|func)\b|\binlined_at\b", re.MULTILINE)
_FILE = re.compile(r"^[ \t]*\.file\s+(\d+) (.*)\n", re.MULTILINE)
_LOCATION = re.compile(r"^([ \t]*\.loc\s+)(\d+)", re.MULTILINE)
_NUMBERED_BY_KERNEL = re.compile(r"(\$L__(?:BB|func_begin|func_end)|\b__local_depot)\d+")
_EMPTY_LINE = re.compile(r"^[ \t]*\n", re.MULTILINE)


def isa_version(target: Target, ptxas: Ptxas | None) -> int:
    """The PTX version to write: the newest that this ptxas reads."""
    if ptxas is None:
        return target.ptx_version
    if ptxas.ptx_version < target.ptx_version:
        raise refusal(
            f"{target.name} needs PTX {target.ptx_version / 10}, but ptxas {ptxas.version} "
            f"reads only up to {ptxas.ptx_version / 10}",
            f"use a newer ptxas than {ptxas.path}",
        )
    return ptxas.ptx_version


def translate(module: ir.Module, target: Target, ptxas: Ptxas | None) -> str:
    """The PTX of a module's kernels, with `.loc` and `.file` lines. This consumes the module."""
    kernels = [op for op in module.body.operations if op.operation.name == "gpu.module"]
    if len(kernels) != 1:
        raise error(module.operation, f"the nvvm stage must hold one gpu.module, not {len(kernels)}")
    version = isa_version(target, ptxas)
    unchecked = ", verifyTarget = false" if target.name in _UNKNOWN_TO_MLIR else ""
    description = f'#nvvm.target<chip = "{target.name}", features = "+ptx{version}", O = 3{unchecked}>'
    kernels[0].attributes["targets"] = ir.ArrayAttr.get([ir.Attribute.parse(description)])
    try:
        with doing("translating to PTX in LLVM"):
            PassManager.parse(_PIPELINE).run(module.operation)
    except MLIRError as failure:
        found = as_error(failure)
        if left := _NOT_LOWERED.match(str(found)):
            note = "write it with ops of the llvm, nvvm, nvgpu, arith, scf and cf dialects"
            found = refusal(f"{left[2]} has no lowering to PTX at this level", note, at=left[1])
        raise found from None
    binary = next(op for op in module.body.operations if op.operation.name == "gpu.binary")
    code = gpu.ObjectAttr(ir.ArrayAttr(binary.attributes["objects"])[0]).object  # type: ignore[attr-defined]
    text = avoid_faults(bytes(code).rstrip(b"\0").decode(errors="replace"), ptxas)
    # ptxas ends a file name at any quote, even an escaped one.
    return _FILE_DIRECTIVE.sub(lambda line: _ESCAPE.sub(lambda e: f"\\{ord(e[1]):03o}", line[0]), text)


def joined(texts: Sequence[str]) -> str | None:
    """The PTX that LLVM gives for several modules' kernels together, or None if their data may clash."""
    files: dict[str, int] = {}
    heads, kernels = [], list[str]()
    for text in texts:
        head, *pieces = _KERNEL_START.split(_DEBUG_SECTION.sub("", text))
        if not pieces or _OWN_DATA.search(text):
            return None
        numbers = {old: files.setdefault(name, len(files) + 1) for old, name in _FILE.findall(text)}
        heads.append(head)
        for piece in pieces:
            piece = _LOCATION.sub(lambda found: f"{found[1]}{numbers[found[2]]}", _FILE.sub("", piece))  # noqa: B023
            kernels.append(_NUMBERED_BY_KERNEL.sub(rf"\g<1>{len(kernels)}", piece))
    shared = [found[0] for kernel in kernels if (found := _SHARED.search(kernel))]
    first, _, rest = "".join(_SHARED.sub("", kernel) for kernel in kernels).partition("\n")
    listed = "".join(f"\t.file\t{number} {name}\n" for name, number in files.items())
    return f"{heads[0]}{first}\n{''.join(shared[:1])}{rest}{listed}"


def kernels_in(ptx: str) -> set[str]:
    return set(re.findall(r"\.entry\s+([^\s(]+)", ptx))


def without_lines(ptx: str) -> str:
    """PTX without anything that depends on where its ops stood in the source."""
    for pattern in (_LINE_DIRECTIVE, _LINE_LABEL, _DEBUG_SECTION, _EMPTY_LINE):
        ptx = pattern.sub("", ptx)
    return ptx
