"""A long run says how far it is, and a huge one how long it will take."""

import itertools

import pytest
from simtest import kernel, pipeline

from mlsysc.runtime import sim
from mlsysc.runtime.sim import progress


def test_a_listener_hears_the_fraction_rise_to_one():
    heard = []
    sim.launch(kernel("bar.sync 0;", ""), grid=200, block=64, progress=heard.append)
    assert len(heard) > 3 and heard == sorted(set(heard)) and heard[-1] == 1


def test_written_results_give_progress_within_a_persistent_cluster():
    heard, (a, b, c) = [], pipeline.arguments()
    args = [a, b, sim.TensorMap(sim.Unwritten(c.array), c.box, c.swizzle)]
    sim.launch(pipeline.PTX, args=args, progress=heard.append, **pipeline.SHAPE)
    assert 0 < heard[0] <= 0.5 and heard[-1] == 1


def test_a_short_run_is_silent(capsys):
    sim.launch(kernel("", ""), grid=100, block=32)
    assert capsys.readouterr() == ("", "")


def test_a_huge_run_says_at_the_start_how_long_it_would_take(monkeypatch, capsys):
    class Interrupted(Exception):
        pass

    def clock(ticks=itertools.count()):  # noqa: B008
        if (now := next(ticks)) > 10:
            raise Interrupted
        return now

    monkeypatch.setattr(progress, "monotonic", clock)
    with pytest.raises(Interrupted):
        sim.launch(kernel("", ""), grid=(2**31 - 1, 65535), block=32)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("note: simulating k will take about ") and line.endswith(" days")
