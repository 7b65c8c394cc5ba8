"""Fixtures for the checks that test_mock_driver.py runs against mock_driver.c."""

import base64
import copy
import ctypes
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from mlsysc.runtime import Program
from mlsysc.runtime.cuda import driver

TRIPLE = ctypes.c_int * 3


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("params", ctypes.POINTER(ctypes.c_void_p)),
        ("stream", ctypes.c_uint64),
        ("device", ctypes.c_int),
        ("grid", TRIPLE),
        ("block", TRIPLE),
        ("cluster", TRIPLE),
        ("shared_bytes", ctypes.c_int),
        ("overlap", ctypes.c_int),
    )


TENSOR_MAP = np.dtype(
    [("address", "u8"), ("flags", "u8"), ("strides", "4u8"), ("shape", "5u4"), ("box", "5u4")]
    + [(name, "u4") for name in ("rank", "type", "swizzle", "promotion")]
    + [("im2col", "9i2")]
)


def at(address, dtype, shape=(), strides=None):
    memory = (ctypes.c_char * (1 << 40)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=strides)


def scale_add(x, y, out, count, alpha, rows, columns, *strides):
    if columns:
        x, y, out = (
            at(p, "f4", (rows, columns), (4 * s, 4)) for p, s in zip((x, y, out), strides, strict=True)
        )
        out[...] = alpha * x + y
    at(count, "i4")[...] += rows * columns


def report(count, total):
    at(total, "i4")[...] = at(count, "i4")


def step(first, second, target):
    at(target, "f4", (64,))[...] = at(first, "f4", (64,)) + at(second, "f4", (64,))


KERNELS = {
    "step": (step, ["u8"] * 3),
    "scale_add": (scale_add, ["u8"] * 4 + ["f4", "i4", "i4"] + ["i8"] * 3),
    "report": (report, ["u8", "u8"]),
    "tiled": (lambda *_: None, [TENSOR_MAP, "u8", "i4", "i4", "i8", "i8", "f2"]),
}


class Mock:
    """The mock's integer variables as attributes, and the launches that it has seen."""

    def __init__(self):
        library = ctypes.CDLL("libcuda.so.1")
        callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(Launch))(self._run)
        vars(self).update(library=library, launches=[], callback=callback)
        ctypes.c_void_p.in_dll(library, "mock_on_launch").value = ctypes.cast(callback, ctypes.c_void_p).value

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.library, f"mock_{name}").value

    def __setattr__(self, name, number):
        ctypes.c_int.in_dll(self.library, f"mock_{name}").value = number

    def fail(self, function):
        (ctypes.c_char * 64).in_dll(self.library, "mock_failing").value = function.encode()

    def _run(self, pointer):
        launch = pointer.contents
        body, types = KERNELS[launch.kernel.decode()]
        params = [at(launch.params[i], dtype).copy()[()] for i, dtype in enumerate(types)]
        body(*(param.item() for param in params))
        fields = {name: getattr(launch, name) for name, _ in Launch._fields_}
        fields = {name: tuple(x) if isinstance(x, TRIPLE) else x for name, x in fields.items()}
        self.launches.append(SimpleNamespace(**fields | {"params": params}))


@pytest.fixture
def mock():
    mock = Mock()
    yield mock
    mock.fail("")
    mock.busy, mock.version, mock.pointer_device, mock.user_captures = 0, 13000, 0, 0
    ctypes.c_void_p.in_dll(mock.library, "mock_on_launch").value = None
    driver.driver_version.cache_clear()
    driver.stuck_gpus.clear()


@pytest.fixture
def card(mock):
    """Gives the first GPU another compute capability, such as 103."""

    def install(capability):
        mock.capability = capability
        driver._discover.cache_clear()
        return driver.gpus()[0]

    yield install
    install(90)


