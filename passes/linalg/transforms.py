"""Runs the transform-dialect script in a file on its functions, with upstream's interpreter.

A script that tiles leaves loops, whose steps `tile-linalg` then takes as the tile sizes.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.passes.kit import Op, body, erase, error, register_pass, walk

ENTRY = "__transform_main"
HAS_SEQUENCES = "transform.with_named_sequence"


@register_pass("apply-transforms", before="tile-linalg")
@dataclass(frozen=True)
class ApplyTransforms:
    """Run a transform-dialect script, and remove it."""

    def run(self, module: ir.Module) -> None:
        holders: list[Op] = [
            module.operation,
            *(op for op in walk(module) if op.operation.name == "builtin.module"),
        ]
        scripts = [op for holder in holders for op in body(holder).operations if _is_script(op)]
        if not scripts:
            return
        # This import takes 0.1 s.
        from mlir.dialects.transform.interpreter import apply_named_sequence

        entries = _entries(scripts)
        library = ir.Module.create(module.operation.location)
        library.operation.attributes[HAS_SEQUENCES] = ir.UnitAttr.get()
        for script in scripts:
            library.body.append(script)
        for holder in reversed(holders):
            if HAS_SEQUENCES in holder.attributes:
                del holder.attributes[HAS_SEQUENCES]
            if holder != module.operation and not len(body(holder).operations):
                erase(holder)
        for entry in entries:
            try:
                apply_named_sequence(module.operation, entry, library.operation)
            except ValueError as failure:
                raise error(
                    entry, "the transform script failed", str(failure).partition("\n")[2].strip()
                ) from None


def _is_script(op: Op) -> bool:
    return bool(op.operation.name.startswith("transform."))


def _entries(scripts: list[Op]) -> list[Op]:
    """The sequences to run: the main one and those without a name, or else the only one."""
    entries = [
        op for op in scripts if "sym_name" not in op.attributes or op.attributes["sym_name"].value == ENTRY
    ]
    entries = entries or (scripts if len(scripts) == 1 else [])
    if not entries or not all(len(op.regions) and len(op.regions[0].blocks) for op in entries):
        raise error(scripts[0], "this transform script has nowhere to start", f"name one sequence @{ENTRY}")
    return entries
