"""A right Hopper GEMM written by hand, for tests to break.

C = A B^T by a cluster of two persistent CTAs that share B by multicast. Each has a producer warp, two
consumer warpgroups, a ring of two stages, and an epilogue through shared memory and TMA.
"""

import numpy as np

from mlsysc.runtime import sim

from . import kernel, regs, small_integers, wait

TILES, STEPS = 2, 3
A_BYTES, B_BYTES, OUT_BYTES = 16384, 8192, 8192
STAGE = A_BYTES + B_BYTES
OUT = 2 * STAGE
FULL = OUT + 2 * OUT_BYTES
EMPTY = FULL + 16

ROLES = [{"name": "consumer", "first_warp": 0, "warps": 8}, {"name": "producer", "first_warp": 8, "warps": 4}]
SHARED = [
    {"name": "ring", "kind": "buffer", "offset": 0, "bytes": OUT, "slots": 2},
    {"name": "staging", "kind": "buffer", "offset": OUT, "bytes": 2 * OUT_BYTES, "slots": 2},
    {"name": "full", "kind": "barrier", "offset": FULL, "bytes": 16, "slots": 2},
    {"name": "empty", "kind": "barrier", "offset": EMPTY, "bytes": 16, "slots": 2},
]

_SLOT = "and.b32 %slot, %n, 1; bfe.u32 %phase, %n, 1, 1; mad.lo.u32 %bar, %slot, 8, %s;"
_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
_MMAS = "\n".join(
    f"wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {regs(0, 32)}, %d0, %d1, %sum, 1, 1, 0, 0;"
    "add.u64 %d0, %d0, 2; add.u64 %d1, %d1, 2; setp.eq.u32 %sum, 0, 0;"
    for _ in range(4)
)
_STAGING = "\n".join(
    " ".join(f"cvt.rn.f16x2.f32 %r{40 + i}, %r{8 * j + 2 * i + 1}, %r{8 * j + 2 * i};" for i in range(4))
    + f"xor.b32 %r50, %r51, {32 * j}; stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r50], {regs(40, 4)};"
    for j in range(4)
)

