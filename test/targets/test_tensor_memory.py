"""sm_100a on the simulator. Where ptxas is installed, each program is also assembled."""

import re
import runpy

import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.passes.threads import tensor_protocol
from mlsysc.testing import check

TARGET = "sm_100a"


def exactly(source, inputs, seed=0, **options):
    program = check(source, inputs=inputs, seed=seed, rtol=0, atol=0, target=TARGET, **options)
    assert "tcgen05.mma" in program.ptx
    return program


def assert_no_spills(program):
    report = program.manifest.get("ptxas", {"kernels": {}, "messages": []})
    assert not report["messages"]
    assert all(kernel["spill_bytes"] == 0 for kernel in report["kernels"].values())


@pytest.mark.parametrize("rung", range(1, 10))
def test_each_rung(rung, product, whole, roles):
    m, n, k = (520, 136, 328) if rung > 7 else (136, 136, 200)
    inputs = [whole(m, k), whole(n, k), whole(m, n, type="f32")]
    few = {6: "ctas=1", 7: "ctas=1", 8: "ctas=2", 9: "ctas=2"}.get(rung, "")
    program = exactly(product(m, n, k, result="f16"), inputs, seed=rung, rung=rung, schedule=few)
    assert_no_spills(program)
    expected = {"main": 4} if rung < 7 else {"producer": 3, "mma": 1, "consumer": 4}
    assert roles(program) == ({"producer": 2, "mma": 2, "consumer": 8} if rung == 9 else expected)
    assert ("cta_group::2" in program.ptx) == (rung > 7)
    assert ("cp.async.bulk.tensor" in program.ptx) == (rung > 3)


@pytest.mark.parametrize(
    ("a", "b", "schedule"),
    [
        ("km", "kn", "tile=128x256x64,ctas=2"),
        ("km", "nk", "tile=256x128x64,pair=0,ctas=1"),
        ("mk", "kn", "tile=128x64x32,pair=0,cluster=2x2,ctas=4"),
        ("mk", "nk", "tile=128x96x32,copy=async,warp_specialize=1,ctas=1"),
        ("mk", "nk", "tile=128x64x64,pair=1,warp_specialize=0,stages=3,ctas=2"),
        ("mk", "kn", "tile=128x32x16,scheduler=launch_control"),
        ("mk", "nk", "tile=128x32x32,scheduler=launch_control,pair=0,warp_specialize=0"),
    ],
)
def test_layouts_and_schedules(a, b, schedule, product, whole):
    sizes = {"m": 264, "n": 264, "k": 136}
    inputs = [whole(*map(sizes.get, a)), whole(*map(sizes.get, b)), whole(264, 264, type="f32")]
    program = exactly(product(*sizes.values(), a, b), inputs, seed=1, schedule=schedule)
    assert ("clusterlaunchcontrol" in program.ptx) == ("launch_control" in schedule)


@pytest.mark.parametrize("schedule", ["pair=0", "pair=1"])
def test_launch_control_with_more_items_than_sms(schedule, product, whole):
    inputs = [whole(256, 16), whole(2560, 16), whole(256, 2560, type="f32")]
    program = exactly(
        product(256, 2560, 16), inputs, schedule=f"tile=128x32x16,scheduler=launch_control,{schedule}"
    )
    assert any("get_first_ctaid" in opcode for opcode in program.last_run.counters[0].opcodes)


@pytest.mark.parametrize(
    ("type", "kind"), [("bf16", "f16"), ("f8E4M3FN", "f8f6f4"), ("i8", "i8"), ("f32", "tf32")]
)
def test_element_types(type, kind, product, whole):
    inputs = [
        whole(128, 256, type=type),
        whole(64, 256, type=type),
        whole(128, 64, type="i32" if type == "i8" else "f32"),
    ]
    assert f"kind::{kind}" in exactly(product(128, 64, 256, type=type), inputs, schedule="tf32=1").ptx


def test_any_sizes_and_an_empty_sum(examples, whole):
    program = mlsysc.compile(examples / "matmul.mlir", target=TARGET)
    assert_no_spills(program)
    for m, n, k in [(129, 136, 72), (5, 129, 65), (8, 8, 0)]:
        exactly(program, [whole(m, k, type="bf16"), whole(n, k, type="bf16")])


def test_a_dot_a_reduction_and_a_dot(examples, whole):
    exactly(examples / "dot_reduce_dot.mlir", [whole(200, 64), whole(128, 64), whole(128, 64, seed=1)])


