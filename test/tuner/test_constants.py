"""Tuning a kernel's constants together with its schedule."""

import json

import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.compiler.tuner import neighbours


@lang.kernel
def copy(x: lang.array(lang.f32, None), *, width=32):
    y = lang.empty(x.shape, x.dtype)
    for i in lang.grid(lang.cdiv(x.shape[0], width)):
        y.store(i * width, x.load(i * width, width))
    return y


def choices(program):
    width = next(width for width in (32, 64, 128) if f"tensor<{width}xf32>" in program.manifest["source"])
    return width, "persistent=1" in program.spec.variants[0].schedule


def test_later_calls_and_compiles_use_the_winner(simulated, monkeypatch, cli):
    monkeypatch.setattr(neighbours, "_STEPS", {"persistent": lambda _: [True]})
    x = np.ones(200, np.float32)
    assert choices(copy.program(x)) == (32, False)
    tuning = mlsysc.tune(copy, x, vary={"width": [7.5, 128]}, seconds=600)
    assert (tuning.constants, tuning.schedule) == ({"width": "128"}, "persistent=1")
    assert [each.outcome for each in tuning.candidates if each.name == "width=7.5"] == ["refused"]
    assert choices(copy.program(x)) == choices(mlsysc.compile(copy)) == (128, True)
    assert choices(copy.program(x, width=32)) == choices(mlsysc.compile(copy, tuned=False)) == (32, False)
    assert "tensor<128xf32>" in cli(f"{__file__}:copy", "--emit=tile").out

    record = json.loads(tuning.record.read_text())
    tuning.record.write_text(json.dumps(record | {"constants": {"width": "64"}}))
    with pytest.warns(RuntimeWarning, match="does not match its checksum"):
        assert choices(mlsysc.compile(copy)) == (32, False)


def test_values_must_fit_in_a_record():
    with pytest.raises(mlsysc.CompileError, match="cannot hold width="):
        mlsysc.tune(copy, size=8, vary={"width": [object()]})
