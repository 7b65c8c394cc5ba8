"""Bad PTX and bad arguments get an error that says where; nothing gives a traceback or hangs."""

import random
import re
import time

import numpy as np
import pytest
from simtest import kernel, memory_forms, pair, pipeline, scalar_forms

import mlsysc
from mlsysc.runtime import sim

BODY_LINE = kernel("BODY").split("\n").index("BODY") + 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0;", "does not know the instruction frobnicate.b32"),
        ("add.wild.s32 %r0, %r1, %r2;", r"add.wild.s32 \(for .wild\)"),
        ("add %r0, %r1, %r2;", "needs a type"),
        ("add.s32 %r0, %r1;", "expected 3 operands, found 2"),
        ("add.s32 %r0, %r1 %r2;", "expected ',' or ';', found '%r2'"),
        ("add.s32 %r0, %r256, 1;", "%r256 is not a declared register"),
        ("add.s32 %r0, %d0, 1;", r"%d0 is .b64, where .s32 is needed"),
        ("add.s32 1, %r0, 1;", "a result must be a register"),
        ("add.s32 %r0, %r0, 99999999999999999999;", "at most 64 bits"),
        ("@%r0 ret;", "where .pred is needed"),
        ("bra nowhere;", "not a label"),
        ("here: here:", "defined twice"),
        ("ld.global.v4.b32 {%r0, %r1}, [%out];", "a vector of 4"),
        ("call.uni elsewhere;", "elsewhere"),
        ("{" * 1000 + "}" * 1000, "nest more than 64 deep"),
        (".shared .b8 vast[9999999999];", "vast must have"),
    ],
)
def test_malformed_ptx_names_its_line(body, message):
    with pytest.raises(mlsysc.LaunchError, match=f"^<ptx>:{BODY_LINE}: error: .*{message}"):
        sim.launch(kernel(body), block=32, args=[None])


@pytest.mark.parametrize(
    "text", ["", "matmul.ptx", b"\x7fELF\x02\x01\xff", kernel("")[:-3], kernel("/* open")]
)
def test_text_that_is_not_ptx(text):
    with pytest.raises(mlsysc.LaunchError, match=r"^<ptx>:\d+: error: "):
        sim.parse(text)


def test_recursion_is_refused():
    with pytest.raises(mlsysc.LaunchError, match="nest more than"):
        sim.parse(kernel("call f;", top=".func f() { call f; call f; ret; }"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: f"// größe\n{text}\0".encode(),
    ],
)
def test_files_as_people_save_them(save):
    out = np.zeros(1, np.int32)
    sim.launch(save(kernel("st.global.u32 [%out], 0x10;")), block=1, args=[out])
    assert out[0] == 16


TILE = np.zeros((64, 64), np.float16)
GOOD = {"block": 32, "args": [sim.TensorMap(TILE, (8, 64), 128), TILE, 3]}


def replaced(index, value):
    return {"args": [*GOOD["args"][:index], value, *GOOD["args"][index + 1 :]]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "gemm"}, r"kernels \[k\]; none is called 'gemm'"),
        ({"args": [TILE]}, r"takes 3 arguments \(p_m: 128 bytes, p_x: .u64, p_n: .u32\), not 1"),
        ({"args": TILE}, "must be a list"),
        (replaced(0, TILE), r"argument 0 \(p_m: 128 bytes\) .* wrap it in sim.TensorMap"),
        (replaced(1, GOOD["args"][0]), r"argument 1 \(p_x: .u64\) is given a tensor map"),
        (replaced(1, [1, 2]), r"p_x: .u64\) cannot take \[1, 2\]"),
        (replaced(1, sim.Pointer([1, 2])), "must hold a NumPy array"),
        (replaced(1, np.zeros(2, object)), "dtype object"),
        (replaced(2, TILE), r"p_n: .u32\) is given a pointer"),
        (replaced(2, 2**32), "cannot hold 4294967296"),
        (replaced(2, 1.5), r"p_n: .u32\) cannot take 1.5"),
        (replaced(2, np.float32(1.5)), r"p_n: .u32\) cannot take"),
        (replaced(0, sim.TensorMap(TILE, (8, 64), 64)), "p_m.* 128 bytes, more than the swizzle of 64"),
        (replaced(0, sim.TensorMap(TILE, (8, 64), 48)), "swizzle is 48"),
        (replaced(0, sim.TensorMap(TILE, (300, 8))), "outside 1 to 256"),
        (replaced(0, sim.TensorMap(TILE, (8, 4))), "8 bytes, which is no multiple of 16"),
        (replaced(0, sim.TensorMap(TILE, (8,))), "one rank"),
        (replaced(0, sim.TensorMap(TILE, 8)), "must be a tuple"),
        (replaced(0, sim.TensorMap(TILE.T, (8, 8))), "must be contiguous"),
        (replaced(0, sim.TensorMap(TILE[:, 1:], (8, 8))), "2 bytes past a multiple of 16"),
        (replaced(0, sim.TensorMap(TILE[:0], (8, 8))), r"shape \(0, 64\)"),
        (replaced(0, sim.TensorMap(np.zeros((8, 9), np.float16), (8, 8))), r"strides of \(18,\) bytes"),
        ({"block": None}, "pass block="),
        ({"block": (32, 33)}, "1056 threads"),
        ({"grid": (1, 0, 1)}, "grid must be at least 1"),
        ({"grid": 1.5}, "must be an integer"),
        ({"grid": (1, 70000)}, "beyond the limit"),
        ({"grid": 3, "cluster": 2}, "not a multiple of cluster"),
        ({"shared_bytes": 240 << 10}, "needs 245760 bytes of shared memory; sm_90a has 232448"),
        ({"roles": [{"name": "producer"}]}, "first_warp"),
        ({"names": ["a"]}, "each of the 3 arguments"),
    ],
)
def test_a_wrong_argument_names_its_parameter(change, message):
    with pytest.raises(mlsysc.LaunchError, match=message):
        sim.launch(kernel("", "map m, u64 x, u32 n"), **GOOD | change)


