"""The estimate of a program's time, with a picture of when its warps work and wait."""

from collections.abc import Iterator

from mlsysc.compiler.estimate import Estimate
from mlsysc.compiler.estimate.results import KernelEstimate
from mlsysc.tools.explain.markup import COLOURS, Content, box, label, picture, table, tag

WIDTH, LEFT, ROW, BAR = 960, 150, 24, 18
MOST_SPANS = 120
"""Of one warp. The picture ends where the busiest has had this many."""


def timeline(estimated: tuple[str, Estimate] | str) -> Iterator[Content]:
    """Takes the arguments and the estimate for them, or the reason why there is none."""
    if isinstance(estimated, str):
        yield tag("p.dim", estimated)
        return
    arguments, found = estimated
    yield tag("p", f"An estimated {found.microseconds:,.1f} us on an {found.card} for ({arguments}).")
    yield (tag("p.dim", f"Assumed: {assumption}") for assumption in found.assumptions)
    for kernel in found.kernels:
        yield tag("h3", kernel.kernel) if len(found.kernels) > 1 else None
        yield tag("p", "Busy: " + ", ".join(f"{unit} {load:.0%}" for unit, load in kernel.loads.items()))
        yield _picture(kernel)
        rows = [[wait.line, wait.role, wait.waits_for, f"{wait.share:.0%}"] for wait in kernel.waits]
        yield table(["Line", "Role", "Waits for", "Of its time"], rows)


def _picture(kernel: KernelEstimate) -> Content:
    tracks = [track for track in kernel.tracks if track.spans]
    cut = [track.spans[MOST_SPANS][1] for track in tracks if len(track.spans) > MOST_SPANS]
    end = min(cut) if cut else max((track.spans[-1][1] for track in tracks), default=1.0)
    scale, reasons = (WIDTH - LEFT) / end, dict.fromkeys(span[2] for track in tracks for span in track.spans)
    colours = {reason: f"slot.c{1 + number % (COLOURS - 1)}" for number, reason in enumerate(reasons)}
    shapes: list[Content] = []
    for row, track in enumerate(tracks):
        shapes.append(label("end", LEFT - 8.0, row * ROW + BAR - 4.0, track.name, most=20))
        for start, stop, waits_for, line in (span for span in track.spans if span[0] < end):
            hint = f"{line}: {f'waits for {waits_for}' if waits_for else 'works'}, {stop - start:.2f} us"
            width = (min(stop, end) - start) * scale
            kind, inset = (colours[waits_for], BAR / 3) if waits_for else ("slot.c0", 0.0)
            shapes.append(box(kind, LEFT + start * scale, row * ROW + inset, width, BAR - 2 * inset, hint))
    caption = f"The first {end:.1f} us of one CTA. Thick bars are work, and thin ones waits."
    shapes.append(label("end", float(WIDTH), len(tracks) * ROW + 14.0, caption))
    return picture("A timeline of each warp's work and waits", WIDTH, (len(tracks) + 1) * ROW, shapes)
