"""Loops that no pass was written for: they are right, and the planner does for them what it promises."""

import re

import ml_dtypes
import numpy as np
import pytest

import mlsysc
from mlsysc import lang, testing
from mlsysc.lang import array, f16, f32, i32


def normal(*shape, dtype=np.float16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def remarks(program):
    launches = [launch for variant in program.manifest["variants"] for launch in variant["launches"]]
    return " ".join(remark["message"] for launch in launches for remark in launch.get("remarks", []))


# Operands


@lang.kernel
def two_dots(q: array(f16, 128, 64), k: array(f16, 192, 64), v: array(f16, 192, 64), *, rows=128):
    out = lang.empty((rows, 64), f32)
    for _ in lang.grid(1):
        scaled, total = (q.load((0, 0), (rows, 64)) * 0.125).to(f16), lang.zeros((rows, 64))
        previous = total
        for at in range(0, 192, 64):
            weights = lang.maximum(scaled @ k.load((at, 0), (64, 64)).T, 0)
            previous = total
            total += weights.to(f16) @ v.load((at, 0), (64, 64))
        out.store((0, 0), total - previous / 2)
    return out


@pytest.mark.parametrize("rows", [128, 16])
def test_an_operand_that_outlasts_an_iteration_is_not_held_in_registers(rows, device):
    """ptxas 12.8 to 13.0 give such registers to a later wgmma. The loop also keeps its previous sum."""
    program = testing.check(two_dots.specialize(rows=rows), device=device, target="sm_90a", schedule="swap=0")
    assert "the left operand of this dot goes through shared memory" in remarks(program)
    assert "wgmma" in program.ptx and "mma.sync" not in program.ptx


def test_a_carried_offset_stays_on_tma(device):
    @lang.kernel
    def walking(q: array(f16, 128, 64), k: array(f16, 192, 64), v: array(f16, 64, 192)):
        out = lang.empty((128, 64), f32)
        for _ in lang.grid(1):
            queries, total, column = q.load((0, 0), (128, 64)), lang.zeros((128, 64)), 0
            for at in range(0, 192, 64):
                weights = lang.maximum(queries @ k.load((at, 0), (64, 64)).T, 0)
                total += weights.to(f16) @ v.load((0, column), (64, 64)).T
                column += 64
            out.store((0, 0), total)
        return out

    assert "ld.global" not in testing.check(walking, device=device, target="sm_90a").ptx


@pytest.mark.parametrize("steps", [1, 5])
def test_an_inner_loop_reads_only_slots_that_were_filled(steps):
    @lang.kernel
    def nested(a: array(f16, 64, 160), b: array(f16, 64, 160), outer: lang.index, inner: lang.index):
        out = lang.empty((64, 64), f32)
        for _ in lang.grid(1):
            total = lang.zeros((64, 64))
            for i in range(outer):
                scores = lang.zeros((64, 64))
                for j in range(inner):
                    scores += a.load((0, j * 32), (64, 32)) @ b.load((0, j * 32), (64, 32)).T
                total += scores.to(f16) @ b.load((0, i * 64), (64, 64))
            out.store((0, 0), total)
        return out

    testing.check(nested, inputs=[normal(64, 160), normal(64, 160) / 2, 2, steps], target="sm_80")


# Loads


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_a_loop_that_updates_an_array_in_place_loads_it_ahead(target):
    @lang.kernel
    def update(x: array(f32, 6, 1000), factors: array(f32, 6)):
        for _ in lang.grid(1):
            for row in range(6):
                values = x.load((row, 0), 1024, fill=-3.0)
                x.store((row, 0), values * factors[row] + values.min())

    x, factors = abs(whole(6, 1000, dtype="f4")), whole(6, dtype="f4")
    want, program = x * factors[:, None] - 3, mlsysc.compile(update, target=target)
    program(x, factors, device="sim")
    np.testing.assert_array_equal(x, want)
    assert "ld.global" not in program.ptx


def test_a_load_of_what_the_iteration_before_stored_waits_for_it(device):
    @lang.kernel
    def running(x: array(f32, 6, 256)):
        for _ in lang.grid(1):
            for row in range(1, 6):
                x.store((row, 0), x.load((row - 1, 0), 256) * 2)

    x, program = whole(6, 256, dtype="f4"), mlsysc.compile(running, target="sm_90a")
    want = x[0] * 2 ** np.arange(6)[:, None]
    program(x, device=device)
    np.testing.assert_array_equal(x, want)
    assert "not pipelined: this work item may write what it reads" in remarks(program)


@pytest.mark.parametrize("width", [64, 60], ids=["aligned", "odd"])
def test_rows_are_gathered_and_scattered_as_vectors_where_the_sizes_allow(width, device):
    @lang.kernel
    def permute(x: array(f16, None), rows: array(i32, 32), width: lang.index):
        out = lang.empty(x.shape, f16, clear=True)
        for _ in lang.grid(1):
            across = lang.arange(64)[None, :]
            places = rows.load(0, 32).to(lang.index)[:, None] * width + across
            out.scatter(places, x.gather(lang.arange(32)[:, None] * width + across), mask=across < width)
        return out

    x, rows = whole(32, width), np.random.default_rng(0).permutation(32).astype(np.int32)
    program = mlsysc.compile(permute, target="sm_90a")
    np.testing.assert_array_equal(program(x.ravel(), rows, width, device=device).reshape(32, -1)[rows], x)
    assert program.last_run.variant == ("aligned" if width == 64 else "general")
    assert "ld.global.v4" in program.ptx


@pytest.mark.parametrize("dtype", [lang.f16, lang.bf16, lang.f32])
def test_small_integers_become_floats_exactly_without_the_conversion_unit(dtype, device):
    @lang.kernel
    def convert(x: array(lang.i8, 1024)):
        out = lang.empty((3, 1024), dtype)
        for _ in lang.grid(1):
            values = x.load(0, 1024)
            for row, part in enumerate((values, (values & 15) - 8, values.to(i32) & 255)):
                out.store((row, 0), part.to(dtype))
        return out

    x, program = np.arange(1024).astype(np.int8), mlsysc.compile(convert, target="sm_90a")
    np.testing.assert_array_equal(program(x, device=device).astype(int), [x, (x & 15) - 8, x.view(np.uint8)])
    assert not re.search(r"cvt\.rn\.\w+\.[su]\d", program.ptx)


def test_division_by_a_size_is_exact(device):
    @lang.kernel
    def divide(x: array(i32, 128), sizes: array(f32, None, 0)):
        out = lang.empty((2, 128), i32)
        for _ in lang.grid(1):
            numbers = lang.maximum(x.load(0, 128), 0).to(lang.index)
            out.store((0, 0), numbers // sizes.shape[0])
            out.store((1, 0), numbers % sizes.shape[0])
        return out

    program = mlsysc.compile(divide, target="sm_90a")
    for size in (1, 2, 3, 7, 4096, 2**31 - 1):
        top = (2**31 - 1) // size * size
        x = np.int32([*range(62), *range(top - 64, top), top, 2**31 - 1])
        np.testing.assert_array_equal(
            program(x, np.empty((size, 0), "f4"), device=device), np.divmod(x, size)
        )


@pytest.mark.parametrize("dtype", [f32, f16])
def test_a_store_that_adds_in_a_loop_goes_by_tma(dtype, device):
    @lang.kernel
    def add_products(a: array(f16, 3, 64, 32), b: array(f16, 200, 32)):
        out = lang.empty((200, 64), dtype, clear=True)
        for i in lang.grid(3):
            right = a.load((i, 0, 0), (64, 32))
            for at in range(0, 200, 64):
                out.store((at, 0), b.load((at, 0), (64, 32)) @ right.T, combine="add")
        return out

    a, b, program = whole(3, 64, 32), whole(200, 32), mlsysc.compile(add_products, target="sm_90a")
    np.testing.assert_array_equal(program(a, b, device=device), b @ a.sum(0).T)
    assert "cp.reduce.async.bulk.tensor" in program.ptx


@pytest.mark.parametrize("schedule", ["overlap=0", "overlap=0,ping_pong=1"])
def test_warpgroups_hand_each_other_an_operand_without_meeting(schedule, device):
    """One may run ahead of the other, but must not keep its turn while it waits for the other's rows."""

    @lang.kernel
    def both_ways(a: array(f16, 128, 64), b: array(f16, 384, 64)):
        by_row, by_column = lang.empty((128, 64), f32), lang.empty((384, 64), f32, clear=True)
        for _ in lang.grid(1):
            left, total = a.load((0, 0), (128, 64)), lang.zeros((128, 64))
            for at in range(0, 384, 128):
                right = b.load((at, 0), (128, 64))
                weights = lang.maximum(left @ right.T, 0).to(f16)
                total += weights @ right
                by_column.store((at, 0), weights.T @ left, combine="add")
            by_row.store((0, 0), total)
        return by_row, by_column

    inputs = whole(128, 64), whole(384, 64)
    program = testing.check(both_ways, inputs=inputs, target="sm_90a", schedule=schedule, device=device)
    assert "cp.reduce.async.bulk.tensor" in program.ptx and "computed.full" in str(program.manifest)


# Fitting


def test_unrolled_dots_take_turns_in_shared_memory(device):
    @lang.kernel
    def unrolled(a: array(f16, 128, 512), b: array(f16, 128, 512)):
        out = lang.empty((128, 128), f32)
        for _ in lang.grid(1):
            total = lang.zeros((128, 128))
            for step in lang.unrolled(8):
                total += a.load((0, step * 64), (128, 64)) @ b.load((0, step * 64), (128, 64)).T
            out.store((0, 0), total)
        return out

    testing.check(unrolled, device=device, target="sm_90a")


@lang.kernel
def symmetric(a: array(f16, 128, 128), b: array(f16, 128, 128)):
    out = lang.empty((128, 128), f32)
    for _ in lang.grid(1):
        total = lang.zeros((128, 128))
        for at in range(0, 128, 64):
            total += a.load((0, at), (128, 64)) @ b.load((0, at), (128, 64)).T
        out.store((0, 0), total + total.T)
    return out


def test_a_conversion_uses_the_bytes_of_a_ring_that_is_dead():
    testing.check(symmetric, target="sm_120")


def test_a_kernel_steps_down_until_it_fits_but_keeps_what_was_asked_for():
    assert "steps down to stages=" in remarks(testing.check(symmetric, target="sm_90a"))
    with pytest.raises(mlsysc.CompileError, match=r"8 stages need \d+ KiB"):
        mlsysc.compile(symmetric, target="sm_90a", schedule="stages=8")


def test_a_grid_gives_up_what_it_prefers_and_the_error_is_about_the_one_that_insists():
    @lang.kernel
    def both(a: array(f16, 128, 128), b: array(f16, 128, 128)):
        out = lang.empty((128, 128), f32)
        for schedule in ("", "stages=9"):
            for _ in lang.grid(1, schedule=schedule, prefer="stages=8"):
                total = lang.zeros((128, 128))
                for at in range(0, 128, 64):
                    total += a.load((0, at), (128, 64)) @ b.load((0, at), (128, 64)).T
                out.store((0, 0), total if schedule else total + total.T)
        return out

    with pytest.raises(mlsysc.CompileError, match=r"9 stages need \d+ KiB"):
        mlsysc.compile(both, target="sm_90a")


@lang.kernel
def product(a: array(f16, "M", "K"), b: array(f16, "N", "K"), bias: array(f32, "N")):
    out = lang.empty((a.shape[0], b.shape[0]), f32)
    for i, j in lang.grid(lang.cdiv(a.shape[0], 128), lang.cdiv(b.shape[0], 128)):
        total = lang.zeros((128, 128))
        for at in range(0, a.shape[1], 64):
            total += a.load((i * 128, at), (128, 64)) @ b.load((j * 128, at), (128, 64)).T
        column = j * 128 + lang.arange(128)
        out.store((i * 128, j * 128), total + (bias[column] + column)[None, :])
    return out


@pytest.mark.parametrize(
    ("m", "n", "k", "variant", "launches"),
    [(100, 256, 64, "aligned", 1), (100, 128, 1096, "aligned", 2), (8, 134 * 128 - 8, 8, "wide", 1)],
    ids=["plain", "split", "wide"],
)
def test_a_grid_is_fitted_to_the_card_at_launch(m, n, k, variant, launches, device):
    a, b, bias = whole(m, k), whole(n, k), whole(n, dtype="f4")
    program = mlsysc.compile(product, target="sm_90a")
    want = a.astype("f4") @ b.T.astype("f4") + bias + np.arange(n)
    np.testing.assert_array_equal(program(a, b, bias, device=device), want)
    plan = program.plan(a, b, bias)
    assert (plan.variant.name, len(plan.launches)) == (variant, launches)


def test_gathers_by_flat_indices_are_widened_too(device):
    @lang.kernel
    def flat(a: array(f16, 128, 128), b: array(f16, 128, "N")):
        n = b.shape[1]
        out, elements = lang.empty((128, n), f32), b.reshape(128 * n)
        for j in lang.grid(lang.cdiv(n, 128)):
            places = lang.arange(64)[:, None] * n + (j * 128 + lang.arange(128)[None, :]) % n
            total = lang.zeros((128, 128))
            for at in range(0, 128, 64):
                total += a.load((0, at), (128, 64)) @ elements.gather(places)
                places += 64 * n
            out.store((0, j * 128), total)
        return out

    a, b, program = whole(128, 128), whole(128, 134 * 128 - 8), mlsysc.compile(flat, target="sm_90a")
    assert program.plan(a, b).variant.name == "wide"
    np.testing.assert_array_equal(program(a, b, device=device), a.astype("f4") @ b.astype("f4"))


# Plans and roles


def test_a_plan_can_be_printed_edited_and_compiled_on(cli, tmp_path):
    (tmp_path / "kernel.mlir").write_text(two_dots.mlir())
    plan = cli("kernel.mlir", "--target=sm_90a", "--emit=plan").out
    flat = re.sub(r"pipe\.order = \d+ : i64, |pipe\.stage = 1 : i64", "", plan).replace(", }", "}")
    testing.check(flat.replace("{, ", "{"))

    early = re.sub(r"(arith\.truncf [^\n]*pipe\.order = )\d+", r"\g<1>-1", plan)
    with pytest.raises(mlsysc.CompileError, match=r"breaks a dependence through a value: this arith.truncf"):
        mlsysc.compile(early)


def marked(pattern):
    text, count = re.subn(
        rf"({pattern}[^:\n]*?) (: )", r'\1 {pipe.role = "helper"} \2', two_dots.mlir(), count=1
    )
    assert count == 1
    return text


@pytest.mark.parametrize("op", [r"arith\.maximumf", r"tile\.dot", r"tile\.load %arg1", r"tile\.store"])
def test_any_op_can_have_a_role(op, device):
    program = testing.check(marked(op), device=device, target="sm_90a")
    assert "helper" in [role["name"] for role in program.manifest["variants"][0]["launches"][0]["roles"]]


def test_a_role_that_cannot_be_obeyed_is_an_error():
    with pytest.raises(mlsysc.CompileError, match=r"pipe\.role was not obeyed"):
        mlsysc.compile(marked(r"arith\.maximumf"), target="sm_90a", skip=["warp-specialize"])


# Offsets, tables and loops in turn


def fast_launch(program):
    return next(v for v in program.manifest["variants"] if v["name"] == "aligned")["launches"][0]


@pytest.mark.parametrize(
    "start",
    [
        lambda at, k: at // 2,
        lambda at, k: (at >> 1) % 64 | 64,
        lambda at, k: (at.to(lang.i64) + 21) & -16,
        lambda at, k: k // 3 + at // 2,
    ],
    ids=["halved", "bits", "masked", "a third of the row"],
)
@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_an_offset_that_is_computed_keeps_its_alignment(start, target, device):
    @lang.kernel
    def shifted(a: array(f16, 64, "K"), b: array(f16, 64, 256)):
        out = lang.empty((64, 64), f32)
        for _ in lang.grid(1):
            total = lang.zeros((64, 64))
            for at in range(0, 256, 64):
                total += a.load((0, start(at, a.shape[1])), (64, 32)) @ b.load((0, at), (64, 32)).T
            out.store((0, 0), total)
        return out

    program = mlsysc.compile(shifted, target=target)
    assert "not pipelined" not in remarks(program)
    assert ("cp.async.cg" if target == "sm_80" else "cp.async.bulk") in program.ptx
    assert "ld.global" not in program.ptx.split(".entry")[1]
    for k in (192, 200):  # Only the first has an aligned third.
        testing.check(program, inputs=[whole(64, k), whole(64, 256)], device=device)


def test_the_indices_into_a_table_are_loaded_ahead(device):
    @lang.kernel
    def looked_up(x: array(f16, 64, 128), codes: array(lang.u8, 64, 64), table: array(f16, 16)):
        out = lang.empty((64, 64), f32)
        for _ in lang.grid(1):
            total = lang.zeros((64, 64))
            for at in range(0, 128, 64):
                weights = table[lang.unpack(codes.load((0, at // 2), (64, 32)), lang.u4, i32)]
                total += weights @ x.load((0, at), (64, 64)).T
            out.store((0, 0), total)
        return out

    codes = np.random.default_rng(0).integers(256, size=(64, 64)).astype(np.uint8)
    program = testing.check(
        looked_up, inputs=[whole(64, 128), codes, whole(16)], device=device, target="sm_90a"
    )
    assert remarks(program).count("not pipelined") == 1  # The table's own.


@pytest.mark.parametrize(
    ("target", "schedule"), [("sm_90a", ""), ("sm_90a", "warp_specialize=0"), ("sm_80", "")]
)
def test_loops_in_turn_use_the_same_rings(target, schedule, device):
    def attending(pieces):
        @lang.kernel
        def attend(q: array(f16, 192, 64), k: array(f16, 384, 64), v: array(f16, 384, 64)):
            out = lang.empty((192, 64), f32)
            for i in lang.grid(3):
                queries, total = q.load((i * 64, 0), (64, 64)), lang.zeros((64, 64))
                for piece, (start, stop) in enumerate(pieces(i * 128)):
                    for at in range(start, stop, 64):
                        weights = lang.clip(queries @ k.load((at, 0), (64, 64)).T, -piece, 2)
                        total += weights.to(f16) @ v.load((at, 0), (64, 64))
                out.store((i * 64, 0), total)
            return out

        return mlsysc.compile(attend, target=target, schedule=f"ctas=1,{schedule}")

    one, two = attending(lambda _: [(0, 384)]), attending(lambda middle: [(0, middle), (middle, 320)])
    testing.check(two, inputs=[whole(192, 64), whole(384, 64), whole(384, 64)[::-1]], device=device)
    for key in ("schedule", "shared_bytes"):
        assert fast_launch(two)[key] == fast_launch(one)[key]


def test_a_product_written_with_advancing_indices_and_masks_is_copied_in_vectors(device):
    @lang.kernel
    def by_indices(a: array(f16, "M", "K"), b: array(f16, "K", 64)):
        (m, k), place = a.shape, lang.arange(64)
        out = lang.empty((m, 64), f32)
        flat_a, flat_b = a.reshape(m * k), b.reshape(k * 64)
        for i in lang.grid(lang.cdiv(m, 64), schedule="split_k=1"):
            left = (i * 64 + place)[:, None] % m * k + place[None, :]
            right, total = place[:, None] * 64 + place[None, :], lang.zeros((64, 64))
            for at in range(0, k, 64):
                inside = place < k - at
                total += flat_a.gather(left, inside[None, :]) @ flat_b.gather(right, inside[:, None])
                left, right = left + 64, right + 64 * 64
            out.store((i * 64, 0), total)
        return out

    program = testing.check(
        by_indices, inputs=[whole(70, 136), whole(136, 64)], device=device, target="sm_90a"
    )
    assert "ld.global" not in program.ptx.split(".entry")[1]
    testing.check(program, inputs=[whole(5, 70), whole(70, 64)], device=device)


@pytest.mark.parametrize("dtype", [lang.i8, lang.index, lang.i64])
def test_an_advancing_index_wraps_and_ends_as_it_would_step_by_step(dtype, device):
    @lang.kernel
    def walking(x: array(f32, 128), stops: array(i32, 3), stride: i32):
        out, ends = lang.empty((3, 4), f32), lang.empty((3, 4), lang.i64)
        for i in lang.grid(3):
            up, down, total = (lang.arange(4) + 5).to(dtype), lang.full((), 100, dtype), lang.zeros(4)
            for _ in range(-(2**31) + 1, stops[i], 2**29):
                down -= stride.to(dtype) * 3
                total += x[up & 127] + x[down & 127]
                up = stride.to(dtype) + up
            out.store((i, 0), total)
            ends.store((i, 0), up - down)
        return out, ends

    stops = np.int32([-(2**31), -(2**31) + 2, 2**30 + 2])
    testing.check(walking, inputs=[np.arange(128, dtype=np.float32), stops, 2**30 + 77], device=device)


def test_an_operand_is_computed_in_the_layout_that_its_dot_wants(device):
    @lang.kernel
    def quantizing(a: array(f16, 64, 64), b: array(lang.f8e4m3, 64, 64)):
        out = lang.empty((64, 64), f32)
        for _ in lang.grid(1):
            x = a.load((0, 0), (64, 64)).to(f32)
            scale = abs(x).max(1)[:, None]
            out.store((0, 0), (x / scale).to(lang.f8e4m3) @ b.load((0, 0), (64, 64)).T * scale)
        return out

    inputs = [whole(64, 64), whole(64, 64, dtype=ml_dtypes.float8_e4m3fn)]
    assert "shared memory" not in remarks(
        testing.check(quantizing, inputs=inputs, device=device, target="sm_90a")
    )


def test_loads_with_bounds_get_a_producer_too(device):
    @lang.kernel
    def by_group(x: array(f16, 200, 64), y: array(f16, 200, 64), starts: array(i32, 4)):
        out = lang.empty((3, 64, 64), f32)
        for group in lang.grid(3):
            total, edges = lang.zeros((64, 64)), (starts[group + 1], None)
            for at in range(starts[group], edges[0], 64):
                total += x.load((at, 0), (64, 64), edges).T @ y.load((at, 0), (64, 64), edges)
            out.store((group, 0, 0), total)
        return out

    inputs = [whole(200, 64), whole(200, 64)[::-1].copy(), np.int32([3, 3, 150, 197])]
    schedule = fast_launch(testing.check(by_group, inputs=inputs, device=device, target="sm_90a"))["schedule"]
    assert {"copy=tma", "warp_specialize=1", "epilogue=tma"} <= set(schedule.split(","))


def test_a_large_grid_of_thin_loops_loads_without_rings(device):
    @lang.kernel
    def centred(x: array(f16, "rows", "columns")):
        out = lang.empty(x.shape, f16)
        for row in lang.grid(x.shape[0]):
            total = lang.zeros(1024)
            for at in range(0, x.shape[1], 1024):
                total += x.load((row, at), 1024)
            for at in range(0, x.shape[1], 1024):
                out.store((row, at), x.load((row, at), 1024) - total.sum() / 1024)
        return out

    program = testing.check(centred, inputs=[whole(3, 2056)], device=device, target="sm_90a")
    few, many = (program.plan(np.empty((rows, 2056), np.float16)).variant for rows in (100, 4096))
    assert (few.name, many.name) == ("aligned", "wide")
    assert program.plan(np.empty((4096, 32768), np.float16)).variant.name == "aligned", "these would leave L2"
    assert few.launches[0].shared_bytes > 8192 > many.launches[0].shared_bytes
    assert len(mlsysc.compile(centred, target="sm_90a", schedule="prefetch=1").manifest["variants"]) == 2


def test_a_vector_for_each_row_does_not_cost_odd_sizes_the_fast_variant(device):
    @lang.kernel
    def scaled(
        a: array(f16, "M", 64), b: array(f16, 64, "N"), by_row: array(f32, "M"), by_column: array(f32, "N")
    ):
        out = lang.empty((b.shape[1], 64), f32)
        for _ in lang.grid(1):
            product = b.load((0, 0), (64, 64)).T @ a.load((0, 0), (64, 64)).T
            out.store((0, 0), product * by_row.load(0, 64)[None, :] * by_column.load(0, 64)[:, None])
        return out

    inputs = [whole(61, 64), whole(64, 56), whole(61, dtype=np.float32), whole(56, dtype=np.float32)]
    program = mlsysc.compile(scaled, target="sm_90a")
    assert program.plan(*inputs).variant.name == "aligned"
    got = program(*inputs, device=device)[:, :61]
    np.testing.assert_array_equal(got, (inputs[0] @ inputs[1]).T * inputs[2] * inputs[3][:, None])


def test_rows_of_an_odd_length_beside_aligned_operands_keep_the_pipeline(device):
    @lang.kernel
    def biased(q: array(f16, 128, 64), k: array(f16, "L", 64), bias: array(f16, 128, "L")):
        out = lang.empty((128, 64), f32)
        for _ in lang.grid(1):
            queries, total = q.load((0, 0), (128, 64)), lang.zeros((128, 64))
            for at in range(0, k.shape[0], 64):
                keys = k.load((at, 0), (64, 64))
                total += lang.clip(queries @ keys.T + bias.load((0, at), (128, 64)), -2, 2).to(f16) @ keys
            out.store((0, 0), total)
        return out

    program = mlsysc.compile(biased, target="sm_90a")
    for length in (0, 197):
        testing.check(program, inputs=[whole(128, 64), whole(length, 64), whole(128, length)], device=device)
    assert program.last_run.variant == "general" and "warp_specialize=1" in program.last_run.schedule


@pytest.mark.parametrize("schedule", ["", "warp_specialize=0"])
def test_a_pipeline_near_either_end_of_the_indices_does_not_wrap(schedule, device):
    @lang.kernel
    def windowed(a: array(f16, 64, 320), b: array(f16, 64, 320), start: lang.index, stop: lang.index):
        out = lang.empty((64, 64), f32)
        for _ in lang.grid(1):
            total = lang.zeros((64, 64))
            for at in range(start, stop, 64):
                column = (at - start) // 64 * 64
                total += a.load((0, column), (64, 64)) @ b.load((0, column), (64, 64)).T
            out.store((0, 0), total)
        return out

    program, a = mlsysc.compile(windowed, target="sm_90a", schedule=f"split_k=1,{schedule}"), whole(64, 320)
    for start, length in [(2**31 - 10, 9), (2**31 - 301, 300), (-(2**31), 70), (2**31 - 1, 0)]:
        used = a[:, : -(-length // 64) * 64].astype(np.float32)
        np.testing.assert_array_equal(program(a, a, start, start + length, device=device), used @ used.T)


def test_a_pair_of_ctas_halves_only_the_right_operands_that_a_loop_copies():
    @lang.kernel
    def projected(a: array(f16, 256, 64), b: array(f16, 64, 128), c: array(f16, 128, 256)):
        out = lang.empty((256, 256), f32)
        for i in lang.grid(2, prefer="pair=1"):
            total = lang.zeros((128, 128))
            for at in range(0, 64, 32):
                total += a.load((i * 128, at), (128, 32)) @ b.load((at, 0), (32, 128))
            out.store((i * 128, 0), total.to(f16) @ c.load((0, 0), (128, 256)))
        return out

    chosen = testing.run_passes(projected, "choose-schedule", target="sm_100a")
    assert "stages=8" in chosen


def test_earlier_sums_that_began_equal_stay_apart_in_a_pipeline(device):
    """The last dot runs an iteration late, so the first iteration is peeled while both are still zero."""

    @lang.kernel
    def history(a: array(f16, 128, 256), b: array(f16, 64, 16)):
        out, side = lang.empty((3, 128, 64), f32), lang.empty((4, 128, 16), f32)
        for _ in lang.grid(1):
            oldest = older = total = lang.zeros((128, 64))
            for at in range(0, 256, 64):
                oldest, older, right = older, total, b.load((0, 0), (64, 16))
                total += (a.load((0, at), (128, 64)) @ right).to(f16) @ right.T
                side.store((at // 64, 0, 0), (total.to(lang.i32) % 5 - 2).to(f16) @ right)
            out.store((0, 0, 0), lang.stack([oldest, older, total]))
        return out, side

    a, b = whole(128, 256), whole(64, 16)
    sums = np.cumsum([part.astype(float) @ b @ b.T.astype(float) for part in np.split(a, 4, 1)], 0)
    got, _ = mlsysc.compile(history, target="sm_90a")(a, b, device=device)
    np.testing.assert_array_equal(got, sums[1:])