@pytest.fixture
def chain(program):
    """Six launches with five buffers between them. Each adds the two values before it, so it gives 21 x."""
    operands = [(0, 0, 2), (0, 2, 3), (2, 3, 4), (3, 4, 5), (4, 5, 6), (5, 6, 1)]
    launches = [
        {
            "kernel": "step",
            "grid": [1, 1, 1],
            "block": [64, 1, 1],
            "overlap": True,
            "params": [{"kind": "pointer", "value": value} for value in values],
        }
        for values in operands
    ]
    kinds = ["argument", "result", *["workspace"] * 5]
    manifest = program.manifest | {
        "values": [{"name": kind, "kind": kind, "dtype": "f32", "shape": [64]} for kind in kinds],
        "results": [1],
        "requires": [],
        "variants": [{"name": "only", "guard": 1, "launches": launches}],
    }
    return Program(manifest, program.cubin)


@pytest.fixture
def offset_chain(chain):
    """The same, but the last launch adds a constant 0, 1, 2... so it gives 8 x plus that."""
    manifest, data = copy.deepcopy(chain.manifest), base64.b64encode(np.arange(64, dtype="f4")).decode()
    manifest["values"].append(
        {"name": "ramp", "kind": "constant", "dtype": "f32", "shape": [64], "data": data}
    )
    manifest["variants"][0]["launches"][-1]["params"][1]["value"] = 7
    return Program(manifest | {"version": 2}, chain.cubin)


class FakeCuPy:
    """As much of CuPy as the runtime uses. Its arrays are NumPy's, which the mock's GPUs can reach."""

    class ndarray:
        def __init__(self, host, device=0):
            self.host, self.shape, self.strides, self.dtype = host, host.shape, host.strides, host.dtype
            self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=device)
            self.device = SimpleNamespace(id=device)

        def view(self, dtype):
            return type(self)(self.host.view(dtype), self.device.id)

    def __init__(self):
        self.state = threading.local()
        self.cuda = SimpleNamespace(Device=self._use, get_current_stream=self._stream)

    def _use(self, device):
        self.state.device = device
        return nullcontext()

    def _stream(self, device):
        return SimpleNamespace(ptr=getattr(self.state, "stream", 0))

    def empty(self, shape, dtype):
        return self.ndarray(np.full(shape, 77, dtype), self.state.device)

    def copyto(self, target, source):
        np.copyto(target.host, source.host)


FAKE_CUPY = FakeCuPy()


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", FAKE_CUPY)
    FAKE_CUPY.state.stream = 0
    return FAKE_CUPY


@pytest.fixture
def tiled(program):
    """A manifest with what `scale_add` lacks: a tensor map, offsets, a cluster, a scalar that sizes."""
    rows, columns, step = ["dim", 0, 0], ["dim", 0, 1], ["scalar", 1]
    launch = {
        "kernel": "tiled",
        "grid": [["resident"], ["ceildiv", rows, step], 1],
        "block": [384, 1, 1],
        "cluster": [2, 1, 1],
        "shared_bytes": 229440,
        "params": [
            {
                "kind": "tensor_map",
                "value": 0,
                "offset": 8,
                "shape": [rows, ["sub", columns, 8]],
                "strides": [["stride", 0, 0], 1],
                "box": [128, 64],
                "swizzle": 128,
            },
            {"kind": "pointer", "value": 0, "offset": 3},
            {"kind": "scalar", "value": 1},
            {"kind": "i32", "expr": ["sms"]},
            {"kind": "i64", "expr": ["floordiv", ["mul", ["sub", 0, rows], 2**33], step]},
            {"kind": "i64", "expr": ["select", ["lt", rows, 9], ["mod", -7, step], ["max", rows, columns]]},
            {"kind": "scalar", "value": 2},
        ],
    }
    manifest = program.manifest | {
        "name": "tiled",
        "values": [
            {"name": "a", "kind": "argument", "dtype": "f16", "shape": [rows, columns]},
            {"name": "step", "kind": "scalar", "dtype": "index"},
            {"name": "half", "kind": "scalar", "dtype": "f16"},
        ],
        "results": [],
        "requires": [],
        "variants": [{"name": "only", "guard": ["eq", ["misalignment", 0], 0], "launches": [launch]}],
    }
    return Program(manifest, program.cubin)
