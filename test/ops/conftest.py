import ml_dtypes
import numpy as np
import pytest

from mlsysc.compiler import background

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "i8": np.int8,
}


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def small():
    """Draws arrays of small integers, whose products every type holds exactly."""
    random = np.random.default_rng(0)
    return lambda *shape, dtype="f16": random.integers(-2, 3, shape).astype(TYPES[dtype])


@pytest.fixture
def compiled(monkeypatch):
    """Collects every job that an op asks for, whether or not the disk has it."""
    jobs, pending = [], background.Pending
    monkeypatch.setattr(background, "Pending", lambda job, gpu: jobs.append(job) or pending(job, gpu))
    return jobs
