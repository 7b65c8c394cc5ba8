"""Guards the estimate against drifting from times that were measured on a card.

These few pairs are off by 10% in the median and 21% at most, and the bounds leave a little room above that.
`bench/estimates/accuracy.py` gives the accuracy over all the pairs.
"""

import importlib
import json

import numpy as np
import pytest

# None of them was used to fit the model.
CHOSEN = {
    ("ladder", (2048, 2048, 2048)): ["rung=3", "rung=4", "rung=9"],
    ("sigmoid_attention", (8192, 4096)): ["default", "warp_specialize=0,cluster=1x1,stages=1"],
    ("rms_norm_fp8", (4096, 8192)): ["default"],
    ("softmax_backward", (8192, 8192)): ["step=2048", "step=8192"],
}


@pytest.mark.ptxas
def test_estimates_are_near_the_measured_times_and_in_their_order(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples.parent / "bench" / "estimates")
    accuracy = importlib.import_module("accuracy")
    measured = json.loads(accuracy.MEASURED.read_text())
    card, errors = accuracy.card_of(measured), []
    for (kernel, size), choices in CHOSEN.items():
        pairs = [x for x in accuracy.pairs_of(measured, [kernel]) if x.size == size and x.choice in choices]
        estimated = np.array(
            [model.estimate(card).microseconds for model in accuracy.models_of(pairs, None, card)]
        )
        group = accuracy.Group(kernel, size, choices, np.array([x.microseconds for x in pairs]), estimated)
        assert len(pairs) == len(choices)
        assert all(group.in_order), group
        errors += list(group.errors)
    assert np.median(errors) < 0.15, errors
    assert max(errors) < 0.35, errors
