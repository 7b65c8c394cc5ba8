"""Damaged manifests are refused with a message, and expressions are only ever data."""

import copy
import json
import random

import numpy as np
import pytest

from mlsysc import LaunchError
from mlsysc.runtime import Program
from mlsysc.runtime.arguments import example_shapes
from mlsysc.runtime.expressions import evaluate


def first_launch(manifest):
    return manifest["variants"][0]["launches"][0]


def nested(depth):
    expr = 1
    for _ in range(depth):
        expr = ["add", expr, 0]
    return expr


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=3), "version 3, and this mlsysc reads up to version 2"),
        (lambda m: m.update(version=True), "version should be an integer"),
        (lambda m: m.pop("format"), "not an mlsysc manifest"),
        (lambda m: m.pop("variants"), "variants is missing"),
        (lambda m: m.pop("ptx"), "ptx is missing"),
        (lambda m: m.update(variants=[]), "variants should have at least 1"),
        (
            lambda m: m.update(results=[5]),
            r"results\[0\] should be the index of an earlier argument or result",
        ),
        (lambda m: m.update(target="sm_90a; rm"), "target should be text of the form"),
        (lambda m: m.update(cubin_sha256="0" * 64), "not the one that this manifest describes"),
        (lambda m: m["values"][0].update(dtype="f24"), r"values\[0\].dtype should be one of f16"),
        (lambda m: m["values"][3].update(shape=[["dim", 3, 0]]), r"values\[3\].shape\[0\]\[1\]"),
        (lambda m: m["values"].reverse(), r"values\[\d\]"),
        (lambda m: m["variants"][0].update(guard="__import__('os')"), "guard should be an integer"),
        (lambda m: m["variants"][0].update(guard=["pow", 9, 9]), r"guard\[0\] should be one of"),
        (lambda m: m["variants"][0].update(guard=["resident"]), r"guard\[0\] should be one of"),
        (lambda m: m["variants"][0].update(guard=["dim", 0, 2]), "an integer from 0 to 1"),
        (lambda m: m["variants"][0].update(guard=["scalar", 2]), "an integer scalar"),
        (lambda m: m["variants"][0].update(guard=nested(5000)), "nested more than"),
        (lambda m: first_launch(m).update(kernel='k"); exit(0'), "kernel should be text of the form"),
        (lambda m: first_launch(m).update(block=[0, 1, 1]), r"block\[0\] should be an integer from 1"),
    ],
)
def test_refusals_name_the_field(edited, edit, message):
    with pytest.raises(LaunchError, match=message):
        edited(edit)


def places(data):
    for key, child in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(child, dict | list):
            yield from places(child)


def test_no_mutation_gets_past_with_a_traceback(program, draw):
    generator, x, refused = random.Random(0), draw(2, 4), 0
    junk = [None, True, -1, 0, 1, 3, 7, 2**70, 0.5, "", "dim", [], {}, [[]], ["sms"], ["mod", 1, 0]]
    for _ in range(600):
        manifest = json.loads(json.dumps(program.manifest))
        parent, key = generator.choice(list(places(manifest)))
        if generator.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(generator.choice(junk))
        try:
            Program(manifest, program.cubin).plan(x, x, 1)
        except LaunchError:
            refused += 1
    assert refused > 400


def test_unknown_keys_are_kept(edited):
    assert edited(lambda manifest: manifest.update(remark=[1])).manifest["remark"] == [1]


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (("ceildiv", 7, 2), 4),
        (("ceildiv", -7, 2), -3),
        (("floordiv", -7, 2), -4),
        (("mod", -7, 2), 1),
        (("mul", 2**31, ("sub", ("sms",), 130)), 2**32),
        (("and", 2, 4), 1),
        (("and", 0, ("mod", 1, 0)), 0),
        (("or", 5, ("mod", 1, 0)), 1),
        (("select", ("le", 1, 1), ("min", 3, 4), ("mod", 1, 0)), 3),
    ],
)
def test_evaluation(expr, expected):
    assert evaluate(expr, lambda leaf: 132) == expected


def test_a_requirement_s_message_is_not_a_format_string(edited, draw):
    program = edited(lambda m: m["requires"][0].update(message="{0.__class__} {1} {7} {"))
    with pytest.raises(LaunchError) as error:
        program.plan(draw(1, 4), draw(2, 4), 1)
    assert str(error.value) == "{0.__class__} 2 {7} {"


def test_sizes_past_the_limits_are_refused(program, edited):
    wide = np.broadcast_to(np.float32(0), (1, 2**31))
    with pytest.raises(LaunchError, match="each extent must be from 0 to 2147483647"):
        program.plan(wide, wide, 1)
    many = np.broadcast_to(np.zeros(2**16, np.float32), (2**17, 2**16))
    assert program.plan(many, many, 1).launches[0].grid == (132, 1, 1)
    with pytest.raises(LaunchError, match=r"a grid of \(1, 131072, 1\)"):
        edited(lambda m: first_launch(m).update(grid=[1, ["dim", 0, 0], 1])).plan(many, many, 1)
    count = ["mul", ["dim", 0, 0], ["dim", 0, 1]]
    with pytest.raises(LaunchError, match="8589934592 does not fit its 32-bit parameter"):
        edited(lambda m: first_launch(m)["params"][5].update(expr=count)).plan(many, many, 1)


def test_example_shapes_satisfy_the_requirements(program, edited):
    assert example_shapes(program.spec, 7) == [(7, 7), (7, 7), None]
    assert example_shapes(program.spec, [3, 5]) == [(3, 5), (3, 5), None]
    fixed = edited(lambda manifest: manifest["values"][1].update(shape=[9, ["dim", 1, 1]]))
    assert example_shapes(fixed.spec, 4) == [(9, 4), (9, 4), None]
    turned = edited(lambda manifest: manifest["values"][3]["shape"].reverse())
    assert example_shapes(turned.spec, [3, 5])[0] == (5, 3)
    with pytest.raises(LaunchError, match=r"2 free sizes \(axis 0 of"):
        example_shapes(program.spec, [1, 2, 3])
