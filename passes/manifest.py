"""The manifest as an attribute of the module, so that the lowest stages need nothing beside their IR."""

from typing import Any

from mlir import ir

from mlsysc.passes.kit import error

ATTRIBUTE = "mlsysc.manifest"
LAUNCH_NOTES = "mlsysc.launch"
"""A dictionary on a `pipe.kernel`, whose entries are added to its launch in the manifest."""
GUARD = "mlsysc.guard"
"""A formula on a variant, which must hold beside what its kernels assume."""
FORMAT = "mlsysc-manifest"
NEEDED = "mlsysc.needed"
"""On a workspace: the condition without which no kernel touches it."""
CLEAR = "mlsysc.clear"
"""On a result or a workspace: it is zeroed before each call."""
VERSION = 1


def attach_manifest(module: ir.Module, manifest: dict[str, Any]) -> None:
    """Store JSON data on the module."""
    module.operation.attributes[ATTRIBUTE] = to_attribute(manifest)


def notes_of(kernel: ir.OpView) -> Any:
    """What a grid or a kernel adds to its launch."""
    return (
        to_json(kernel.attributes[LAUNCH_NOTES], kernel.operation)
        if LAUNCH_NOTES in kernel.attributes
        else {}
    )


def add_notes(kernel: ir.OpView, **notes: Any) -> None:
    kernel.attributes[LAUNCH_NOTES] = to_attribute(notes_of(kernel) | notes)


def manifest_of(module: ir.Module) -> dict[str, Any]:
    """The module's manifest as JSON data."""
    attributes = module.operation.attributes
    if ATTRIBUTE not in attributes or not isinstance(attributes[ATTRIBUTE], ir.DictAttr):
        raise error(module.operation, f"the module has no function to compile and no {ATTRIBUTE} dictionary")
    return {"format": FORMAT, "version": VERSION, **to_json(attributes[ATTRIBUTE], module.operation)}


def formula_in(op: ir.OpView, name: str) -> Any:
    """The formula in an attribute of `op`, or 1, which always holds."""
    return as_formula(to_json(op.attributes[name], op.operation)) if name in op.attributes else 1


def as_formula(data: Any) -> Any:
    """JSON data with tuples for its lists."""
    return tuple(map(as_formula, data)) if isinstance(data, list) else data


def to_attribute(data: Any) -> ir.Attribute:
    if isinstance(data, dict):
        return ir.DictAttr.get({key: to_attribute(item) for key, item in data.items()})
    if isinstance(data, list | tuple):
        return ir.ArrayAttr.get([to_attribute(item) for item in data])
    if isinstance(data, bool):
        return ir.BoolAttr.get(data)
    if isinstance(data, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), data)
    return ir.StringAttr.get(data)


def to_json(attribute: ir.Attribute, holder: ir.Operation) -> Any:
    if isinstance(attribute, ir.DictAttr):
        entries = (attribute[position] for position in range(len(attribute)))
        return {entry.name: to_json(entry.attr, holder) for entry in entries}
    if isinstance(attribute, ir.ArrayAttr):
        return [to_json(item, holder) for item in attribute]
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr):
        return attribute.value
    raise error(holder, f"{ATTRIBUTE} holds only dictionaries, arrays, strings and integers, not {attribute}")
