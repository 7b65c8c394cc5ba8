"""The CUDA path, through the real cuda-python and a mock driver."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mlsysc import LaunchError
from mlsysc.runtime import Program, gpus, present_target, warm
from mlsysc.runtime.arrays.dlpack import DeviceArray, DLPack
from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.cuda import driver
from mlsysc.runtime.cuda.memory import transfer
from mlsysc.runtime.dtypes import DTYPES


@pytest.fixture
def general_calls(monkeypatch):
    """A list that grows by one for each call that was not warm."""
    calls, general = [], Program.execute
    monkeypatch.setattr(Program, "execute", lambda *args: calls.append(1) or general(*args))
    return calls


def test_the_present_target_follows_the_current_context(mock):
    assert [(gpu.target, gpu.sms) for gpu in gpus()] == [("sm_90a", 132), ("sm_90a", 114), ("sm_80", 108)]
    assert present_target() == "sm_90a"
    with driver.active(gpus()[2]):
        assert present_target() == "sm_80"
    assert driver.current_gpu() is None


def test_host_arrays_go_to_the_gpu_and_back(mock, program, draw):
    x, y, before = draw(400, 6)[::-1, ::2], draw(3, 400).T, mock.allocations
    result, total = program(x, y, 3)
    assert_array_equal(result, 3 * x + y)
    assert total == 1200
    assert (program.last_run.device, program.last_run.description) == ("gpu", "Mock 0")
    seen = [(launch.kernel, launch.grid, launch.overlap) for launch in mock.launches]
    assert seen == [(b"scale_add", (264, 1, 1), 0), (b"report", (1, 1, 1), 1)]
    gc.collect()
    assert mock.allocations == before


def test_what_no_kernel_wrote_is_nan(mock, edited, draw):
    idle = edited(lambda manifest: manifest["variants"][0]["launches"].clear())
    assert np.isnan(idle(draw(2, 4), draw(2, 4), 1)[0]).all()


def test_a_strided_out_on_the_host_keeps_its_gaps(mock, program, draw):
    x, y, wide = draw(3, 4), draw(3, 4), np.full((3, 8), 5, np.float32)
    program(x, y, 1, out=(wide[:, ::2], None))
    assert_array_equal(wide[:, ::2], x + y)
    assert (wide[:, 1::2] == 5).all()


def test_a_launch_with_an_empty_grid_is_skipped(mock, program, draw):
    result, total = program(draw(0, 4), draw(0, 4), 1)
    assert (result.shape, total, [launch.kernel for launch in mock.launches]) == ((0, 4), 0, [b"report"])


def test_warm_calls_follow_addresses_scalars_and_the_stream(mock, cupy, program, draw, general_calls):
    for turn in range(4):
        x, y, cupy.state.stream = draw(5, 8), draw(5, 8), 100 * (turn % 2)
        result, total = program(cupy.ndarray(x), cupy.ndarray(y), float(turn))
        assert_array_equal(result.host, turn * x + y)
        assert total.host == 40
        assert {launch.stream for launch in mock.launches[-2:]} == {cupy.state.stream}
    assert len(general_calls) == 1


def test_a_change_of_layout_is_not_mistaken_for_a_warm_call(mock, cupy, program, draw):
    wide, y = draw(4, 12), draw(4, 4)
    cases = [
        (wide[:, :4].copy(), "aligned", ()),
        (wide[:, :4], "aligned", ()),
        (wide[:, 1:5], "unaligned", ()),
        (wide[:, :4].T, "aligned", ("x",)),
        (wide[::-1, :4], "aligned", ("x",)),
    ]
    for x, variant, copied in cases * 2:
        assert_array_equal(program(cupy.ndarray(x), cupy.ndarray(y), 2)[0].host, 2 * x + y)
        assert (program.last_run.variant, program.last_run.copied) == (variant, copied)


def test_a_warm_call_still_checks_overlap(mock, cupy, program, draw, general_calls):
    pool = draw(12, 4)
    x, y, apart, shifted = (cupy.ndarray(pool[first : first + 4]) for first in (0, 4, 8, 5))
    expected = x.host + y.host
    assert program(x, y, 1, out=(apart, None))[0] is apart
    program(x, y, 1, out=(y, None))
    assert_array_equal(y.host, expected)
    assert len(general_calls) == 1
    for out, other in ((x, "x"), (shifted, "y")):
        with pytest.raises(LaunchError, match=f"overlaps {other}"):
            program(x, y, 1, out=(out, None))


def test_interleaved_arrays_stay_warm_while_they_do_not_move(mock, cupy, program, draw, general_calls):
    pool = draw(4, 12)
    x, out, shifted = (cupy.ndarray(pool[:, first : first + 4]) for first in (0, 4, 0))
    for y in [cupy.ndarray(draw(4, 4)) for _ in range(3)]:
        assert_array_equal(program(x, y, 1, out=(out, None))[0].host, x.host + y.host)
    assert len(general_calls) == 1
    with pytest.raises(LaunchError, match="overlaps x"):
        program(x, y, 1, out=(shifted, None))


def test_warm_plans_are_bounded(mock, cupy, program, draw, monkeypatch):
    monkeypatch.setattr(warm, "MAX_PLANS", 3)
    for rows in range(1, 9):
        x = cupy.ndarray(draw(rows, 4))
        assert program(x, x, 1)[1].host == 4 * rows
    assert len(program.warm) == 3


def test_tensor_maps_are_encoded_once_and_then_patched(mock, cupy, tiled):
    arrays, before = [np.zeros((8, 96), np.float16)[:, :72] for _ in range(2)], mock.encodings
    for array in (*arrays, arrays[0]):
        assert tiled(cupy.ndarray(array), 3, 1.5) is None
        launch = mock.launches[-1]
        tensor_map, *others = launch.params
        assert tensor_map["address"] == array.ctypes.data + 16
        assert others == [array.ctypes.data + 6, 3, 132, -(8 << 33) // 3, 2, 1.5]
    assert mock.encodings == before + 1
    assert [*tensor_map["shape"][:2], tensor_map["strides"][0], *tensor_map["box"][:2]] == [
        64,
        8,
        192,
        64,
        128,
    ]
    assert (launch.grid, launch.cluster, launch.shared_bytes) == ((128, 3, 1), (2, 1, 1), 229440)
    tiled(cupy.ndarray(array), 2, 1.5)
    assert mock.launches[-1].grid == (128, 4, 1)


def test_arrays_run_on_their_own_gpu(mock, cupy, program, draw):
    x = draw(300, 4)
    with driver.active(gpus()[0]):
        for device, ctas in [(0, 264), (1, 228)] * 2:
            result, _ = program(cupy.ndarray(x, device), cupy.ndarray(x, device), 1)
            launch = mock.launches[-2]
            assert (launch.device, launch.grid[0], result.device.id) == (device, ctas, device)
            assert driver.current_gpu() is gpus()[0]
    with pytest.raises(LaunchError, match="x is on GPU 0 but y is on GPU 1"):
        program(cupy.ndarray(x, 0), cupy.ndarray(x, 1), 1)
    with pytest.raises(LaunchError, match="x is on the host but y is on GPU 0"):
        program(x, cupy.ndarray(x), 1)


def test_after_preloading_no_variant_loads_a_kernel(mock, edited, cupy, draw):
    program = edited(lambda manifest: manifest["variants"][1]["launches"][0].update(block=[64, 1, 1]))
    program.preload(1)
    mock.fail("cuKernelGetFunction")
    x = cupy.ndarray(draw(2, 8)[:, 1:], 1)
    assert program(x, x, 1)[1].host == 14
    assert program.last_run.variant == "unaligned"


def test_threads_share_a_program(mock, cupy, program):
    def work(number):
        x = cupy.ndarray(np.full((4, 4), number, np.float32))
        return all((program(x, x, number)[0].host == number * (number + 1)).all() for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_are_used_in_place(mock, program, draw):
    x, library, back = draw(4, 8), DLPack(1), np.empty((4, 8), np.float32)
    array = DeviceArray(x.shape, DTYPES["f32"], 1)
    transfer(array.view, NUMPY.view(x))
    result, _ = program(Foreign(array), Foreign(array), 2)
    assert (mock.launches[0].params[0], mock.launches[0].device) == (array.view.address, 1)
    assert result.__dlpack_device__() == (2, 1)
    transfer(NUMPY.view(back), library.view(Foreign(result)))
    assert_array_equal(back, 3 * x)


def test_gpu_arrays_can_be_simulated(mock, cupy, program, draw):
    x, wide = draw(2, 4), np.full((2, 8), 5, np.float32)
    out = (cupy.ndarray(wide[:, ::2]), None)
    _, total = program(cupy.ndarray(x), cupy.ndarray(x), 2, out=out, device="sim")
    assert_array_equal(wide[:, ::2], 3 * x)
    assert (wide[:, 1::2] == 5).all()
    assert (total.host, mock.launches) == (8, [])


def test_the_wrong_gpu_is_named(mock, cupy, program, edited, draw):
    x = draw(1, 4)
    with pytest.raises(LaunchError, match=r"(?s)for sm_90a, but GPU 2 .* is sm_80.*--target=sm_80"):
        program(cupy.ndarray(x, 2), cupy.ndarray(x, 2), 1)
    newer = edited(lambda manifest: manifest.update(target="sm_100a"))
    with pytest.raises(LaunchError, match=r"for sm_100a, but GPU 0 .* is sm_90a"):
        newer(x, x, 1, device="gpu")
    newer(x, x, 1)
    assert newer.last_run.description == "simulator (no GPU here runs sm_100a)"


def test_an_older_target_runs_from_its_ptx(mock, edited, draw):
    older, x, before = edited(lambda manifest: manifest.update(target="sm_80")), draw(1, 4), mock.ptx_loads
    assert_array_equal(older(x, x, 1)[0], 2 * x)
    assert mock.ptx_loads == before + 1
    assert "the driver compiled the sm_80 PTX" in older.last_run.description


def test_an_old_driver_is_named(mock, program, draw):
    mock.version = 12040
    driver.driver_version.cache_clear()
    with pytest.raises(LaunchError, match=r"(?s)ptxas 13\.0\.88.*CUDA up to 12\.4.*MLSYSC_PTXAS"):
        program(draw(1, 4), draw(1, 4), 1)


@pytest.mark.parametrize(
    "function",
    [
        "cuMemAlloc_v2",
        "cuMemcpyHtoD_v2",
        "cuMemcpyDtoH_v2",
        "cuMemsetD8Async",
        "cuLibraryGetKernel",
        "cuKernelGetFunction",
        "cuOccupancyMaxActiveBlocksPerMultiprocessor",
        "cuLaunchKernelEx",
        "cuStreamQuery",
    ],
)
def test_a_failed_driver_call_raises(mock, program, draw, function):
    mock.fail(function)
    with pytest.raises(LaunchError, match=r"(?s)CUDA_ERROR_ILLEGAL_ADDRESS.*--device=sim"):
        program(draw(1, 4), draw(1, 4), 1)
    assert driver.current_gpu() is None


def test_a_failed_patch_raises_and_is_made_again(mock, cupy, tiled):
    first, second = (cupy.ndarray(np.zeros((8, 72), np.float16)) for _ in range(2))
    tiled(first, 1, 0)
    mock.fail("cuTensorMapReplaceAddress")
    with pytest.raises(LaunchError, match="cuTensorMapReplaceAddress failed"):
        tiled(second, 1, 0)
    mock.fail("")
    tiled(second, 1, 0)
    assert mock.launches[-1].params[0]["address"] == second.data.ptr + 16


def test_a_timeout_suggests_the_simulator_and_frees_nothing(mock, cupy, program, draw):
    x = cupy.ndarray(draw(1, 4))
    program(x, x, 1)
    block = DeviceArray((4,), DTYPES["f32"], 0)
    mock.busy, before = 1, mock.allocations
    with pytest.raises(LaunchError, match=r"(?s)did not finish in 0\.01 s.*--device=sim"):
        program(x, x, 1, timeout=0.01)
    del block
    assert mock.allocations == before
