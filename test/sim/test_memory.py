"""Arguments, the limits of memory, and poison."""

import ml_dtypes
import numpy as np
import pytest
from simtest import hazard, kernel, store_words

from mlsysc.runtime import sim

COPY = kernel(
    """mad.wide.u32 %in, %t, 4, %in; mad.wide.u32 %out, %t, 4, %out;
    ld.global.u32 %r0, [%in]; st.global.u32 [%out], %r0;""",
    "u64 out, u64 in",
)


def copy(out, source, count):
    return sim.launch(COPY, block=count, args=[out, source], names=["out", "in"])


def test_views_of_one_allocation_alias():
    whole = np.arange(16, dtype=np.int32)
    copy(whole[9:], sim.Pointer(whole[2:], 1), 4)
    assert whole[8:14].tolist() == [8, 3, 4, 5, 6, 13]
    with pytest.raises(sim.Hazard, match="race"):
        copy(sim.Pointer(big := np.arange(128, dtype=np.int32), 32), big, 64)


def test_a_pointer_keeps_its_alignment():
    whole, out = np.zeros(64, np.uint8), np.zeros(1, np.uint64)
    ptx = kernel("st.global.u64 [%out], %in;", "u64 out, u64 in")
    for start in range(17):
        sim.launch(ptx, block=1, args=[out, whole[start:]])
        assert out[0] % 16 == whole[start:].ctypes.data % 16


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (lambda x: (x[:3], x.copy()), "out-of-bounds", "writes byte 15 of out, which has 12 bytes"),
        (lambda x: (x, sim.Pointer(x.copy(), -1)), "out-of-bounds", "reads byte -4 of in"),
        (lambda x: (x, x.copy()[:0]), "out-of-bounds", "which has 0 bytes"),
        (lambda x: (x, None), "out-of-bounds", "a null pointer"),
        (
            lambda x: (x.reshape(4, 4)[:, :2], x.copy()),
            "out-of-bounds",
            "byte 8 of out, which is no writable",
        ),
        (lambda x: (np.broadcast_to(x, (2, 16)), x.copy()), "read-only", "out"),
        (lambda x: (x, x.copy().view(np.uint8)[2:]), "misaligned", "2 bytes past a multiple of 4"),
    ],
)
def test_a_bad_access_is_stopped_before_it_happens(arguments, kind, message):
    x = np.arange(16, dtype=np.int32)
    with pytest.raises(sim.Hazard, match=message) as caught:
        copy(*arguments(x), 4)
    assert caught.value.kind == kind
    assert x.tolist() == list(range(16))


@pytest.mark.parametrize(
    "access", ["st.shared.u32 [%s+64], 0;", "ld.shared.u8 %r0, [%s+-1];", "ld.local.u32 %r0, [f+16];"]
)
def test_the_ends_of_shared_and_local_memory(access):
    hazard("out-of-bounds", kernel(f".local .b32 f[4]; {access}", ""), block=1, shared_bytes=64)


def test_a_huge_array_costs_only_what_is_touched():
    huge = np.zeros(1 << 30, np.int32)
    ptx = kernel(
        "st.global.u16 [%out+4294967292], 7; ld.global.u8 %r0, [%out+4294967292]; st.global.u32 [%out], %r0;"
    )
    sim.launch(ptx, block=1, args=[huge])
    assert huge[0] == huge[-1] == 7


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        ("u32", -1, 0xFFFFFFFF),
        ("s16", np.int64(7), 7),
        ("u16", True, 1),
        ("f32", 2, 0x40000000),
        ("b32", 1.0, 0x3F800000),
        ("f32", np.float64(1), 0x3F800000),
        ("u8", ml_dtypes.float8_e4m3fn(1.5), 0x3C),
        ("u8", ml_dtypes.float8_e5m2(1.5), 0x3E),
        ("b16", ml_dtypes.bfloat16(1), 0x3F80),
        ("b64", b"\x01\0\0\0\0\0\0\x02", 2 << 56 | 1),
    ],
)
def test_a_number_takes_its_parameter_s_type(type, value, expected):
    out = np.zeros(1, np.uint64)
    sim.launch(kernel(f"st.global.{type} [%out], %x;", f"u64 out, {type} x"), block=1, args=[out, value])
    assert out[0] == expected


def test_unwritten_arrays_remember_across_launches():
    workspace, result = sim.Unwritten(np.zeros(8, np.float32)), sim.Unwritten(np.zeros(8, np.float32))
    copy(workspace, np.ones(8, np.float32), 5)
    assert workspace.missing().tolist() == [False] * 5 + [True] * 3
    assert np.isnan(workspace.array[5:]).all()
    copy(result, workspace, 5)
    with pytest.raises(sim.Hazard, match=r"poison: .* writes out\[5\] .* from in\[5\], which nothing wrote"):
        copy(result, workspace, 6)


