"""What the model of waves, bytes and limits must get right, whatever its constants are."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlir import ir

from mlsysc import testing
from mlsysc.dialects import context
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import TARGETS
from mlsysc.passes.heuristic.gemm import ranked_schedules
from mlsysc.passes.heuristic.gemm_options import MOST_WORKSPACE_BYTES, Contraction


def ranked(m, n, k, request="", element="bf16", target="sm_90a", k_major=(True, True)):
    with context():
        problem = Contraction(1, m, n, k, ir.Type.parse(element), k_major=k_major)
        return ranked_schedules(problem, TARGETS[target], Schedule.parse(request))


def items(m, n, schedule):
    return math.ceil(m / schedule.tile[0]) * math.ceil(n / schedule.tile[1]) * schedule.split_k


def test_a_large_product_gets_a_large_tile_and_no_split():
    best = ranked(6144, 6144, 6144)[0]
    assert best.tile[0] * best.tile[1] >= 128 * 192 and best.split_k == 1


@pytest.mark.parametrize("sizes", [(768, 1280, 1024), (256, 256, 65536), (8, 8192, 8192)])
def test_few_tiles_are_spread_over_many_sms(sizes):
    assert 30 <= items(*sizes[:2], ranked(*sizes)[0]) <= 2 * 132


def test_few_rows_are_not_padded_to_64():
    assert ranked(4, 4096, 4096)[0].tile[0] < 64


def test_sizes_that_are_unknown_get_no_workspace_unless_they_are_promised():
    assert {each.split_k for each in ranked(None, 256, 65536)} == {1}
    assert ranked(None, 256, 65536, "typical=256x256x65536")[0].split_k > 1


def test_an_axis_that_is_contiguous_is_cut_in_whole_lines():
    assert all(each.tile[1] % 64 == 0 for each in ranked(384, 6144, 4096, k_major=(True, False)))


def test_open_keys_suit_the_request():
    assert all(
        8 * sum(each.tile[:2]) * each.tile[2] * 2 <= 227 * 1024
        for each in ranked(4096, 4096, 4096, "stages=8")
    )
    assert all(each.cluster == (1, 1) for each in ranked(4096, 4096, 4096, "copy=async"))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.tuples(*[st.integers(0, 10**5)] * 3),
    st.sampled_from(["f16", "f32", "i8"]),
    st.sampled_from(list(TARGETS)),
)
def test_there_is_always_a_schedule_and_its_workspace_is_bounded(sizes, element, target):
    best = ranked(*sizes, element=element, target=target)[0]
    assert (
        best.split_k == 1 or items(*sizes[:2], best) * best.tile[0] * best.tile[1] * 4 <= MOST_WORKSPACE_BYTES
    )


def test_tall_tiles_get_low_groups_so_that_neighbours_share_both_operands():
    rasters = {each.tile[:2]: each.raster for each in reversed(ranked(1024, 1024, 4096)) if each.raster < 8}
    assert rasters[256, 64] < rasters[64, 128]


def test_only_rows_that_straddle_lines_get_a_cluster():
    assert {each.cluster for each in ranked(3000, 5000, 2048)} == {(1, 1)}
    assert ranked(3000, 5000, 2056)[0].cluster != (1, 1)
    assert ranked(None, None, None)[0].cluster != (1, 1)


def test_a_cluster_is_offered_only_where_it_can_halve_an_operand():
    assert all(each.tile[0] % 16 == 0 for each in ranked(348, 2560, 1184) if each.cluster == (1, 2))


def test_ping_pong_hides_the_epilogues_of_short_sums_unless_the_request_rules_it_out():
    assert ranked(6000, 6144, 512)[0].ping_pong
    for request in ("ping_pong=0", "consumers=2", "warp_specialize=0", "copy=async"):
        assert not any(each.ping_pong for each in ranked(6000, 6144, 512, request))


def test_sizes_beyond_64_bit_products_are_planned():
    assert ranked(2**31 - 1, 2**31 - 1, 2**31 - 1)[0].split_k == 1


def test_requested_ping_pong_keeps_wgmma():
    assert {each.tile[1] for each in ranked(436, 3072, 8192, "ping_pong=1") if each.tile[0] == 64} == {
        128,
        256,
    }


def test_the_widest_tiles_stay_on_wgmma_either_way_round():
    product = """func.func @f(%a: tensor<4000x512xbf16>, %b: tensor<512x4000xbf16>, %c: tensor<4000x4000xf32>)
        -> tensor<4000x4000xf32> {
      %d = linalg.matmul ins(%a, %b : tensor<4000x512xbf16>, tensor<512x4000xbf16>)
                         outs(%c : tensor<4000x4000xf32>) -> tensor<4000x4000xf32>
      return %d : tensor<4000x4000xf32>
    }"""
    passes = "normalize-linalg,tile-linalg,swap-operands,choose-schedule,async-copy,async-mma"
    tiles = {each.tile for each in ranked(4000, 4000, 512) if math.prod(each.tile[:2]) >= 160 * 192}
    assert (176, 192, 64) in tiles
    for tile in sorted(tiles):
        lowered = testing.run_passes(product, passes, target="sm_90a", schedule=str(Schedule(tile=tile)))
        assert "pipe.mma " in lowered, tile
