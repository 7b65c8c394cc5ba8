"""Files as people save them, and input that must be refused."""

import codecs
import io
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlsysc
from mlsysc.compiler.diagnostics import session
from mlsysc.compiler.parsing import parse, to_text
from mlsysc.compiler.source import MAX_BYTES, MAX_NESTING, MAX_RANK, Source


def reprinted(text, bytecode=False, **form):
    with session():
        module = parse(Source.of(text))
        if not bytecode:
            return to_text(module, **form).encode()
        module.operation.write_bytecode(file := io.BytesIO())
        return file.getvalue()


def with_locations(text, location):
    return re.sub(r"loc\(#loc\d*\)", f"loc({location})", reprinted(text, locations=True).decode()).encode()


FORMS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: ("// comment\n" + text).replace("\n", "\r").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "tabs, no final newline": lambda text: text.replace("  ", "\t").rstrip().encode(),
    "non-ASCII comment": lambda text: f"// größe × 行列 ((((\u2028 \x85 x\n{text}".encode(),  # noqa: RUF001
    "Windows-1252 comment": lambda text: f"// größe \u2013 x\n{text}".encode("cp1252"),
    "pasted from a page": lambda text: ("\u200b" + text.replace("  ", "\xa0 ")).encode(),
    "colour codes": lambda text: re.sub(r"%\w+", "\x1b[1;32m\\g<0>\x1b[0m", text).encode(),
    "module": lambda text: f"module @outer {{\n{text}}}".encode(),
    "nested modules": lambda text: f"module {{ module {{\n{text}}} }}".encode(),
    "locations": lambda text: reprinted(text, locations=True),
    "unknown locations": lambda text: with_locations(text, "unknown"),
    "call sites": lambda text: with_locations(text, 'callsite("f"("a.py":1:2) at fused["b.py":3:4, "c"])'),
    "generic": lambda text: reprinted(text, generic=True),
    "bytecode": lambda text: reprinted(text, bytecode=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_kernel(form, samples, tmp_path):
    clean = mlsysc.compile(samples / "small.mlir", target="sm_90a")
    path = tmp_path / 'größe "1".mlir'
    path.write_bytes(FORMS[form]((samples / "small.mlir").read_text()))
    saved = mlsysc.compile(path, target="sm_90a")
    assert (saved.ptx, saved.cubin) == (clean.ptx, clean.cubin)


def doubling_aliases(count):
    return "#a0 = [0, 0]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(count))


def chain(first, following, count):
    return "\n".join([first, *(f"#a{n + 1} = {following.format(n)}" for n in range(count))]).encode()


REFUSED = {
    "empty": (b"", r"bad.mlir:1:1: error: the input is empty"),
    "only comments": (b"// nothing\n", r"bad.mlir:1:1: error: the input is empty"),
    "declaration": (b"func.func private @f()", "no function with a body"),
    "syntax": (b"func.func @f() {\n  retur\n}", r"bad.mlir:2:3: error: .*retur"),
    "verifier": (b"func.func @f() -> i32 {\n  return\n}", r"bad.mlir:2:3: error: 'func.return' op has 0"),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "bad.mlir: error: this is a binary file"),
    "cubin": (b"\x7fELF\2\1\1", "`mlsysc run` takes a saved cubin"),
    "PTX": (b"// x\n.version 8.0\n.target sm_80\n", "this is PTX"),
    "cut bytecode": (b"ML\xefR\x0d", "bad.mlir.*: error: "),
    "nesting": (b"\n#a = " + b"[" * 200_000, rf"bad.mlir:2:106: error: .* limit of {MAX_NESTING}"),
    "nested types": (b"!a = " + b"tuple<" * 200_000, f"limit of {MAX_NESTING}"),
    "signs": (b"#a = affine_map<(i) -> (" + b"-" * 200_000 + b"i)>", f"limit of {MAX_NESTING}"),
    "unknown op": (b'\n"foo.bar"() : () -> ()', r"bad.mlir:2:\d+: error: foo.bar is from a dialect"),
    "unknown type": (
        b"!a = !torch.vtensor<[2],f32>",
        "torch.vtensor is from a dialect.*\n.*linalg-on-tensors",
    ),
    "unknown key": (
        b'module attributes {mlsysc.schedule = "stage=3"} {}',
        "bad.mlir:1:1: error: unknown sched",
    ),
    "negative axis": (
        b"\ntensor.collapse_shape %x [[0], [-1, 2]]",
        r"bad.mlir:2:\d+: error: .* not be negative",
    ),
    "negative tile": (b"linalg.pack %x inner_tiles = [8, -1]", r"bad.mlir:1:\d+: error: .* not be negative"),
    "rank": (b"!a = tensor<" + b"1x" * 100 + b"f32>", rf"bad.mlir:1:12: error: .* limit of {MAX_RANK}"),
    "size": (b" " * (MAX_BYTES + 1), "larger than the limit of 16 MiB"),
    "aliases": (doubling_aliases(60).encode(), "alias expands to more than"),
    "aliases over several lines": (doubling_aliases(60).replace("= ", "=\n").encode(), "alias expands to"),
    "aliases on one line": (doubling_aliases(60).replace("\n", " ").encode(), "alias expands to"),
    "an alias used often": (
        f"{doubling_aliases(18)}module attributes {{a.b = [{'#a18, ' * 99}0]}} {{}}".encode(),
        "aliases that ops use expand",
    ),
    "nesting through aliases": (chain("#a0 = [0]", "[#a{}]", 30000), f"limit of {MAX_NESTING}"),
    "chain of locations": (chain('#a0 = loc("a":1:1)', 'loc("n"(#a{}))', 2000), "limit of 1000"),
    "long sum": (b"#a = affine_map<(i) -> (i" + b" + i floordiv 3 // ,\n" * 50000 + b")>", "more operators"),
    "newer tile": (b"module attributes {mlsysc.tile_version = 2} { tile.new }", "1:20: .* version 2;"),
    "other lowered": (b"module attributes {mlsysc.version = 999 : i64} { pipe.new }", "has version 999;"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_bad_input_is_refused_quickly_and_outputs_stay(kind, cli, tmp_path):
    content, message = REFUSED[kind]
    (tmp_path / "bad.mlir").write_bytes(content)
    (tmp_path / "out.ptx").write_text("earlier")
    start = time.process_time()
    finished = cli("bad.mlir", "--emit=ptx", "-o", "out.ptx")
    assert time.process_time() - start < 3
    assert finished.status == 1
    assert re.search(message, finished.err), finished.err
    assert (tmp_path / "out.ptx").read_text() == "earlier"


def test_brackets_in_strings_and_comments_are_not_nesting():
    text = f'// {"(" * 500}\nmodule attributes {{my.note = "{"[" * 500} mlsysc.version = 7"}} {{}}'
    assert b"my.note" in reprinted(text)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_damaged_text_parses_or_gives_an_error_with_the_name(samples, data):
    text = bytearray((samples / "scale.mlir").read_bytes())
    at = data.draw(st.integers(0, len(text)))
    text[at : at + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=4))
    try:
        with session():
            assert parse(Source.decode("x.mlir", bytes(text))).operation.verify()
    except mlsysc.CompileError as error:
        assert re.match(r"x\.mlir(:\d+:\d+)?: error: ", str(error))


def test_damaged_bytecode_never_ends_the_process(samples):
    """MLIR's reader aborts on some of these."""
    clean, causes = reprinted((samples / "small.mlir").read_text(), bytecode=True), []
    for at in range(4, len(clean), 5):
        try:
            reprinted(clean[:at] + bytes([255 * (at % 2)]) + clean[at + 1 :])
        except mlsysc.CompileError as error:
            causes.append(str(error))
    assert any("native code crashed" in cause for cause in causes)


def test_unreadable_paths(cli, tmp_path):
    (tmp_path / "matmul.mlir").touch()
    assert "did you mean matmul.mlir?" in cli("matmull.mlir").err
    assert "Is a directory" in cli(tmp_path).err


def test_several_functions(cli, samples, tmp_path):
    (tmp_path / "two.mlir").write_text(
        (samples / "small.mlir").read_text() + (samples / "scale.mlir").read_text()
    )
    finished = cli("two.mlir", "--emit=tile")
    assert finished.status == 1
    assert "two.mlir:7:1: error: there are 2 functions: 'small', 'scale'" in finished.err
    assert "--function" in finished.err
    assert "did you mean scale?" in cli("two.mlir", "--emit=tile", "--function=scal").err
    picked = cli("two.mlir", "--emit=tile", "--function=@scale").out
    assert "@scale" in picked
    assert "@small" not in picked
