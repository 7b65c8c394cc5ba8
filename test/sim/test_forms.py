"""The simulator agrees with a Hopper on every instruction form.

hopper.json holds digests of what an H100 computed (see simtest/record.py), so this needs no GPU.
With one, the results are also compared directly.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from simtest import gpu, memory_forms, scalar_forms
from simtest.record import digest, is_exact

from mlsysc.runtime import sim

RECORDED = json.loads((Path(__file__).parent / "hopper.json").read_text())


@pytest.fixture(scope="module")
def simulated():
    return scalar_forms.run(sim.launch)


def test_register_forms_match_the_record(simulated):
    exact = filter(is_exact, scalar_forms.FORMS)
    assert [form for form in exact if digest(simulated[form]) != RECORDED[form]] == []


@pytest.mark.parametrize("name", memory_forms.CASES)
def test_memory_forms_match_the_record(name):
    assert digest(memory_forms.CASES[name](sim.launch)) == RECORDED[name]


@pytest.mark.gpu
def test_register_forms_match_the_hardware(simulated):
    for form, real in scalar_forms.run(gpu.launch).items():
        if is_exact(form):
            assert real.tobytes() == simulated[form].tobytes(), form
        else:
            # The approximate forms promise nothing at the ends of the exponent's range.
            usable = ~(np.abs(simulated[form]) > 1e37)
            rtol = 1e-2 if "16" in form else 2e-5
            np.testing.assert_allclose(real[usable], simulated[form][usable], rtol, 1e-6, err_msg=form)


@pytest.mark.gpu
@pytest.mark.parametrize("name", memory_forms.CASES)
def test_memory_forms_match_the_hardware(name):
    case = memory_forms.CASES[name]
    np.testing.assert_array_equal(case(sim.launch), case(gpu.launch))
