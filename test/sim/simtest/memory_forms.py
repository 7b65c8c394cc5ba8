"""A small kernel for each form of the instructions that move data or multiply matrices.

Each case takes a launch function and returns an array. Inputs are small integers, so the results are exact.
"""

import itertools
import math

import numpy as np

from mlsysc.runtime import sim

from . import kernel, regs, small_integers, store_words, wait
from .scalar_forms import FLOATS

CASES = {}
DTYPES = FLOATS | {"tf32": np.float32, "s8": np.int8, "u8": np.uint8, "s32": np.int32}
SMEM_BYTES = 16384
SIGNAL = "mbarrier::complete_tx::bytes"
BARRIER = f"%s+{SMEM_BYTES}"


def cases(*variants):
    def register(function):
        for variant in variants:
            variant = variant if isinstance(variant, tuple) else (variant,)
            name = " ".join(map(str, (function.__name__, *variant))).strip()
            CASES[name] = lambda launch, variant=variant: function(launch, *variant)
        return function

    return register


def copy_loop(to_shared, threads):
    """Copy between all of shared memory and `in` or `out`, 16 bytes a thread."""
    move = ("ld.global.v4.b32 {v}, [%d14]; st.shared.v4.b32 [%r251], {v};" if to_shared else
            "ld.shared.v4.b32 {v}, [%r251]; st.global.v4.b32 [%d14], {v};")  # fmt: skip
    return f"""{{ shl.b32 %r250, %t, 4;
    more: add.u32 %r251, %s, %r250; mad.wide.u32 %d14, %r250, 1, {"%in" if to_shared else "%out"};
    {move.format(v=regs(252, 4))}
    add.u32 %r250, %r250, {16 * threads}; setp.lt.u32 %p15, %r250, {SMEM_BYTES}; @%p15 bra more; }}
    fence.proxy.async; bar.sync 0;"""


