"""Plugins that add an op, an instruction, an order of work items or a planner, and their mistakes."""

import json
import re
import subprocess

import numpy as np
import pytest

from mlsysc import testing
from mlsysc.compiler import kernels, plugins

ORDER = "--insert-after=warp-specialize:patch-order{side=2}"
PLANNER = "--replace=pipeline:critical-path"
SMALL = "--size=40x72x3", "--check", "--device=sim", "--target=sm_80"


@pytest.fixture
def edited(examples, tmp_path):
    """Writes a copy of an example with one change, and gives its name and the changed line."""

    def edit(name, old="", new=""):
        text = (examples / "extensions" / name).read_text()
        (tmp_path / name).write_text(text.replace(old, new, 1))
        return name, text[: text.index(old)].count("\n") + 1

    return edit


@pytest.mark.parametrize("native", [True, False])
def test_an_op_gives_its_meaning_by_either_lowering(examples, native):
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 3, 40), np.int32)
    kernel = kernels.read(str(examples / "extensions" / "byte_distance.py"), None)
    program = testing.check(kernel.specialize(native=native, size=32), inputs=list(words), device="auto")
    assert ("vabsdiff4" in program.ptx) == native
    a, b = words.view(np.uint8).reshape(2, 3, 40, 4).astype(int)
    assert (program(*words, device="sim") == abs(a[:, :, None] - b[:, None]).sum((0, 3))).all()


@pytest.mark.ptxas
def test_an_edit_takes_effect_and_a_cubin_runs_with_its_plugin(cli, edited):
    name, _ = edited("byte_distance.py")
    assert cli(name, "--target=sm_80").status == 0
    edited(name, "abs(x - y).sum(1)", "abs(x - y).sum(1) + 1")
    assert "check failed" in cli("run", "byte_distance.cubin", f"--load={name}", *SMALL).err
    edited(name, "total.type, a, b, total", "total.type, a, a, total")
    assert "check failed" in cli("run", name, *SMALL).err
    plugins.unload_files()
    assert "does not know the instruction vabsdiff4" in cli("run", "byte_distance.cubin", *SMALL).err


@pytest.mark.parametrize(
    ("old", "new", "message", "lines_up"),
    [
        ("if self.native:", "if self.natve:", "expand raised AttributeError", 0),
        ("            return None\n", "            return 3\n", "expand gave 3, not tensor<64x64xi32>", 2),
        ("total.type, a, b, total", "total.typ, a, b, total", "lower raised AttributeError", 0),
        ("return total + sum(", "return total / None + sum(", "evaluate raised TypeError", 0),
        (".reshape(-1, 4)", ".reshape(-1, 5)", "vabsdiff4.u32.u32.u32.add raised ValueError", 0),
        ("lang.zeros((size, size), lang.i32)", "lang.zeros((size, size))", "three operands of i32", None),
    ],
)
def test_a_mistake_in_an_op_is_reported_at_its_line(cli, edited, old, new, message, lines_up):
    name, line = edited("byte_distance.py", old, new)
    done = cli("run", name, *SMALL)
    assert done.status == 1 and message in done.err, done.err
    assert re.search(rf"{name}:{'' if lines_up is None else line - lines_up}", done.err), done.err


def test_an_op_without_its_plugin_is_refused(cli, edited, tmp_path):
    cli(edited("byte_distance.py")[0], "--emit=tile", "-o", "tile.mlir")
    plugins.unload_files()
    assert "no plugin defines the op 'bytes.distance'" in cli("tile.mlir").err


def test_an_order_covers_a_ragged_grid_of_clusters(cli, edited, examples):
    request = examples / "matmul.mlir", f"--load={edited('patch_order.py')[0]}", "--target=sm_90a"
    schedule = "--schedule=tile=64x64x64,cluster=2x1,ctas=4"
    done = cli("run", *request, ORDER, schedule, "--size=330x136x64", "--check", "--device=sim", "--json")
    assert json.loads(done.out)["ok"], done.err
    assert (
        "insert this pass after warp-specialize"
        in cli(*request, "--insert-after=tile-linalg:patch-order").err
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "kit.minimum(rows - top, self.side)",
            "kit.constant(self.side)",
            r"in a grid of 1 x 3, .* the item \(0, 2\)",
        ),
        ("in_patch // width", "in_patch // (width - 1)", "divides by zero"),
        ("kit.minimum(rows", "kit.smallest(rows", "raised AttributeError"),
    ],
)
def test_a_wrong_order_is_refused(cli, edited, examples, old, new, message):
    name, _ = edited("patch_order.py", old, new)
    done = cli(examples / "matmul.mlir", f"--load={name}", ORDER, "--emit=pipe")
    assert re.search(rf"(?s){message}.*{name}:\d+", done.err), done.err


def test_a_planner_s_loop_is_right(cli, edited, examples):
    attention = examples / "lang" / "attention.py", "--set=rows=64,step=32", "--target=sm_90a"
    done = cli(
        "run",
        *attention,
        f"--load={edited('critical_path.py')[0]}",
        PLANNER,
        "--size=1x1x64x160",
        *SMALL[1:3],
    )
    assert (done.status, done.err) == (0, "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("plan.order.append(", "plan.order.insert(0, ", "the plan breaks a dependence"),
        ("return None if left else plan", "return Plan(plan.order[1:])", "each op of this loop once"),
        ("costs.issue[op]", "costs.issue[0]", r"raised KeyError.*critical_path.py:\d+"),
    ],
)
def test_a_wrong_plan_is_refused(cli, edited, examples, old, new, message):
    name, _ = edited("critical_path.py", old, new)
    done = cli(examples / "matmul.mlir", f"--load={name}", PLANNER, "--target=sm_90a", "--emit=pipe")
    assert re.search(f"(?s){message}", done.err) and name in done.err, done.err


def test_the_examples_pass_their_lit_tests(examples):
    pytest.importorskip("lit")
    done = subprocess.run(
        ["lit", "-v", "-j1", examples / "extensions" / "test"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