def test_the_ptx_fixes_the_cluster_and_the_block():
    ptx = kernel("st.global.u32 [%out], %cluster_nctarank;").replace(
        ") {", ") .reqntid 1 .reqnctapercluster 2 {", 1
    )
    out = np.zeros(1, np.int32)
    sim.launch(ptx, grid=2, args=[out])
    assert out[0] == 2
    with pytest.raises(
        mlsysc.LaunchError, match=r"cluster is \(1, 1, 1\), but kernel k requires \(2, 1, 1\)"
    ):
        sim.launch(ptx, grid=2, cluster=1, args=[out])


@pytest.mark.parametrize("work", ["", "bar.sync 0;", "red.global.add.u32 [%out], 1;"])
def test_an_endless_loop_is_stopped(work):
    patience = {"patience": 5000} if work else {}
    with pytest.raises(sim.Hazard, match="endless-loop"):
        sim.launch(kernel(f"again: {work} bra again;"), block=64, args=[np.zeros(1, np.int32)], **patience)


def test_a_long_loop_that_makes_headway_is_not():
    body = "mov.u32 %r0, 0; more: st.global.u32 [%out], %r0; add.u64 %out, %out, 4; add.u32 %r0, %r0, 1;"
    out = np.zeros(2000, np.int32)
    sim.launch(
        kernel(body + "setp.lt.u32 %p0, %r0, 2000; @%p0 bra more;"), block=1, args=[out], patience=1000
    )
    assert out[-1] == 1999


def test_trap():
    with pytest.raises(sim.Hazard, match=f"<ptx>:{BODY_LINE}: error: trap: warp 1 of CTA 0"):
        sim.launch(kernel("setp.eq.u32 %p0, %t, 40; @%p0 trap;", ""), block=64)


def corpus():
    found = [(pipeline.PTX, pipeline.SHAPE | {"args": pipeline.arguments()})]
    found += [(pair.PTX, pair.LAUNCH | {"grid": 2, "args": pair.arguments()})] * 20
    for case in memory_forms.CASES.values():
        case(lambda ptx, **launch: found.append((ptx, launch)))
    header, _, rest = scalar_forms.text().partition("8, %out;\n")
    lines, launch = rest.split("\n")[:-3], {"block": 32, "args": [scalar_forms.INPUTS.copy()] * 2}
    return found + [(f"{header}8, %out; {line} }}", launch) for line in lines[::3]]


def damage(draw, text, vocabulary):
    tokens = re.findall(r"[\w%$:]+|\s+|.", text)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at, other = draw.randrange(len(tokens)), draw.choice(tokens)
        similar = [word for word in vocabulary if word[0] == tokens[at][:1]] or vocabulary
        odd = draw.choice(
            ["-1", "0", "_", "4294967296", "1e999", "0f7FC00000", "{", "}", "\0", "é", '"', "|", "!", "."]
        )
        tokens[at] = draw.choice(["", other, tokens[at] * 2, odd, *draw.choices(similar, k=4)])
    return "".join(tokens)


def fuzz(seeds):
    kernels, outcomes = corpus(), set()
    vocabulary = sorted({word for text, _ in kernels for word in re.findall(r"[\w%$:]+", text)})
    for seed in seeds:
        draw = random.Random(seed)
        text, launch = draw.choice(kernels)
        try:
            sim.launch(damage(draw, text, vocabulary), **launch, patience=3000)
            outcomes.add("ran")
        except mlsysc.LaunchError as error:
            assert re.match(r"(<ptx>:\d+: )?error: ", str(error))
            outcomes.add("refused")
        except sim.Hazard:
            outcomes.add("hazard")
    return outcomes


def test_fuzzed_ptx_runs_or_is_refused():
    assert fuzz(range(2000)) == {"ran", "refused", "hazard"}


@pytest.mark.parametrize("unit", ["/* ", "1", "1e", "a::", '"', "{", ".reg ", "@", "-", "[", "a.", "%r1|"])
def test_repetitive_text_is_refused_in_linear_time(unit):
    start = time.process_time()
    with pytest.raises(mlsysc.LaunchError):
        sim.launch(kernel(unit * 100_000), block=32, args=[None])
    assert time.process_time() - start < 2
