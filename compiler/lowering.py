"""One module on its way from the source to a program."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mlsysc.compiler import (
    driver,
    forking,
    parts,
    pipeline,
    plugins,
    provenance,
    ptx,
    ptxas,
    request,
    versions,
)
from mlsysc.compiler.activity import doing
from mlsysc.compiler.cards import default_target
from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.fitting import Fitter
from mlsysc.compiler.messages import quoted, refusal
from mlsysc.compiler.options import TEXT_STAGES, Options
from mlsysc.compiler.parsing import parse, to_text
from mlsysc.compiler.pipeline import Call
from mlsysc.compiler.rehearsal import rehearse
from mlsysc.compiler.runner import run_pass
from mlsysc.compiler.source import Source
from mlsysc.compiler.worker import available_cores
from mlsysc.dialects.foreign import needs_upstream
from mlsysc.dialects.target import target_of

if TYPE_CHECKING:
    from mlsysc.runtime import Program

Observer = Callable[["Lowering", Call, float], None]
"""Called after each pass, with the seconds that it took."""


class Lowering:
    """Parses a source and records the request. Make one with `lowering`."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, options
        self.calls = pipeline.plan(options.edits)
        with doing(f"parsing {source.name}"):
            self.module = parse(source)
        request.check_attributes(self.module)
        request.keep_function(self.module, options.function, source.name)
        self.first_stage = request.stage_of(self.module)
        self.reference = provenance.source_in(source.content)
        """The text that says what the program must compute. Hand-written low-level IR has none."""
        if self.first_stage == "tile":
            self.reference = to_text(self.module)
        target = options.target or request.recorded_target(self.module) or default_target()
        request.attach(self.module, target, request.schedule_from(options, target))
        self._fitter = Fitter(self.module, lambda call: run_pass(self.module, call, options.load))

    def run(self, calls: Iterable[Call], observe: Observer | None = None) -> None:
        for call in calls:
            seconds = self._fitter.run(call)
            if observe is not None:
                observe(self, call, seconds)

    def calls_through(self, end: str) -> list[Call]:
        """The passes up to the end of a stage, or up to and including the one with this label.

        `plan` ends where loops are planned, but not yet expanded.
        """
        if end == "plan":
            label = next(
                (x.label for x in self.calls if x.replaces and x.replaces.name == "pipeline"), "pipeline"
            )
            *earlier, planner = self.calls_through("pipe")[: pipeline.position_of(label, self.calls) + 1]
            options = planner.text.partition("{")[2].removesuffix("}")
            return [*earlier, replace(planner, text=f"{planner.name}{{{options} expand=false}}")]
        if end in TEXT_STAGES and TEXT_STAGES.index(end) < TEXT_STAGES.index(self.first_stage):
            message = f"cannot emit {end}: this IR is already lowered to {self.first_stage}"
            raise refusal(message, at=self.source.name)
        return pipeline.through(end, self.calls)

    def text(self) -> str:
        """The module as a file that compiles on from here."""
        lowered = request.stage_of(self.module) != "tile"
        versions.stamp(self.module, lowered)
        text = to_text(self.module, locations=self.options.line_info)
        return text + provenance.comment(self.reference) if lowered and self.reference else text

    def ptx(self) -> tuple[str, str]:
        """After all the passes: the PTX for ptxas, and the same with line information."""
        target = target_of(self.module.operation)
        located = ptx.translate(self.module, target, ptxas.find())
        return self._plain(located), located

    def _plain(self, located: str) -> str:
        return located if self.options.line_info else ptx.without_lines(located)

    def translated(self) -> parts.Translated:
        """After all the passes: the manifest, and the PTX with line information."""
        return request.valid_manifest(self.module), self.ptx()[1]

    def finish(self) -> "Program":
        """Run all the passes and give the program, on several cores where that is safe."""
        if self.first_stage == "nvgpu" and not self.options.runs_plugins:  # No pass of ours has checked it.
            rehearse(lambda: parts.translate(self, self.calls, 1), "translating this IR", self.source.name)
        if needs_upstream(self.module):  # Transform scripts and TOSA can abort in upstream's code.
            calls = [call for call in self.calls if call.stage == "tile" and call.edit is None]
            rehearse(lambda: self.run(calls), "running upstream passes on this input", self.source.name)
        # A plugin's pass may look across variants, or keep state. Line labels are numbered through a module.
        may_fork = forking.is_allowed and not (self.options.runs_plugins or self.options.line_info)
        return self._assembled(*parts.translate(self, self.calls, available_cores() if may_fork else 1))

    def program(self, assemble: bool = True) -> "Program":
        """After all the passes: the program. Without a cubin it still runs on the simulator."""
        return self._assembled(*self.translated(), assemble)

    def _assembled(self, manifest: dict[str, Any], located: str, assemble: bool = True) -> "Program":
        from mlsysc.runtime import Program

        plain, cubin = self._plain(located), None
        launched = {launch["kernel"] for variant in manifest["variants"] for launch in variant["launches"]}
        if missing := sorted(launched - ptx.kernels_in(plain)):
            raise refusal(
                f"the manifest launches {quoted(missing[0])}, which is not a kernel here", at=self.source.name
            )
        if assemble and (assembler := ptxas.find()):
            target = target_of(self.module.operation).name
            cubin, manifest["ptxas"] = ptxas.assemble(assembler, plain, target, self.options.line_info)
        if self.reference:
            manifest["source"] = self.reference
        return Program(manifest, cubin, plain, located)


@contextmanager
def lowering(source: Source, options: Options) -> Iterator[Lowering]:
    """Load the plugins, and parse a source in a context of its own."""
    plugins.load(options.load)
    options = driver.as_built(source, options)
    with session():
        yield Lowering(source, options)
