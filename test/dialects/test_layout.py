"""The layout type's algebra, against a table of which threads hold each element."""

import itertools
import math
import random

import numpy as np
import pytest
from mlir import ir

from mlsysc.dialects import context
from mlsysc.dialects.layout import Layout, coalesced, panels


def owners(layout, warps):
    """For each element, a bit for each thread that holds it."""
    table = np.zeros(layout.shape, object)
    for warp, lane in np.ndindex(warps, 32):
        places = [
            [layout.thread_offset(dim, lane, warp) + step for step in layout.register_offsets(dim)]
            for dim in range(len(layout.dims))
        ]
        table[np.ix_(*places)] |= 1 << warp * 32 + lane
    return table


@pytest.fixture(params=range(24))
def drawn(request):
    draw = random.Random(request.param)
    warps = draw.choice([1, 4, 8, 12])
    return coalesced(draw.choices([1, 3, 8, 24, 32, 80], k=2), draw.choice([1, 4, 8]), warps), warps


def test_each_element_has_exactly_one_first_copy(drawn):
    layout, warps = drawn
    firsts = sum((layout.copy_number(n % 32, n // 32) == 0) << n for n in range(32 * warps))
    assert layout.covers(warps)
    assert all((threads & firsts).bit_count() == 1 for threads in owners(layout, warps).flat)


def test_rearranging_moves_no_element(drawn):
    layout, warps = drawn
    table, (rows, columns) = owners(layout, warps), layout.shape
    assert (owners(layout.transposed(), warps) == table.T).all()
    assert (owners(layout.without([1]), warps) == np.bitwise_or.reduce(table, 1)).all()
    for shape in ([rows * columns], [columns, rows], [rows, 1, columns]):
        if reshaped := layout.reshaped(shape):
            assert (owners(reshaped, warps) == table.reshape(shape)).all()


def test_a_layout_survives_being_an_encoding(drawn):
    with context(), ir.Location.unknown():
        assert Layout.of(drawn[0].tensor(ir.F32Type.get())).places_like(*drawn)


@pytest.mark.parametrize(("width", "size"), list(itertools.product([0, 16, 32, 64, 128], [1, 2, 4])))
def test_a_buffer_has_one_place_for_each_element(width, size):
    shape = 16, 256 // size
    addresses = panels(shape, size, width).address(np.arange(math.prod(shape)))
    assert sorted(addresses) == list(range(0, 16 * 256, size))


def test_the_128_byte_swizzle_is_an_xor_of_row_and_chunk():
    row, chunk = np.indices((16, 8))
    assert (
        panels((16, 64), 2, 128).address(row * 64 + chunk * 8) == row * 128 + (chunk ^ row % 8) * 16
    ).all()
