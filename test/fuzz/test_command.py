"""`mlsysc fuzz` finds planted faults, shrinks them, and survives a compiler that dies or hangs."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.draw import STYLES, Request, draw_case
from mlsysc.tools.fuzz.shrink import shrunk
from mlsysc.tools.fuzz.trial import judge

PLANTED = str(Path(__file__).parent / "Inputs" / "planted.py")
PLAIN = {"target": "sm_90a", "schedule": [], "skip": []}


def cases_with(pattern, style, count):
    """Short drawn cases whose source has the construct that a fault damages."""
    request = Request(styles=(style,), options=PLAIN, containing=rf"\A(?!(?s:.){{1000}})(?s:.*){pattern}")
    return (draw_case(seed, request) for seed in range(count))


@pytest.mark.parametrize(
    ("fault", "kind", "style", "pattern"),
    [
        ("check-tile:never-skips-a-loop", "wrong", "streams", r"range\(0, n"),
        ("check-tile:drops-a-ragged-step", "wrong", "streams", r"range\(0, [nS]"),
        ("check-tile:forgets-the-sum", "wrong", "dots", r"\+= .* @"),
        ("check-tile:shifts-in-zeros", "wrong", "streams", r">> \d"),
        ("check-tile:is-a-little-off", "wrong", "odd", r"exp2"),
        ("order-memory:drops-syncs", "hazard", "streams", r"out\d\.load.* \+ \d+\),"),
    ],
)
def test_a_planted_fault_is_found_in_a_few_programs(fault, kind, style, pattern):
    options = PLAIN | {"load": [PLANTED], "insert_after": [fault]}
    cases = (replace(case, options=options) for case in cases_with(pattern, style, 8))
    assert kind in (judge(case, "sim").kind for case in cases)


def test_shrinking_keeps_only_what_the_failure_needs():
    case = next(cases_with(r"(?s:for t0.*\.gather.*lang\.where)", "streams", 1))
    case = replace(case, options=PLAIN | {"schedule": ["stages=2", "ctas=1"]})

    def fails(smaller):
        return ".gather" in smaller.source and "ctas=1" in smaller.options.get("schedule", [])

    *_, last = shrunk(case, fails)
    assert fails(last) and last.options["schedule"] == ["ctas=1"] and len(last.calls) == 1
    assert "where" not in last.source and len(last.source.splitlines()) <= 10


def test_a_failure_is_kept_as_a_file_that_fails_by_itself(cli):
    flags = "--style=dots", "--target=sm_90a", "--schedule=", "--count=2", "--jobs=1", "--shrink-seconds=0.1"
    done = cli("fuzz", *flags, f"--load={PLANTED}", "--insert-after=check-tile:refuses-dots")
    assert done.status == 1
    assert re.fullmatch(r"2 programs on sim in \d+ s: 2 refused\n +2  refused: no dots here\n.*\n", done.out)
    again = subprocess.run([sys.executable, "failures/refused_0.py"], capture_output=True, text=True)
    assert again.returncode == 1 and "no dots here" in again.stdout
    assert Case.read("failures/refused_0.py").options["load"] == [PLANTED]


@pytest.mark.parametrize(("fault", "kind", "timeout"), [("aborts", "crashed", 120), ("hangs", "hung", 1)])
def test_a_lost_worker_is_replaced(fault, kind, timeout, cli):
    flags = "--style=odd", "--count=2", "--jobs=1", "--shrink-seconds=0", f"--timeout={timeout}"
    done = cli("fuzz", *flags, f"--load={PLANTED}", f"--insert-after=check-tile:{fault}")
    assert done.status == 1 and f": 2 {kind}\n" in done.out


def test_a_seed_gives_the_same_program_in_any_process(cli):
    script = "from mlsysc.tools.fuzz.draw import *; print([draw_case(n, Request()) for n in range(5)])"
    other = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert other.decode().strip() == str([draw_case(seed, Request()) for seed in range(5)])


@pytest.mark.parametrize("style", STYLES)
def test_a_case_survives_its_file(style, cli):
    Path("case.py").write_text(cli("fuzz", "--show", "--seed=1", f"--style={style}").out)
    drawn, read = draw_case(1, Request(styles=(style,))), Case.read("case.py")
    assert replace(read, source=drawn.source) == drawn


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--skip=pipelin", "did you mean pipeline"),
        ("--schedule=stage=2", "did you mean stages"),
        ("--target=sm_91", "unknown target"),
        ("--containing=(", "not a regular expression"),
        (PLANTED, "not a case"),
    ],
)
def test_a_mistake_is_reported_once(flag, message, cli):
    done = cli("fuzz", flag, "--jobs=1")
    assert done.status and done.err.count(message) == 1
