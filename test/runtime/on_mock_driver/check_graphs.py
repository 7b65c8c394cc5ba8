"""Programs of many kernels: one allocation of workspace, and one call of the driver."""

import gc

import numpy as np
from numpy.testing import assert_array_equal

from mlsysc.runtime.cuda import graphs


def steady_allocator(cupy, monkeypatch):
    """Gives the same memory for the same request, as a caching allocator does. Returns what it made."""
    made, empty = {}, cupy.empty
    monkeypatch.setattr(cupy, "empty", lambda *request: made.setdefault(request, empty(*request)))
    return made


def test_a_repeated_call_replays_a_graph(mock, cupy, chain, draw, monkeypatch):
    made, x, before = steady_allocator(cupy, monkeypatch), cupy.ndarray(draw(64)), mock.replays
    for turn in range(6):
        x.host[...], cupy.state.stream = draw(64), 10 + turn
        assert_array_equal(chain(x).host, 21 * x.host)
        assert {(launch.stream, launch.overlap) for launch in mock.launches[-6:]} == {(10 + turn, 1)}
    assert mock.replays == before + 6 - 1 - graphs.PLAIN_CALLS
    assert set(made) == {((64,), np.dtype("f4")), ((3 * 256,), np.dtype("i1"))}

    other = cupy.ndarray(draw(64))
    assert_array_equal(chain(other).host, 21 * other.host)
    mock.user_captures = 1
    assert_array_equal(chain(x).host, 21 * x.host)
    assert mock.replays == before + 6 - 1 - graphs.PLAIN_CALLS


def test_graphs_are_bounded(mock, cupy, chain, draw, monkeypatch):
    steady_allocator(cupy, monkeypatch)
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    gc.collect()
    before = mock.graphs
    for x in [cupy.ndarray(draw(64)) for _ in range(5)]:
        assert all((chain(x).host == 21 * x.host).all() for _ in range(5))
    assert mock.graphs == before + 2


def test_a_constant_is_uploaded_once(mock, cupy, offset_chain, draw):
    offset_chain.preload(0)
    mock.fail("cuMemAlloc_v2")
    for x in [cupy.ndarray(draw(64)) for _ in range(2)]:
        assert_array_equal(offset_chain(x).host, 8 * x.host + np.arange(64))