HALF_WRITTEN = """mad.lo.u32 %r9, %t, 4, %s; setp.lt.u32 %p0, %t, 16;
@%p0 st.shared.u32 [%r9], 1; bar.warp.sync -1; ld.shared.u32 %r1, [%r9];"""


def run_on_poison(body, **options):
    out = np.zeros(32, np.int32)
    sim.launch(
        kernel(HALF_WRITTEN + body + store_words(0, 1)), block=32, shared_bytes=256, args=[out], **options
    )
    return out.tolist()


@pytest.mark.parametrize(
    "body",
    [
        "add.u32 %r2, %r1, 0; selp.b32 %r0, %r2, 1, %p0;",
        "selp.b32 %r2, -1, 0, %p0; and.b32 %r0, %r1, %r2; @!%p0 mov.u32 %r0, 1;",
        "mov.b32 %r0, %r1; @!%p0 ld.shared.u32 %r0, [%s];",
        "shfl.sync.idx.b32 %r0, %r1, 3, 31, -1;",
        "mov.b16 %h0, 1; mov.b32 %r2, {%h0, %h1}; mov.b32 {%h2, %h3}, %r2; cvt.u32.u16 %r0, %h2;",
        "st.shared.u32 [%r9+128], %r1; bar.warp.sync -1; ld.shared.u32 %r0, [%s+128];",
    ],
)
def test_poison_that_is_discarded_is_not_reported(body):
    assert run_on_poison(body) == [1] * 32


@pytest.mark.parametrize(
    "body",
    [
        "max.f32 %r0, %r1, 0f00000000;",
        "setp.eq.u32 %p1, %r1, 0; selp.b32 %r0, 1, 2, %p1;",
        "shfl.sync.idx.b32 %r0, %r1, 20, 31, -1;",
        "st.shared.u32 [%r9+128], %r1; ld.shared.u32 %r0, [%r9+128];",
        "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r3}, {%r1, %t}, {%t}, {%t, %t};",
    ],
)
def test_poison_is_followed_to_global_memory(body):
    with pytest.raises(sim.Hazard, match="comes from byte 64 of shared memory in CTA 0, which nothing wrote"):
        run_on_poison(body)


def test_without_the_checker_poison_is_all_ones():
    assert run_on_poison("mov.b32 %r0, %r1;", check=False) == [1] * 16 + [-1] * 16


def test_a_tma_store_overruns_a_row_that_ends_inside_a_chunk():
    body = """st.shared.v4.b32 [%s], {0, 0, 0, 0}; fence.proxy.async;
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%m, {0, 0}], [%s];"""
    args = [sim.TensorMap(np.zeros((2, 8), np.float16)[:, :5], (1, 8))]
    assert "whole chunks" in hazard(
        "out-of-bounds", kernel(body, "map m"), block=1, shared_bytes=16, args=args
    )


@pytest.mark.parametrize(
    ("start", "mode", "kind", "message"),
    [
        (7, ((-1,), (-1,), (2,)), "out-of-bounds", "outside the corners"),
        (0, None, "tensor-map", "wrong mode"),
    ],
)
def test_an_im2col_copy_starts_between_the_corners_of_an_im2col_map(start, mode, kind, message):
    body = f"""mbarrier.init.shared.b64 [%s+128], 1;
    cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes
        [%s], [%m, {{0, {start}, 0}}], [%s+128], {{1}};"""
    args = [sim.TensorMap(np.zeros((2, 8, 8), np.float16), (1, 8, 8), im2col=mode)]
    assert message in hazard(kind, kernel(body, "map m"), block=1, shared_bytes=136, args=args)


def test_a_tma_copy_must_start_on_16_bytes():
    body = """mbarrier.init.shared.b64 [%s+128], 1;
    cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%m, {3}], [%s+128];"""
    args = [sim.TensorMap(np.zeros(64, np.float32), (16,))]
    assert "element 3" in hazard("misaligned", kernel(body, "map m"), block=1, shared_bytes=136, args=args)


def test_a_box_outside_its_tensor_still_touches_the_tensors_base():
    body = """mbarrier.init.shared.b64 [%s+128], 1;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [%s], [%m, {0, 9}], [%s+128];"""
    args = [sim.TensorMap(np.zeros((8, 8), np.float16), (1, 8), offset=-8)]
    message = hazard("out-of-bounds", kernel(body, "map m"), block=1, shared_bytes=136, args=args)
    assert "a box outside its tensor" in message