def image(type, seed=0):
    dtype = np.dtype(DTYPES[type])
    return small_integers(SMEM_BYTES // dtype.itemsize, dtype, seed, low=0 if type == "u8" else -3)


def noise():
    return small_integers(SMEM_BYTES, np.uint8, 7, 0, 250)


def load_words(first, count, source="%in"):
    loads = (f"ld.global.b32 %r{first + i}, [%d13+{4 * i}];" for i in range(count))
    return f"mad.wide.u32 %d13, %t, {4 * count}, {source};\n" + "\n".join(loads)


def run(launch, body, out, *args, params="u64 in", block=32, **options):
    ptx = kernel(body, f"u64 out, {params}")
    launch(ptx, block=block, shared_bytes=SMEM_BYTES + 16, args=[out, *args], **options)
    return out


@cases(*itertools.product(("ld", "st"), (1, 2, 4), ("", ".trans")))
def matrix(launch, direction, count, trans):
    opcode = f"{direction}matrix.sync.aligned.m8n8.x{count}{trans}.shared.b16"
    body = copy_loop(True, 32) + "xor.b32 %r9, %t, 5; mad.lo.u32 %r9, %r9, 48, %s;"
    if direction == "ld":
        body += f"{opcode} {regs(0, count)}, [%r9]; {store_words(0, count)}"
    else:
        body += f"{load_words(0, count)} {opcode} [%r9], {regs(0, count)}; bar.sync 0; {copy_loop(False, 32)}"
    return run(launch, body, np.zeros(SMEM_BYTES, np.uint8), noise())


@cases(
    *[(k, d, "f16", "f16") for k in (8, 16) for d in ("f32", "f16")],
    *[(k, "f32", "bf16", "bf16") for k in (8, 16)],
    *[(k, "f32", "tf32", "tf32") for k in (4, 8)],
    *[(32, "f32", a, b) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")],
    *[(k, "s32", a, b) for k in (16, 32) for a, b in (("s8", "s8"), ("u8", "s8"))],
)
def mma(launch, k, d, a, b):
    words, results = k * np.dtype(DTYPES[a]).itemsize // 16, 2 if d == "f16" else 4
    body = f"""{load_words(0, 2 * words)} {load_words(10, words, "%b")} {load_words(20, results, "%c")}
    mma.sync.aligned.m16n8k{k}.row.col.{d}.{a}.{b}.{d}
      {regs(30, results)}, {regs(0, 2 * words)}, {regs(10, words)}, {regs(20, results)};
    {store_words(30, results)}"""
    inputs = image(a), image(b, 1), image(d, 2)
    return run(launch, body, np.zeros(128, DTYPES[d]), *inputs, params="u64 in, u64 b, u64 c") + 0


def descriptor(register, start, swizzle, leading, stride, base_offset=0):
    fields = (0, 128, 64, 32).index(swizzle) << 62 | base_offset << 49 | stride << 28 | leading << 12
    return f"""add.u32 %r200, %s, {start}; bfe.u32 %r200, %r200, 4, 14;
    cvt.u64.u32 {register}, %r200; or.b64 {register}, {register}, {fields:#x};"""


@cases(
    *[(n, "f32", "f16", swizzle, majors) for swizzle, n in ((0, 24), (32, 40), (64, 72), (128, 96))
      for majors in ("KK", "KN", "MK", "RK", "RN")],
    *[(n, "f32", "bf16", 128 * (n < 256), "KK") for n in (8, 104, 256)],
    *[(32, d, a, swizzle, majors) for swizzle, majors in ((128, "KK"), (64, "RK"))
      for d, a in (("f32", "tf32"), ("f32", "e4m3"), ("f32", "e5m2"), ("s32", "s8"), ("f16", "f16"))],
    (32, "f32", "e4m3", 128, "KK", "mixed"),
    *[(16, "f32", "bf16", 128, "KK", twist)
      for twist in ("negate", "overwrite", "base-offset", "second-row")],
)  # fmt: skip
def wgmma(launch, n, d, a, swizzle, majors, twist=""):
    """`majors` says how A and B are stored: K-major, M- or N-major, or A in Registers."""
    size, count = np.dtype(DTYPES[a]).itemsize, n // (4 if d == "f16" else 2)
    start = {"base-offset": 384, "second-row": 128}.get(twist, 0) + 32 * (swizzle >= 64 and majors[1] == "K")
    strides = {"K": (128, 8 * swizzle or 256)} | dict.fromkeys("MN", (2048, 1024) if swizzle else (128, 384))
    left = regs(210, 4) if majors[0] == "R" else "%d0"
    tail = ["%p0"] + ([] if d == "s32" else ["-1" if twist == "negate" else "1", "1"])
    tail += [str(int(major != "K")) for major in majors.removeprefix("R") if size == 2]
    body = f"""{copy_loop(True, 128)} {load_words(210, 4)} {load_words(0, count, "%c")}
    {descriptor("%d0", 8192, swizzle, *strides.get(majors[0], (16, 16)))}
    {descriptor("%d1", start, swizzle, *strides[majors[1]], 3 * (twist == "base-offset"))}
    setp.ne.u32 %p0, %t, {"%t" if twist == "overwrite" else 999};
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n{n}k{32 // size}.{d}.{a}.{"e5m2" if twist == "mixed" else a}
      {regs(0, count)}, {left}, %d1, {", ".join(tail)};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    {store_words(0, count)}"""
    initial = small_integers(64 * n, DTYPES[d], 3)
    return run(launch, body, np.zeros_like(initial), image(a), initial, params="u64 in, u64 c", block=128) + 0


def coordinates(corner):
    return "{" + ", ".join(map(str, corner[::-1])) + "}"


# Shape, box, corner, swizzle and offset in shared memory.
BOXES = [
    ((100,), (64,), (72,), 0, 0),
    *[
        ((20, 75), (16, max(swizzle, 48 * (not swizzle)) // 2), (9, 56), swizzle, 0)
        for swizzle in (0, 32, 64, 128)
    ],
    ((20, 80), (16, 64), (0, 0), 128, 384),
    ((20, 80), (16, 16), (0, 8), 128, 0),
    ((20, 80), (16, 8), (0, 8), 64, 0),
    ((20, 80), (8, 64), (32, 0), 128, 0),
    ((3, 10, 40), (2, 4, 32), (2, 8, 16), 64, 0),
    ((3, 2, 5, 16), (2, 1, 4, 16), (1, 1, 2, 0), 32, 0),
    ((2, 3, 2, 5, 24), (2, 2, 2, 2, 16), (0, 2, 1, 1, 16), 0, 128),
]


def tensor(shape, box, swizzle, dtype=np.float16):
    """Its rows are padded to 16 bytes."""
    array = small_integers((*shape[:-1], -(-shape[-1] // 8) * 8), dtype, 5, 1, 99)
    return sim.TensorMap(array, box, swizzle, shape=shape)


def expect(size):
    return f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [{BARRIER}], 1;
    fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], {size};"""


@cases(*BOXES, ((20, 80), (16, 64), (-3, -8), 128, 0))
def tma_load(launch, shape, box, corner, swizzle, at):
    body = f"""{copy_loop(True, 32)} {expect(2 * math.prod(box))}
    @%p0 prefetch.tensormap [%m]; createpolicy.fractional.L2::evict_first.b64 %d0, 1.0;
    @%p0 cp.async.bulk.tensor.{len(box)}d.shared::cluster.global.tile.{SIGNAL}.L2::cache_hint
      [%s+{at}], [%m, {coordinates(corner)}], [{BARRIER}], %d0;
    {wait(BARRIER, 0)} {copy_loop(False, 32)}"""
    source = tensor(shape, box, swizzle)
    return run(launch, body, np.zeros(SMEM_BYTES, np.uint8), noise(), source, params="u64 in, map m")


@cases(*BOXES, *[(*BOXES[4], operation) for operation in ("add", "max")])
def tma_store(launch, shape, box, corner, swizzle, at, operation=""):
    opcode = f"cp{'.reduce' * bool(operation)}.async.bulk.tensor.{len(box)}d.global.shared::cta"
    body = f"""{copy_loop(True, 32)} setp.eq.u32 %p0, %t, 0;
    @%p0 {opcode}{operation and "." + operation}.tile.bulk_group [%m, {coordinates(corner)}], [%s+{at}];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    target = tensor(shape, box, swizzle)
    run(launch, body, np.zeros(1), image("f16"), target, params="u64 in, map m")
    return target.array


@cases(())
def multicast_and_peer_access(launch):
    body = f"""{copy_loop(True, 32)} {expect(2 * 1024 + 64)}
    mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r1, %r0, 1024, %s; shl.b32 %r2, %r0, 3; mov.b16 %h0, 3;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.{SIGNAL}.multicast::cluster
      [%r1], [%m, {{0, %r2}}], [{BARRIER}], %h0;
    @%p0 cp.async.bulk.shared::cluster.global.{SIGNAL} [%s+4096], [%in+160], 64, [{BARRIER}];
    xor.b32 %r3, %r0, 1; mad.lo.u32 %r4, %t, 4, %s; mapa.shared::cluster.u32 %r4, %r4, %r3;
    getctarank.shared::cluster.u32 %r5, %r4; add.u32 %r5, %r5, %t; st.shared::cluster.u32 [%r4+8192], %r5;
    {wait(BARRIER, 0)} barrier.cluster.arrive; barrier.cluster.wait;
    mad.wide.u32 %out, %r0, {SMEM_BYTES}, %out; {copy_loop(False, 32)}"""
    out, source = np.zeros(2 * SMEM_BYTES, np.uint8), tensor((20, 80), (8, 64), 128)
    return run(launch, body, out, noise(), source, params="u64 in, map m", grid=2, cluster=2)


@cases(())
def store_to_a_peer_s_barrier(launch):
    body = f"""{copy_loop(True, 32)} {expect(32 * 8 + 64 + 4)}
    mov.u32 %r0, %cluster_ctarank; xor.b32 %r1, %r0, 1; mapa.shared::cluster.u32 %r2, %s, %r1;
    mad.lo.u32 %r3, %t, 8, %r2; add.u32 %r4, %r2, {SMEM_BYTES};
    st.async.shared::cluster.{SIGNAL}.v2.b32 [%r3], {{%t, %r0}}, [%r4];
    @%p0 cp.async.bulk.shared::cluster.shared::cta.{SIGNAL} [%r2+512], [%s+1024], 64, [%r4];
    @%p0 mbarrier.complete_tx.relaxed.cta.shared.b64 [{BARRIER}], 4;
    {wait(BARRIER, 0)} barrier.cluster.arrive; barrier.cluster.wait;
    mad.wide.u32 %out, %r0, {SMEM_BYTES}, %out; {copy_loop(False, 32)}"""
    return run(launch, body, np.zeros(2 * SMEM_BYTES, np.uint8), noise(), grid=2, cluster=2)


@cases(*itertools.product((4, 8, 16), ("group", "barrier")))
def cp_async(launch, size, completion):
    finish = "cp.async.commit_group; cp.async.wait_group 0; bar.sync 0;"
    if completion == "barrier":
        finish = f"cp.async.mbarrier.arrive.noinc.shared.b64 [{BARRIER}]; {wait(BARRIER, 0)}"
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [{BARRIER}], 32; {copy_loop(True, 32)}
    mad.lo.u32 %r0, %t, {size}, %s; mad.wide.u32 %d0, %t, 48, %in; rem.u32 %r1, %t, {size + 1};
    cp.async.{"cg" if size == 16 else "ca"}.shared.global [%r0], [%d0+16], {size}, %r1;
    cp.async.ca.shared.global [%r0+1024], [%d0], {size};
    {finish} {copy_loop(False, 32)}"""
    return run(launch, body, np.zeros(SMEM_BYTES, np.uint8), noise())


@cases(
    *[f"{name}.{type}" for name in ("add", "min", "max") for type in ("s32", "u32", "u64")],
    *["and.b32", "or.b32", "xor.b64", "exch.b32", "cas.b32", "inc.u32", "dec.u32"],
    *["add.f32", "add.noftz.f16x2", "add.noftz.bf16x2"],
)
def atomic(launch, form):
    type = form.split(".")[-1].removesuffix("x2")
    r = "%d" if type.endswith("64") else "%r"
    operands = f"{r}1, {r}2" if form.startswith("cas") else f"{r}1"
    body = f"""mad.wide.u32 %d8, %t, 8, %in; mad.wide.u32 %d9, %t, 8, %out;
    ld.global.b{32 << (r == "%d")} {r}1, [%d8]; ld.global.b{32 << (r == "%d")} {r}2, [%d8+256];
    atom.acq_rel.gpu.global.{form} {r}0, [%d9], {operands}; st.global.b{32 << (r == "%d")} [%d9+256], {r}0;"""
    if form[:3] in ("add", "min", "max", "and", "xor"):
        body += f"red.relaxed.gpu.global.{form} [%out+512], {r}1;"
    dtype = FLOATS.get(type, np.int32)
    return run(launch, body, small_integers(1024, dtype, 1), small_integers(1024, dtype, 2)) + 0


@cases(
    "u8",
    "s8",
    "u16",
    "s16",
    "b8",
    "b16",
    "b32",
    "v2.b8",
    "v2.b16",
    "v4.b16",
    "v2.b32",
    "v4.b32",
    "v2.b64",
    "v4.u8",
)
def load_and_store(launch, type):
    """Through every state space, by its own and by generic addresses."""
    count, bits = (int(type[1]) if type[0] == "v" else 1), int(type.split(".")[-1][1:])
    name = "%d" if bits == 64 else "%r" if count == 1 or bits == 32 else "%h"
    value = "{" + ", ".join(f"{name}{i}" for i in range(count)) + "}"
    body = f""".local .align 16 .b8 frame[32];
    mad.wide.u32 %d8, %t, 16, %in; mad.wide.u32 %d9, %t, 32, %out; mad.lo.u32 %r8, %t, 16, %s;
    cvt.u64.u32 %d10, %r8; cvta.shared.u64 %d10, %d10; mov.u64 %d11, frame; cvta.local.u64 %d11, %d11;
    ld.global.nc.{type} {value}, [%d8]; st.local.{type} [frame+16], {value};
    ld.{type} {value}, [%d11+16]; st.{type} [%d10], {value};
    ld.shared.{type} {value}, [%r8]; st.shared.{type} [%r8+512], {value}; ld.global.{type} {value}, [%d8+16];
    ld.volatile.shared.{type} {value}, [%r8+512]; st.global.{type} [%d9], {value};"""
    if count == 1:
        body += "st.global.b32 [%d9+16], %r0;"
    return run(launch, body, np.zeros(1024, np.uint8), noise())


@cases(())
def role_prologue(launch):
    """The instructions that change no value, and barriers by 64-bit addresses."""
    body = f"""prefetch.param.tensormap [p_m]; griddepcontrol.wait; griddepcontrol.launch_dependents;
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 256; bar.sync 0;
    setp.lt.u32 %p0, %t, 128; @%p0 bra give; setmaxnreg.inc.sync.aligned.u32 72;
    mbarrier.arrive.shared.b64 _, [%s]; bra joined;
    give: setmaxnreg.dec.sync.aligned.u32 56; bar.warp.sync -1;
    mov.u64 %d0, smem; mapa.shared::cluster.u64 %d0, %d0, 0; mbarrier.arrive.shared::cluster.b64 _, [%d0];
    joined: {wait("%s", 0)} mbarrier.test_wait.parity.shared.b64 %p1, [%s], 1;
    selp.b32 %r0, 0, %t, %p1; {store_words(0, 1)}"""
    out, ptx = np.zeros(256, np.int32), kernel(body, "u64 out, map m").replace(") {", ") .maxnreg 64 {", 1)
    launch(ptx, block=256, shared_bytes=8, args=[out, tensor((20, 80), (8, 64), 128)])
    return out


@cases("b8", "s8", "b16", "s16", "b32")
def parameter(launch, type):
    body = f"ld.param.{type} %r0, [p_x]; {store_words(0, 1)}"
    return run(launch, body, np.zeros(32, np.uint32), 0x1234F6F7, params="b32 x")


@cases(())
def barrier_reductions(launch):
    body = f"""rem.u32 %r9, %t, 7; setp.eq.u32 %p0, %r9, 0; bar.red.popc.u32 %r0, 1, %p0;
    bar.red.and.pred %p1, 2, 96, !%p0; bar.red.or.pred %p2, 3, %p0;
    selp.u32 %r1, 1, 0, %p1; selp.u32 %r2, 1, 0, %p2; {store_words(0, 3)}"""
    return run(launch, body, np.zeros(3 * 96, np.uint32), noise(), block=96)
