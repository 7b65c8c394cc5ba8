"""A row that is too long for one CTA is spread over a cluster, and read once."""

import math

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import mlsysc
from mlsysc import lang, testing
from mlsysc.lang import array, f16, f32, i32

WIDTH = 32768


@lang.kernel
def statistics(x: array(f32, 1, WIDTH - 8)):
    weights, counts = lang.empty(x.shape, f32), lang.empty(x.shape, i32)
    winners = lang.empty(1, i32, clear=True)
    for row in lang.grid(1):
        scores = x.load((row, 0), WIDTH, fill=-math.inf)
        powers = lang.exp(scores - scores.max())
        weights.store((row, 0), powers / powers.sum())
        counts.store((row, 0), (scores > 0).cumsum())
        winners.store(row, scores.argmax(), combine="add")
    return weights, counts, winners


def test_reductions_scans_and_positions_span_the_cluster(device):
    x = np.random.default_rng(0).standard_normal((1, WIDTH - 8)).astype(np.float32)
    x[0, -1] = 9
    program = mlsysc.compile(statistics, target="sm_90a")
    assert "mapa" in program.ptx
    weights, counts, winners = program(x, device=device)
    assert_allclose(weights, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert_array_equal(counts, (x > 0).cumsum(1))
    assert_array_equal(winners, x.argmax(1))


def test_a_loop_exchanges_narrow_values_among_three_ctas(device):
    @lang.kernel
    def extremes(x: array(f16, 3, 3 * 12288)):
        peaks, signs = lang.empty(3, f16), lang.empty(3, i32)
        for _ in lang.grid(schedule="consumers=2"):
            for row in range(3):
                values = x.load((row, 0), x.shape[1])
                peaks[row], signs[row] = values.max(), (values < 0).any()
        return peaks, signs

    x = np.zeros((3, 3 * 12288), np.float16)
    x[0, 5], x[1, 20000], x[2, -1], x[1, -1] = 1, 2, 3, -4
    program = mlsysc.compile(extremes, target="sm_90a")
    assert ".reqnctapercluster 3" in program.ptx
    assert [list(each) for each in program(x, device=device)] == [[1, 2, 3], [0, 1, 0]]


def test_a_vector_that_every_warp_holds_is_reduced_over_the_cluster(device):
    @lang.kernel
    def normed(x: array(f32, 2048), w: array(f16, 128, 2048)):
        out = lang.empty(128, f32)
        for _ in lang.grid(1):
            row = x.load(0, 2048)
            out.store(0, (w.load((0, 0), w.shape) * (row / row.max())[None, :]).sum(1))
        return out

    x, w = np.arange(2048, dtype="f4") % 3, np.ones((128, 2048), "f2")
    x[1500] = 4
    program = mlsysc.compile(normed, target="sm_90a")
    assert_array_equal(program(x, w, device=device), np.full(128, x.sum() / 4))


def test_a_row_stays_whole_where_its_parts_would_depend_on_each_other():
    @lang.kernel
    def update(x: array(f32, WIDTH), *, change):
        for _ in lang.grid():
            x.store(0, change(x, x.load(0, WIDTH)))

    def is_spread(change):
        passes = "choose-schedule,map-work,spread-rows"
        return "cluster_id" in testing.run_passes(update.specialize(change=change), passes, target="sm_90a")

    assert is_spread(lambda x, row: row - row.mean())
    assert not is_spread(lambda x, row: row - x[7])
    assert not is_spread(lambda x, row: lang.flip(row))


def test_a_long_row_of_linalg_is_read_once(device):
    source = """func.func @f(%x: tensor<2x20000xf32>) -> tensor<2x20000xf32> {
      %y = linalg.softmax dimension(1) ins(%x : tensor<2x20000xf32>) outs(%x : tensor<2x20000xf32>)
          -> tensor<2x20000xf32>
      return %y : tensor<2x20000xf32>
    }"""
    assert testing.run_passes(source, "tile-linalg", target="sm_90a").count("tile.load") == 1
    assert "scf.for" in testing.run_passes(source, "tile-linalg", target="sm_80")
    x = np.random.default_rng(0).standard_normal((2, 20000)).astype(np.float32) - 30
    got = mlsysc.compile(source, target="sm_90a")(x, device=device)
    assert_allclose(got, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=2e-5)
