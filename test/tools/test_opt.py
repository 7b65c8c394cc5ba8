import pytest

ADDS = """\
func.func @f(%x: i32) -> (i32, i32) {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  return %a, %b : i32, i32
}
"""


@pytest.mark.parametrize(
    "argv",
    [
        ["--cse"],
        ["-cse"],
        ["--pass-pipeline=builtin.module(func.func(cse),canonicalize{top-down=true max-iterations=2})"],
        ["--pass-pipeline", "cse"],
        ["--canonicalize=max-iterations=2", "--cse"],
        ["--affine-loop-unroll", "--linalg-detensorize", "--cse"],
    ],
    ids=" ".join,
)
def test_upstream_passes(argv, opt):
    assert opt(*argv, stdin=ADDS).out.count("arith.addi") == 1


def test_our_passes_run_in_order_with_upstream_ones(opt, samples):
    finished = opt(
        samples / "small.mlir",
        "--lower-before=tile-linalg",
        "--cse",
        "--tile-linalg",
        "--mlir-print-ir-after-all",
    )
    assert "tile.dot" in finished.out
    assert finished.err.rindex("After cse") < finished.err.index("After tile-linalg")
    assert "pipe.kernel" in opt(samples / "small.mlir", "--lower-through=pipe").out


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--pipelin", "unknown pass 'pipelin'\nnote: did you mean pipeline?"),
        ("--pipeline=stage=3", "no option 'stage'\nnote: did you mean stages?"),
        ("--pipeline=stages=x", "takes a whole number, not 'x'"),
        ("--pass-pipeline=func.func(pipeline)", "cannot be nested"),
        ("--pass-pipeline=builtin.module(cse", "brackets"),
        ("--canonicalize=nonsense=1", "cannot run 'canonicalize{nonsense=1}'"),
    ],
)
def test_wrong_passes(flag, message, opt):
    finished = opt(flag, stdin=ADDS)
    assert finished.status == 1
    assert message in finished.err


def test_expectations_must_be_met_and_errors_expected(opt):
    finished = opt("--verify-diagnostics", stdin="// expected-error @below {{trouble}}\n" + ADDS)
    assert (finished.status, finished.err) == (
        1,
        "<stdin>:1:1: error: this expected error was not produced\n",
    )
    finished = opt("--verify-diagnostics", "--split-input-file", stdin=f"{ADDS}// -----\n\nnonsense")
    assert finished.status == 1
    assert finished.err.startswith("<stdin>:8:1: error: unexpected error: ")


def test_a_pass_error_and_its_note_can_be_expected(opt, samples):
    expectations = "// expected-error @below {{no stores}}\n// expected-note @below {{remove it}}\ntile.store"
    text = (samples / "scale.mlir").read_text().replace("tile.store", expectations)
    finished = opt(f"--load={samples}/faulty.py", "--refuses", "--verify-diagnostics", stdin=text)
    assert (finished.status, finished.err) == (0, "")