@lang.kernel
def _recurrence(a: lang.array(lang.f16, 256, 256), steps: lang.array(lang.i32, 2), *, mixes=False):
    """An accumulator that starts from a tile, and is changed between the MMAs."""
    out = lang.empty((256, 64), lang.f32)
    for i in lang.grid(2):
        total = a.load((i * 128, 0), (128, 64)).to(lang.f32)
        for step in range(steps[i].to(lang.index)):
            left, right = a.load((i * 128, step * 32), (128, 32)), a.load((0, step * 32), (64, 32))
            total = (total - total.max(1)[:, None] if mixes else total * 2 - 1) + left @ right.T
        out.store((i * 128, 0), total)
    return out


@pytest.mark.parametrize(
    ("mixes", "schedule"), [(False, "ctas=1"), (True, "ctas=1"), (False, "warp_specialize=0")]
)
def test_an_accumulator_that_is_updated_in_place(mixes, schedule, whole):
    program = mlsysc.compile(_recurrence.specialize(mixes=mixes), target=TARGET, schedule=schedule)
    for steps in ([0, 3], [5, 1]):
        exactly(program, [whole(256, 256), np.array(steps, np.int32)], seed=steps[0])


@pytest.mark.parametrize(
    ("constants", "schedule", "expected"),
    [
        ({}, "ctas=1", {"producer": 3, "mma": 1, "correction": 4, "consumer": 4}),
        (
            {"rows": 256, "step": 64, "causal": True},
            "ctas=1",
            {"producer": 2, "mma": 2, "correction": 8, "consumer": 8},
        ),
        ({"rows": 256}, "ctas=1", {"producer": 2, "mma": 2, "correction": 8, "consumer": 8}),
        ({"step": 32, "causal": True}, "warp_specialize=0", {"main": 4}),
    ],
)
def test_attention(constants, schedule, expected, attention, roles):
    queries, keys = lang.array(lang.f16, 1, 1, 300, 128), lang.array(lang.f16, 1, 1, 264, 128)
    kernel = attention.specialize(queries, keys, keys, lang.f32, **constants)
    program = check(kernel, target=TARGET, schedule=schedule, seed=1)
    assert roles(program) == expected
    assert_no_spills(program)


@pytest.mark.parametrize(
    ("name", "target", "schedule"),
    [("mxfp8", TARGET, "pair=0"), ("nvfp4", TARGET, ""), ("mxfp8", "sm_89", ""), ("nvfp4", "sm_90a", "")],
)
def test_block_scales(name, target, schedule, examples, roles):
    example, random = runpy.run_path(str(examples / "block_scaled.py")), np.random.default_rng(0)
    x, y = (
        random.normal(size=(rows, 512)) * 2.0 ** random.integers(-3, 4, (rows, 32)).repeat(16, 1)
        for rows in (136, 100)
    )
    (*a, exact_a), (*b, exact_b) = example[f"to_{name}"](x), example[f"to_{name}"](y)
    arrays = [lang.array(lang.dtype(array.dtype), *array.shape) for array in (*a, *b)]
    program = check(example[name].specialize(*arrays), inputs=[*a, *b], target=target, schedule=schedule)
    np.testing.assert_allclose(
        program(*a, *b, device="sim").astype(float), exact_a @ exact_b.T, rtol=2**-8, atol=0.01
    )
    assert ("block_scale" in program.ptx) == (target == TARGET)
    assert_no_spills(program)
    if target == TARGET:
        assert list(roles(program)) == ["producer", "mma", "consumer"]


@pytest.mark.parametrize("name", ["tensor-mma", "pair-mmas", "specialize-mma", "cut-reads"])
def test_each_pass_is_optional(name, product, whole):
    inputs = [whole(256, 128), whole(64, 128), whole(256, 64, type="f32")]
    check(
        product(256, 64, 128),
        inputs=inputs,
        rtol=0,
        atol=0,
        target=TARGET,
        schedule="tile=128x64x32",
        skip=[name],
    )


def test_a_rescaling_by_one_is_skipped(attention):
    """With equal keys, the maximum never grows after the first step."""
    queries, keys = lang.array(lang.f16, 1, 1, 128, 128), lang.array(lang.f16, 1, 1, 128, 128)
    program = mlsysc.compile(attention.specialize(queries, keys, keys, lang.f32, step=32), target=TARGET)
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 1, 128, 128)).astype(np.float16)

    def loads(keys):
        opcodes = check(program, inputs=[q, keys, v, 0.1]).last_run.counters[0].opcodes
        return sum(count for opcode, count in opcodes.items() if opcode.startswith("tcgen05.ld"))

    warps, panels, later_steps = 4, 4, 3
    assert loads(k) - loads(np.ones_like(k)) == warps * panels * later_steps


def test_the_pipe_stage_compiles_on(product, whole, cli, tmp_path):
    (tmp_path / "product.mlir").write_text(product(256, 64, 128))
    text = cli("product.mlir", f"--target={TARGET}", "--schedule=scheduler=launch_control", "--emit=pipe").out
    exactly(text, [whole(256, 128), whole(64, 128), whole(256, 64, type="f32")])


