"""Writes the user's request into a module: one function, a target and a schedule."""

from typing import Any

from mlir import ir

from mlsysc.compiler.messages import nearest, quoted, refusal
from mlsysc.compiler.options import RUNGS, Options
from mlsysc.compiler.versions import LOWERED_ATTRIBUTE
from mlsysc.dialects import pipe, schedule, target, tile
from mlsysc.dialects.schedule import Schedule
from mlsysc.errors import CompileError, LaunchError
from mlsysc.passes.analysis.alignment import VARIANT
from mlsysc.passes.heuristic import rungs
from mlsysc.passes.kit import Op, closure, error, walk
from mlsysc.passes.kit.errors import place
from mlsysc.passes.manifest import manifest_of


def _functions(module: ir.Module) -> list[Op]:
    return [op for op in module.body.operations if op.operation.name == "func.func"]


def _has_variants(module: ir.Module) -> bool:
    return any(VARIANT in function.attributes for function in _functions(module))


def stage_of(module: ir.Module) -> str:
    """The earliest stage that a module can still be emitted at."""
    if any(op.operation.name == "gpu.module" for op in module.body.operations):
        return "nvgpu"
    if LOWERED_ATTRIBUTE in module.operation.attributes or _has_variants(module):
        return "pipe"
    return "pipe" if any(op.operation.name.startswith("pipe.") for op in walk(module)) else "tile"


def _name(function: ir.OpView) -> str:
    return ir.StringAttr(function.attributes["sym_name"]).value_bytes.decode(errors="replace")


def _is_public(function: ir.OpView) -> bool:
    return "sym_visibility" not in function.attributes or "public" in str(
        function.attributes["sym_visibility"]
    )


def _unwrap(module: ir.Module) -> None:
    """Dissolve modules inside the module, as some exporters and concatenated files have them."""
    while inner := [op for op in module.body.operations if op.operation.name == "builtin.module"]:
        for wrapper in inner:
            for op in list(wrapper.regions[0].blocks[0].operations):
                op.move_before(wrapper)
            for name in wrapper.attributes:
                if name.startswith(("mlsysc.", "transform.")):
                    module.operation.attributes[name] = wrapper.attributes[name]
            wrapper.operation.erase()


def keep_function(module: ir.Module, wanted: str | None, file: str) -> str | None:
    """Erase all functions but the wanted one, or the only one, and those that it calls. Gives its name."""
    _unwrap(module)
    if stage_of(module) == "nvgpu" or _has_variants(module):
        return None
    functions = _functions(module)
    defined = {_name(op): op for op in functions if len(op.regions[0].blocks)}
    if not defined:
        problem = "has no function with a body" if len(module.body.operations) else "is empty"
        raise refusal(f"the input {problem}", "mlsysc compiles a `func.func`", at=f"{file}:1:1")
    if len({_name(op) for op in functions}) < len(functions):
        raise error(functions[-1], "two functions have the same name")
    listed = ", ".join(map(quoted, defined))
    if wanted is None:
        public = [name for name, op in defined.items() if _is_public(op)] or list(defined)
        if len(public) > 1:
            raise error(
                defined[public[1]],
                f"there are {len(defined)} functions: {listed}",
                "pick one with --function=NAME, or function= in Python",
            )
        wanted = public[0]
    elif wanted not in defined and (wanted := wanted.removeprefix("@")) not in defined:
        note = f"the functions are {listed}"
        raise refusal(f"there is no function {quoted(wanted)}", nearest(wanted, defined), note, at=file)

    def callees(name: str) -> list[str]:
        calls = (
            [op for op in walk(defined[name]) if op.operation.name == "func.call"] if name in defined else []
        )
        return [ir.FlatSymbolRefAttr(call.attributes["callee"]).value for call in calls]

    kept = closure([wanted], callees)
    for function in functions:
        if _name(function) not in kept:
            function.operation.erase()
        elif _name(function) != wanted:
            function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        elif not _is_public(function):
            del function.attributes["sym_visibility"]
    return wanted