PTX = kernel(
    f""".reg .b32 %n, %slot, %phase, %bar, %at, %tile, %k, %rank, %group, %lane, %row, %col, %id;
.reg .pred %first, %elected, %sum, %leader;
.loc 1 10 1
mov.u32 %rank, %cluster_ctarank; shr.u32 %group, %t, 7; and.b32 %lane, %t, 31;
mov.u32 %n, 0; mov.u32 %tile, 0; setp.eq.u32 %first, %t, 0;
@%first mbarrier.init.shared.b64 [%s+{FULL}], 1; @%first mbarrier.init.shared.b64 [%s+{FULL + 8}], 1;
@%first mbarrier.init.shared.b64 [%s+{EMPTY}], 16; @%first mbarrier.init.shared.b64 [%s+{EMPTY + 8}], 16;
barrier.cluster.arrive; barrier.cluster.wait; /* initialised */
setp.lt.u32 %p0, %group, 2; @%p0 bra consume;

setp.ge.u32 %p0, %t, 288; @%p0 bra finish; /* one warp */
elect.sync _|%elected, -1; @!%elected bra finish;
produce: mov.u32 %k, 0; /* producer's tile */
load: {_SLOT} xor.b32 %phase, %phase, 1;
.loc 1 20 3
{wait(f"%bar+{EMPTY}", "%phase")} /* empty */
.loc 1 21 3
mbarrier.arrive.expect_tx.shared.b64 _, [%bar+{FULL}], {STAGE};
mad.lo.u32 %at, %slot, {STAGE}, %s; shl.b32 %col, %k, 6; shl.b32 %row, %rank, 7;
.loc 1 22 3
{_LOAD} [%at], [%a, {{%col, %row}}], [%bar+{FULL}];
mad.lo.u32 %at, %rank, {B_BYTES // 2}, %at; shl.b32 %row, %rank, 5; mad.lo.u32 %row, %tile, 64, %row;
{_LOAD}.multicast::cluster [%at+{A_BYTES}], [%b, {{%col, %row}}], [%bar+{FULL}], 3;
add.u32 %n, %n, 1; add.u32 %k, %k, 1; setp.lt.u32 %p0, %k, {STEPS}; @%p0 bra load;
add.u32 %tile, %tile, 1; setp.lt.u32 %p0, %tile, {TILES}; @%p0 bra produce;
bra finish;

consume: mov.u32 %k, 0; setp.ne.u32 %sum, 0, 0; /* consumer's tile */
multiply: {_SLOT}
.loc 1 30 3
{wait(f"%bar+{FULL}", "%phase")} /* full */
mad.lo.u32 %at, %slot, {STAGE}, %s; mad.lo.u32 %r60, %group, {A_BYTES // 2}, %at;
add.u32 %r61, %at, {A_BYTES};
bfe.u32 %r60, %r60, 4, 14; bfe.u32 %r61, %r61, 4, 14;
mov.b64 %d0, {{%r60, 0x40000040}}; mov.b64 %d1, {{%r61, 0x40000040}};
.loc 1 31 3
wgmma.fence.sync.aligned;
{_MMAS}
wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
.loc 1 32 3
setp.lt.u32 %p1, %lane, 2;
@%p1 mapa.shared::cluster.u32 %bar, %bar, %lane;
@%p1 mbarrier.arrive.shared::cluster.b64 _, [%bar+{EMPTY}]; /* released */
add.u32 %n, %n, 1; add.u32 %k, %k, 1; setp.lt.u32 %p0, %k, {STEPS}; @%p0 bra multiply;

.loc 1 40 3
and.b32 %r52, %t, 127; setp.eq.u32 %leader, %r52, 0; add.u32 %id, %group, 1;
@%leader cp.async.bulk.wait_group.read 0; bar.sync %id, 128; /* drained */
mad.lo.u32 %at, %group, {OUT_BYTES}, %s; add.u32 %at, %at, {OUT};
shr.u32 %row, %r52, 5; and.b32 %r53, %lane, 15; mad.lo.u32 %row, %row, 16, %r53;
shr.u32 %col, %lane, 4; and.b32 %r53, %lane, 7; xor.b32 %col, %col, %r53;
mad.lo.u32 %r51, %row, 128, %at; mad.lo.u32 %r51, %col, 16, %r51;
{_STAGING}
fence.proxy.async.shared::cta; bar.sync %id, 128; /* staged */
shl.b32 %col, %tile, 6; shl.b32 %row, %rank, 7; mad.lo.u32 %row, %group, 64, %row;
.loc 1 41 3
@%leader cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%c, {{%col, %row}}], [%at];
@%leader cp.async.bulk.commit_group;
add.u32 %tile, %tile, 1; /* advanced */ setp.lt.u32 %p0, %tile, {TILES}; @%p0 bra consume;
@%leader cp.async.bulk.wait_group.read 0; /* last */

finish: barrier.cluster.arrive; barrier.cluster.wait; /* finished */""",
    "map a, map b, map c",
    top='.file 1 "gemm.mlir"',
)


def mutated(*edits, text=PTX):
    """The kernel after replacing each old text with the new one that follows it."""
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def arguments():
    a, b = (
        small_integers((256, 64 * STEPS), np.float16),
        small_integers((64 * TILES, 64 * STEPS), np.float16, 1),
    )
    c = np.zeros((256, 64 * TILES), np.float16)
    return [
        sim.TensorMap(a, (128, 64), 128),
        sim.TensorMap(b, (32, 64), 128),
        sim.TensorMap(c, (64, 64), 128),
    ]


def is_right(args):
    a, b, c = (arg.array.astype(np.float64) for arg in args)
    return np.array_equal(c, a @ b.T)


SHAPE = {"grid": 2, "cluster": 2, "block": 384, "shared_bytes": EMPTY + 16}
LAUNCH = SHAPE | {"roles": ROLES, "shared": SHARED, "names": ["A", "B", "C"]}