def test_mxfp4_equals_the_evaluator(examples):
    kernel = runpy.run_path(str(examples / "block_scaled.py"))["scaled_gemm"]
    random, types = (
        np.random.default_rng(0),
        [lang.array(lang.i8, 128, 256), lang.array(lang.i8, 1, 4, 32, 16)],
    )
    inputs = [
        random.integers(*span, shape, np.int8)
        for span, shape in [((-128, 128), (128, 256)), ((124, 128), (1, 4, 32, 16))] * 2
    ]
    assert "scale_vec::2X" in check(kernel.specialize(*types * 2, groups=2), inputs=inputs, target=TARGET).ptx


@pytest.mark.parametrize("scaled", ["left", "right"])
def test_one_scaled_operand_is_expanded_in_steps(scaled):
    @lang.kernel
    def product(x, values, scales):
        out = lang.empty((128, 128), lang.f32)
        for _ in lang.grid(1):
            plain = x.load((0, 0), (128, 128))
            expanded = lang.dequantize(
                values.load((0, 0), (128, 64)), scales.load((0, 0, 0, 0), (1, 1, 32, 16))
            )
            out.store((0, 0), expanded @ plain if scaled == "left" else plain @ expanded.T)
        return out

    types = lang.array(lang.bf16, 128, 120), lang.array(lang.i8, 128, 64), lang.array(lang.i8, 1, 1, 32, 16)
    assert_no_spills(check(product.specialize(*types), target="sm_120", schedule="tile=128x128x128"))


def test_a_sum_with_a_narrow_tile(whole):
    """LLVM makes the conversion and the addition one mixed-precision instruction."""

    @lang.kernel
    def kernel(x: lang.array(lang.f16, 128, 32)):
        out = lang.empty((128, 32), lang.f32)
        for _ in lang.grid(1):
            tile = x.load((0, 0), (128, 32))
            out.store((0, 0), abs(tile @ x.load((0, 0), (32, 32))) + tile.to(lang.f32))
        return out

    assert ".f32.f16 " in exactly(kernel, [whole(128, 32)]).ptx


@lang.kernel
def _two_products(q: lang.array(lang.f16, 256, 128), k: lang.array(lang.f16, 384, 128)):
    """The two accumulators take all 512 columns, and only elementwise work lies between them."""
    out = lang.empty((256, 128), lang.f32)
    for _ in lang.grid(1):
        rows, total = q.load((0, 0), (256, 128)), lang.zeros((256, 128))
        for at in range(0, 384, 128):
            weights = abs(rows @ k.load((at, 0), (128, 128)).T)
            total += weights.to(lang.f16) @ k.load((256 - at, 0), (128, 128))
        out.store((0, 0), total)
    return out


@pytest.mark.parametrize("schedule", ["", "warp_specialize=0"])
@pytest.mark.filterwarnings("ignore:.*spills")
def test_an_operand_overwrites_the_product_that_it_comes_from(schedule, whole):
    exactly(_two_products, [whole(256, 128), whole(384, 128)], seed=1, schedule=schedule)


@pytest.mark.filterwarnings("ignore:.*spills")
def test_the_next_product_waits_for_the_operands_release(monkeypatch):
    """The simulator runs a thread's MMAs in order, so it would not miss this wait."""

    def waits():
        return mlsysc.compile(_two_products, target=TARGET, cache=False).ptx.count("mbarrier.try_wait")

    safe = waits()
    monkeypatch.setattr(tensor_protocol, "guest_of", lambda ring: None)
    assert waits() < safe


def test_two_query_tiles_have_flash_attention_4s_columns(attention, cli, tmp_path):
    array = lang.array(lang.f16, 1, 1, 512, 128)
    (tmp_path / "a.mlir").write_text(attention.specialize(array, array, array, lang.f32, rows=256).mlir())
    text = cli("a.mlir", f"--target={TARGET}", "--emit=pipe").out
    starts = dict(re.findall(r'pipe.ring "(\w+)".*array<i64: (\d+)>', text))
    assert [starts[name] for name in ("sums", "computed", "sums1")] == ["0", "64", "256"]
    assert "stages=2" in text
    for wrong in ("sums1", "operands", "computed", "nothing"):
        with pytest.raises(mlsysc.CompileError, match=f'cannot overwrite "{wrong}"'):
            mlsysc.compile(text.replace('overwrites = "sums"', f'overwrites = "{wrong}"'))


def test_a_large_product_has_the_books_tile(product, cli, tmp_path):
    (tmp_path / "product.mlir").write_text(product(8192, 8192, 8192, result="f16"))
    assert "tile=128x256x64" in cli("product.mlir", f"--target={TARGET}", "--emit=tile").out
