"""Exported C makes the same launches as the Python runtime, and refuses what it refuses."""

import copy
import ctypes
import gc
from ctypes import byref, c_float, c_int32, c_size_t, c_uint16, c_uint64, c_void_p

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mlsysc.runtime import Program, gpus
from mlsysc.runtime.cuda import driver
from mlsysc.runtime.export import export

INTEGERS = ctypes.POINTER(ctypes.c_int64)


class Array(ctypes.Structure):
    _fields_ = (("data", c_uint64), ("rank", ctypes.c_int), ("shape", INTEGERS), ("strides", INTEGERS))


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 252))


class Refused(Exception):
    pass


def describe(array):
    integers = ctypes.c_int64 * array.ndim
    strides = None if array.flags.c_contiguous else integers(*(s // array.itemsize for s in array.strides))
    return Array(array.ctypes.data, array.ndim, integers(*array.shape), strides)


class Exported:
    def __init__(self, path):
        self.library, self.program = ctypes.CDLL(path), c_void_p()
        self.call("create", byref(self.program))

    def call(self, name, *args):
        function = getattr(self.library, f"f_{name}")
        function.restype = Status
        status = function(*(describe(x) if isinstance(x, np.ndarray) else x for x in args))
        if status.code:
            raise Refused(status.message.decode())

    def run(self, *args, workspace_bytes=256):
        workspace = np.full(max(workspace_bytes, 256), 7, np.uint8)
        place = c_uint64(workspace.ctypes.data), c_size_t(workspace_bytes)
        self.call("run", self.program, c_void_p(55), *args, *place)


@pytest.fixture
def build(mock, tmp_path, c_compiler):
    def build(program):
        source, _, _ = export(program, tmp_path / "f.c", "f")
        c_compiler("-shared", "-fPIC", source, "-o", tmp_path / "f.so", "-lcuda")
        return Exported(tmp_path / "f.so")

    with driver.active(gpus()[0]):
        yield build


def test_results_variants_and_workspace(mock, build, program, draw):
    exported, wide, y, total = build(program), draw(5, 12), draw(5, 4), np.zeros(1, "i4")
    shape, size = (ctypes.c_int64 * 2)(), c_size_t()
    exported.call("sizes", exported.program, y, y, c_float(0), shape, None, byref(size))
    assert (list(shape), size.value) == ([5, 4], 256)
    for x in (wide[:, :4], wide[:, 1:5], np.broadcast_to(wide[0, :4], (5, 4))):
        expected = 2 * x + y
        exported.run(x, y, c_float(2), y, total)
        assert_array_equal(y, expected)
        assert total == 20
    assert [(launch.stream, launch.overlap) for launch in mock.launches] == [(55, 0), (55, 1)] * 3
    exported.run(y[:0], y[:0], c_float(2), y[:0], total)
    assert (total, len(mock.launches)) == (0, 7)
    exported.call("destroy", exported.program)


def test_wrong_arguments_launch_nothing(mock, build, program, draw):
    exported, x, out, total = build(program), draw(4, 4), draw(4, 4), np.zeros(1, "i4")
    cases = {
        "x has 4 rows but y has 3": (x, x[:3], out),
        "arg1 should have rank 2, not 1": (x, x[0], out),
        "axis 0 of result0 should have extent 4, not 2": (x, x, out[:2]),
        "result0 overlaps arg0": (x, out, x),
        "result0 overlaps arg1": (x, out, out.T),
        "may share memory": (x, x, np.broadcast_to(out[0], (4, 4))),
        "negative stride": (x[::-1], x, out),
        "no kernel takes these strides": (x.T, x, out),
    }
    for message, (a, b, c) in cases.items():
        with pytest.raises(Refused, match=message):
            exported.run(a, b, c_float(1), c, total)
    with pytest.raises(Refused, match="needs 256 bytes, not 0"):
        exported.run(x, x, c_float(1), out, total, workspace_bytes=0)
    assert mock.launches == []
    mock.fail("cuLaunchKernelEx")
    with pytest.raises(Refused, match="cuLaunchKernelEx failed"):
        exported.run(x, x, c_float(1), out, total)


def test_launches_equal_those_of_the_python_runtime(mock, build, cupy, tiled):
    exported, half = build(tiled), c_uint16(np.float16(1.5).view("u2"))
    for rows, step in [(8, 3), (1, 7), (300, 128)]:
        array, cupy.state.stream = np.zeros((rows, 96), np.float16)[:, :72], 55
        tiled(cupy.ndarray(array), step, 1.5)
        exported.run(array, c_int32(step), half)
        assert mock.launches[-1] == mock.launches[-2]
    with pytest.raises(Refused, match="division by zero"):
        exported.run(array, c_int32(0), half)


def test_an_im2col_map_has_its_corners_and_steps_innermost_first(mock, build, cupy, tiled):
    manifest = copy.deepcopy(tiled.manifest)
    manifest["variants"][0]["launches"][0]["params"][0] |= {
        "shape": [2, ["dim", 0, 0], 2, 16],
        "strides": [48, 96, 16, 1],
        "box": [1, 1, 128, 16],
        "im2col": {"lower": [-1, -2], "upper": [["sub", ["dim", 0, 0], 11], 0], "steps": [3, 2]},
    }
    program, array, cupy.state.stream = Program(manifest, tiled.cubin), np.zeros((8, 96), np.float16), 55
    program(cupy.ndarray(array), 3, 0)
    build(program).run(array, c_int32(3), c_uint16(0))
    assert mock.launches[-1] == mock.launches[-2]
    tensor_map = mock.launches[-1].params[0]
    assert [*tensor_map["box"][:2], *tensor_map["im2col"]] == [16, 128, -2, -1, 0, 0, -3, 0, 2, 3, 0]


def test_workspace_is_reused_as_in_the_python_runtime(build, chain, draw):
    exported, x, out, size = build(chain), draw(64), draw(64), c_size_t()
    exported.call("sizes", exported.program, x, None, byref(size))
    assert size.value == 3 * 256
    exported.run(x, out, workspace_bytes=size.value)
    assert_array_equal(out, 21 * x)


def test_constants_live_as_long_as_the_program(mock, build, offset_chain, draw):
    gc.collect()
    before, exported, x, out = mock.allocations, build(offset_chain), draw(64), draw(64)
    exported.run(x, out, workspace_bytes=1024)
    assert_array_equal(out, 8 * x + np.arange(64))
    exported.call("destroy", exported.program)
    assert mock.allocations == before


def test_small_tensors_are_marked_as_small_on_blackwell(mock, build, card, tiled):
    exported = build(Program(tiled.manifest | {"target": card(100).target}, tiled.cubin))
    for rows, is_cleared in [(682, True), (683, False)]:
        exported.run(np.zeros((rows, 96), np.float16), c_int32(3), c_uint16(0))
        assert mock.launches[-1].params[0]["flags"] == 2**64 - 1 - is_cleared * 2**21


def test_the_wrong_gpu_and_an_old_driver_are_named(mock, build, program):
    exported = build(program)
    with driver.active(gpus()[2]), pytest.raises(Refused, match="for sm_90a, but this GPU is sm_80"):
        exported.call("create", byref(c_void_p()))
    mock.version = 12040
    with pytest.raises(Refused, match=r"CUDA 13, but the driver serves CUDA up to 12\.4"):
        exported.call("create", byref(c_void_p()))


def test_a_message_from_the_input_stays_text(build, edited, draw):
    message = '%s%n "); abort(); /* */ ??/ \\ größe\n{1}'
    exported, x = build(edited(lambda m: m["requires"][0].update(message=message))), draw(4, 4)
    with pytest.raises(Refused) as error:
        exported.run(x, x[:3], c_float(1), x, np.zeros(1, "i4"))
    assert str(error.value) == message.replace("{1}", "3")