def schedule_from(options: Options, target_name: str | None = None) -> Schedule:
    """The keys of the rung, in the form that suits the target, overridden by those of the schedule."""
    asked = Schedule.parse(options.schedule)
    if options.rung is None:
        return asked
    if options.rung not in RUNGS:
        raise refusal(f"there is no rung {options.rung!r}", f"the rungs are {RUNGS[0]} to {RUNGS[-1]}")
    found = target.find_target(target_name or options.target or target.DEFAULT_TARGET)
    return rungs.rung(options.rung, found) | asked


def first_kernels(module: ir.Module) -> list[Op]:
    """The kernels of the first variant, which is the one that the schedule was asked for."""
    kernels = (walk(function, tile.GridOp, pipe.KernelOp) for function in _functions(module))
    return next(filter(None, kernels), [])


def valid_manifest(module: ir.Module) -> dict[str, Any]:
    """The manifest of a lowered module, which someone may have written by hand."""
    from mlsysc.runtime.validation import parse

    manifest = manifest_of(module)
    try:
        manifest["version"] = parse(manifest).least_version
    except LaunchError as failure:
        raise error(module.operation, str(failure).partition("\n")[0]) from None
    return manifest


def _recorded(module: ir.Module) -> list[tuple[str | None, Schedule]]:
    """What has been chosen already for each kernel of the first variant, and where that kernel is."""
    if stage_of(module) != "nvgpu":
        return [(place(op.location), schedule.recorded_on(op)) for op in first_kernels(module)]
    launches = valid_manifest(module)["variants"][0]["launches"]
    return [(place(module.operation.location), Schedule.parse(each.get("schedule", ""))) for each in launches]


def _check_agreement(module: ir.Module, asked: Schedule) -> None:
    earlier = schedule.recorded_on(module.operation)
    changed = {key: value for key, value in asked.items() if earlier.get(key) != value}
    recorded = _recorded(module) if changed else []
    final = bool(recorded) and stage_of(module) == "nvgpu"
    for key, value in changed.items():
        fixed = [(at, getattr(chosen, key)) for at, chosen in recorded if final or key in chosen]
        if fixed and all(chosen != value for _, chosen in fixed):
            at, chosen = fixed[0]
            lowered = f"with {Schedule(**{key: chosen})}" if chosen is not None else f"without {key}"
            raise refusal(
                f"{Schedule(**{key: value})} contradicts this IR, which is already lowered {lowered}",
                "leave the key out, or compile from an earlier stage",
                at=at,
            )


def check_attributes(module: ir.Module) -> None:
    """Refuse a target or schedule in the file at its place, since the flags are not to blame."""
    for op in (module.operation, *first_kernels(module)):
        try:
            target.target_of(op)
            schedule.recorded_on(op)
        except CompileError as failure:
            raise error(op, str(failure).removeprefix("error: ")) from None


def recorded_target(module: ir.Module) -> str | None:
    """The target that a module names."""
    return (
        target.target_of(module.operation).name if target.ATTRIBUTE in module.operation.attributes else None
    )


def attach(module: ir.Module, target_name: str | None, asked: Schedule) -> None:
    """Merge a target and a schedule over those of the module, unless they contradict what is lowered."""
    if target_name is not None:
        name, earlier = target.find_target(target_name).name, recorded_target(module)
        if earlier not in (None, name) and stage_of(module) != "tile":
            raise error(
                module.operation,
                f"the target {name} contradicts this IR, which is already lowered for {earlier}",
                "leave the target out, or compile from the linalg or tile source",
            )
        module.operation.attributes[target.ATTRIBUTE] = ir.StringAttr.get(name)
    _check_agreement(module, asked)
    if asked:
        (schedule.recorded_on(module.operation) | asked).attach(module.operation)
