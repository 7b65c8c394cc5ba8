"""Finds the first pass after which a program is wrong.

IR in the middle of the pipeline cannot run. So a trial runs the passes up to some point as they were asked
for, and from there only the standard passes that lowering needs. Moving that point past the culprit is what
turns a right program into a wrong one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlsysc.compiler.history import Snapshot, run_recorded
from mlsysc.compiler.lowering import lowering
from mlsysc.compiler.options import Options
from mlsysc.compiler.pipeline import Call
from mlsysc.compiler.source import Source
from mlsysc.errors import CompileError
from mlsysc.runtime import Program

Judge = Callable[[Program], str | None]
"""Runs a program, and says what is wrong with it."""
TextJudge = Callable[[str], str | None]
"""The same for linalg or tile IR, without compiling it. Raises `CompileError` for lower IR."""


@dataclass(frozen=True)
class Finding:
    symptom: str
    suspects: list[Snapshot]
    """One pass, if the trials could tell."""
    input_suspected: bool = False


def _is_switchable(call: Call) -> bool:
    return call.optional or call.edit is not None


def _plainest(calls: Sequence[Call]) -> list[Call]:
    """What must run in place of these calls: no optimisation, and nothing of the user's."""
    standard = (call.replaces or call for call in calls)
    return [call for call in standard if not _is_switchable(call)]


@dataclass
class Bisection:
    source: Source
    options: Options
    assemble: bool
    """Whether the programs need cubins."""
    report: Callable[[str, str], None]
    """Gets each trial's name and outcome."""

    def compile(self) -> Program:
        """The program as it was asked for. This comes before `search`."""
        with lowering(self.source, self.options) as work:
            self._history = run_recorded(work, work.calls)
            return work.program(self.assemble)

    def _trial(self, count: int, judge: Judge) -> str | None:
        with lowering(self.source, self.options) as work:
            work.run([*work.calls[:count], *_plainest(work.calls[count:])])
            program = work.program(self.assemble)
        return judge(program)

    def search(self, symptom: str, judge: Judge, judge_text: TextJudge | None) -> Finding:
        """Given what is wrong with the whole program, find where that comes from."""
        history = self._history
        # A trial runs this many passes as asked. The last one is the whole program again.
        points = [0] + [
            position + 1
            for position, step in enumerate(history)
            if _is_switchable(step.call) and (step.before != step.after or step.call.replaces)
        ]
        right, wrong, untried = -1, len(points) - 1, set(range(len(points)))
        while between := sorted(index for index in untried if right < index < wrong):
            index = between[len(between) // 2]
            untried.remove(index)
            name = f"after {history[points[index] - 1].call.label}" if index else "only the required passes"
            try:
                found = self._trial(points[index], judge)
            except CompileError as refused:
                self.report(name, f"cannot tell: {str(refused).splitlines()[0]}")
                continue
            self.report(name, "wrong" if found else "right")
            if found:
                wrong, symptom = index, found
            else:
                right = index
        suspects = [history[point - 1] for point in points[max(right, 0) + 1 : wrong + 1]]
        return (
            Finding(symptom, suspects) if right >= 0 else self._among_required(symptom, suspects, judge_text)
        )

    def _among_required(self, symptom: str, others: list[Snapshot], judge_text: TextJudge | None) -> Finding:
        """No trial was right. The evaluator can still vouch for each pass that leaves linalg or tile IR."""
        cleared = 0
        for position, step in enumerate(self._history if judge_text else ()):
            assert judge_text is not None
            try:
                found = judge_text(step.after) if step.before != step.after else None
            except CompileError:
                break
            if found:
                return Finding(found, [step])
            cleared = position + 1
        remaining = [step for step in self._history[cleared:] if step.before != step.after]
        suspects = [step for step in remaining if step in others or not _is_switchable(step.call)]
        return Finding(symptom, suspects, input_suspected=True)
