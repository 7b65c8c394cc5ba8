"""Arrays that come by DLPack or `__cuda_array_interface__`, and results that leave by them."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mlsysc import LaunchError
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.dlpack import DeviceArray
from mlsysc.runtime.dtypes import DTYPES


def described(host, **changes):
    """The mock's GPUs can reach the host's memory."""
    return SimpleNamespace(__cuda_array_interface__=host.__array_interface__ | changes, dtype=host.dtype)


def test_described_arrays_are_used_in_place_once_their_stream_is_done(mock, program, draw):
    x, y, out, mock.pointer_device = draw(4, 12)[:, :8], draw(4, 8), draw(4, 8), 1
    _, total = program(described(x, stream=41), described(y), 2, out=(described(out), None))
    assert_array_equal(out, 2 * x + y)
    assert (mock.launches[0].params[0], mock.launches[0].device, mock.queried_stream) == (
        x.ctypes.data,
        1,
        41,
    )
    assert total.__cuda_array_interface__["shape"] == (1,)
    assert np.from_dlpack(total, device="cpu") == 32


def test_a_described_array_may_hold_bf16(mock):
    array = described(np.zeros(4, ml_dtypes.bfloat16))
    assert library_of(array).view(array).dtype is DTYPES["bf16"]


def test_wrong_descriptions_are_refused(mock, program, draw):
    x, out = draw(4, 4), draw(4, 4)
    cases = {
        "read-only": described(out, data=(out.ctypes.data, True)),
        "has a mask": described(out, mask=described(x)),
        "damaged": described(out, strides=(4,)),
        "f32, not f64": described(out.astype(float)),
    }
    for message, wrong in cases.items():
        with pytest.raises(LaunchError, match=message):
            program(described(x), described(x), 1, out=(wrong, None))
    mock.pointer_device = -1
    with pytest.raises(LaunchError, match=r"x has the address .* not in the memory of a GPU"):
        program(described(x), described(x), 1)
    assert mock.launches == []


def test_dlpack_devices_are_honoured(mock, program):
    array = DeviceArray((4, 4), DTYPES["f32"], 1)
    for request in ({"dl_device": (2, 0)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError, match="is on GPU 1"):
            array.__dlpack__(**request)
    mislabelled = SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=lambda: (1, 0))
    with pytest.raises(LaunchError, match="x exports memory on another device"):
        program(mislabelled, mislabelled, 1)
