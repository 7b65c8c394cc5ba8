"""Arguments, layouts and `out=`, on the simulator."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from mlsysc import LaunchError
from mlsysc.runtime import gpus
from mlsysc.runtime.arrays.libraries import NUMPY, native_library
from mlsysc.runtime.dtypes import DTYPES, of_numpy
from mlsysc.runtime.overlap import overlaps_itself

VIEWS = {
    "dense": (lambda wide: wide[:4, :4].copy(), "aligned", ()),
    "padded rows": (lambda wide: wide[:4, :4], "aligned", ()),
    "broadcast rows": (lambda wide: np.broadcast_to(wide[0, :4], (4, 4)), "aligned", ()),
    "one element in": (lambda wide: wide[:4, 1:5], "unaligned", ()),
    "transposed": (lambda wide: wide[:4, :4].T, "aligned", ("x",)),
    "reversed": (lambda wide: wide[3::-1, :4], "aligned", ("x",)),
    "one byte in": (
        lambda wide: np.frombuffer(b"?" + wide.tobytes(), "f4", 16, offset=1).reshape(4, 4),
        "aligned",
        ("x",),
    ),
}


@pytest.mark.parametrize("name", VIEWS)
def test_only_the_offending_array_is_copied(program, draw, name):
    view, variant, copied = VIEWS[name]
    x, y = view(draw(8, 8)), draw(4, 12)[:, :4]
    result, total = program(x, y, 2.5, device="sim")
    assert_array_equal(result, 2.5 * x + y)
    run = program.last_run
    assert (total, run.device, run.variant, run.copied, len(run.counters)) == (16, "sim", variant, copied, 2)


def test_the_stride_of_a_single_column_does_not_matter(program, draw):
    x = draw(1, 4).T
    assert_array_equal(program(x, x, 1, device="sim")[0], 2 * x)
    assert program.last_run.copied == ()


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_empty_arrays(program, draw, shape):
    result, total = program(draw(*shape), draw(*shape), 1, device="sim")
    assert (result.shape, total) == (shape, 0)


@pytest.mark.parametrize("view", [lambda a: a[:, :4], lambda a: a[:, ::2], lambda a: a[::-1, 1:5]])
def test_out_is_filled_and_nothing_beside_it(program, draw, view):
    x, y, wide, expected = draw(3, 4), draw(3, 4), np.full((3, 8), 50, "f4"), np.full((3, 8), 50, "f4")
    view(expected)[...] = x + y
    out = view(wide)
    assert program(x, y, 1, out=(out, None), device="sim")[0] is out
    assert_array_equal(wide, expected)


def test_out_may_be_exactly_an_argument_that_the_manifest_names(program, draw):
    x, y = draw(3, 4), draw(3, 4)
    expected = x + y
    program(x, y, 1, out=(y, None), device="sim")
    assert_array_equal(y, expected)


def test_interleaved_views_do_not_overlap(program, draw):
    wide = draw(3, 8)
    program(wide[:, :4], wide[:, :4], 1, out=(wide[:, 4:], None), device="sim")
    assert_array_equal(wide[:, 4:], 2 * wide[:, :4])


def test_clearing_a_result_spares_its_gaps_and_the_argument_that_it_replaces(edited, draw):
    program = edited(lambda manifest: manifest["values"][3].update(clear=True))
    x, y, wide = draw(3, 4), draw(3, 4), np.ones((3, 8), "f4")
    program(x, y, 1, out=(wide[:, :4], None), device="sim")
    program(x, y, 1, out=(y, None), device="sim")
    assert_array_equal(wide, np.hstack([y, np.ones((3, 4))]))


def test_a_written_argument_is_copied_back_and_returned(edited, draw):
    def write_y(manifest):
        manifest["values"][1]["written"] = True
        manifest["results"] = [1]
        for variant in manifest["variants"]:
            params = variant["launches"][0]["params"]
            params[2], params[9] = params[1], params[8]

    program, x, y = edited(write_y), draw(4, 4), draw(4, 4).T
    expected, out = x + y, np.empty((4, 4), "f4")
    assert program(x, y, 1, device="sim") is y
    assert_array_equal(y, expected)
    assert program(x, y, 1, out=out, device="sim") is out
    assert_array_equal(out, x + expected)
    with pytest.raises(LaunchError, match="y is written, but it overlaps x"):
        program(x, x, 1, device="sim")


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=list(DTYPES))
def test_types_agree_with_numpy(dtype):
    assert (of_numpy(dtype.numpy), dtype.numpy.itemsize) == (dtype, dtype.size)
    assert dtype.is_integer == (dtype.numpy.kind in "iub")


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, x: p(x, x), r"takes 3 arguments \(x: \?x\?xf32, y: \?x\?xf32, alpha: f32\), not 2"),
        (lambda p, x: p(x, x.tolist(), 1), "y should be a NumPy, PyTorch, CuPy or DLPack array, not list"),
        (lambda p, x: p(x, x.astype(ml_dtypes.bfloat16), 1), "y should have elements of type f32, not bf16"),
        (lambda p, x: p(x.astype(">f4"), x, 1), "x should have elements of type f32, not >f4"),
        (lambda p, x: p(x.astype(object), x, 1), "not object"),
        (lambda p, x: p(x[0], x, 1), r"x has shape \(4,\), but its type is \?x\?xf32"),
        (lambda p, x: p(x, x[:3], 1), "x has 4 rows but y has 3"),
        (lambda p, x: p(x, x, x), r"alpha should be a number \(f32\), not ndarray"),
        (lambda p, x: p(x, x, 10**400), "alpha does not fit its type"),
        (lambda p, x: p(x, x, 1, out=x.copy()), "2 results, but out has 1"),
        (lambda p, x: p(x, x, 1, out=(x[:2].copy(), None)), r"out\[0\] has shape \(2, 4\), but the result"),
        (lambda p, x: p(x, x.copy(), 1, out=(x, None)), r"out\[0\] is written, but it overlaps x"),
        (lambda p, x: p(x.copy(), x, 1, out=(x.T, None)), "(?s)overlaps y.*pass exactly y"),
        (lambda p, x: p(x, x, 1, out=(x, None)), "overlaps x"),
        (lambda p, x: p(x, x, 1, out=(read_only(x.copy()), None)), "read-only"),
        (lambda p, x: p(x, x, 1, out=(as_strided(x.copy(), strides=(4, 4)), None)), "share memory"),
        (lambda p, x: p(x, x, 1, device="cpu"), 'should be "auto", "gpu" or "sim"'),
        (lambda p, x: p(x, x, 1, timeout=-1), "positive number of seconds"),
    ],
)
def test_wrong_calls_are_refused(program, draw, call, message):
    x = draw(4, 4)
    before = x.copy()
    with pytest.raises(LaunchError, match=message):
        call(program, x)
    assert_array_equal(x, before)


@pytest.mark.parametrize("columns", [2**20, 2**29])
def test_a_result_too_large_for_the_host_is_refused(program, columns):
    huge = np.broadcast_to(np.float32(0), (2**31 - 1, columns))
    with pytest.raises(LaunchError, match="not enough memory"):
        program(huge, huge, 1, device="sim")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), max_size=3))
def test_self_overlap_agrees_with_counting(axes):
    shape, strides = [extent for extent, _ in axes], [4 * step for _, step in axes]
    view = as_strided(np.arange(200, dtype="i4")[100:], shape, strides)
    assert overlaps_itself(NUMPY.view(view)) == (len(np.unique(view)) < view.size)


def test_without_a_gpu_auto_simulates_and_says_why(program, draw):
    if gpus():
        pytest.skip("needs a machine without a GPU")
    x = draw(1, 4)
    program(x, x, 1)
    assert program.last_run.description.startswith("simulator (")
    with pytest.raises(LaunchError, match=r"(?s)no GPU to run on.*--device=sim"):
        program(x, x, 1, device="gpu")


def test_dlpack_on_the_host(program, draw):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = draw(4, 4), draw(4, 4)
    assert_array_equal(program(Foreign(x.T), y, 1, device="sim")[0], x.T + y)
    with pytest.raises(LaunchError, match="read-only"):
        program(x, x, 1, out=(Foreign(read_only(y)), None))


def test_torch_on_the_host(program, draw):
    torch = pytest.importorskip("torch")
    x, y = torch.from_numpy(draw(4, 4)).requires_grad_(), draw(4, 4).T
    result, total = program(x.T, y, 2, device="sim")
    assert torch.equal(result, 2 * x.T + torch.from_numpy(y))
    assert total.dtype == torch.int32
    for dtype in DTYPES.values():
        library = native_library(x)
        assert library.view(library.empty((2,), dtype)).numpy().dtype == dtype.numpy
    unusable = {
        "not a plain strided": x.to_sparse(),
        "device meta": x.to("meta"),
        "lazily": x.cfloat().conj().imag,
    }
    for message, tensor in unusable.items():
        with pytest.raises(LaunchError, match=message):
            program(tensor, y, 1)


def test_torch_recognises_only_tensors_that_probe_alike():
    torch = pytest.importorskip("torch")
    wide, y = torch.zeros(8, 8), torch.zeros(4, 4)
    library = native_library(y)
    recognise = library.recogniser([wide[:4, :4], y])
    assert recognise([wide[4:, 4:], y]) == [wide[4:, 4:].data_ptr(), y.data_ptr()]
    unlike = [
        wide[:4, 1:5],
        wide[:3, :4],
        wide[:4, :4].T,
        wide[None, :4, :4],
        y.clone(),
        1.0,
        None,
        y.numpy(),
    ]
    unlike += [x[:4, :4] for x in (wide.int(), wide.to("meta"), torch._neg_view(wide))]
    assert [recognise([x, y]) for x in (*unlike, y.to_sparse())] == [None] * 12
    assert library.recogniser([wide[:4, 1:5]]) is library.recogniser([y, 1.0]) is None


def test_a_warm_call_on_tensors_keeps_autograd_informed():
    torch = pytest.importorskip("torch")
    weight, out = torch.zeros(4, requires_grad=True), torch.zeros(4)
    reading, writing = (native_library(out).announcer([weight, out], [at]) for at in (1, 0))
    assert reading([weight, out], False) and out._version == 1
    assert not reading([weight, out], True) and not writing([weight, out], False)
    with torch.no_grad():
        assert reading([weight, out], True) and writing([weight, out], False)
        with torch.autograd.forward_ad.dual_level():
            assert not reading([weight, out], False)
    assert (weight._version, out._version) == (1, 2)
