"""A right Blackwell GEMM written by hand, for tests to break.

C = A B^T by pairs of CTAs, which take over each other's tiles through Cluster Launch Control.
Warps 0 to 3 write back, warp 4 loads and schedules, and warp 5 of the first CTA issues the MMAs.
"""

import numpy as np

from mlsysc.runtime import sim

from . import kernel, regs, small_integers, wait

TILES, STEPS = 7, 3
A_BYTES, B_BYTES = 16384, 2048
STAGE = A_BYTES + B_BYTES
NAMES = ("full", "empty", "acc_full", "acc_empty", "work_full", "work_empty", "response", "columns")
FULL, EMPTY, ACC_FULL, ACC_EMPTY, WORK_FULL, WORK_EMPTY, RESPONSE, COLUMNS = range(
    2 * STAGE, 2 * STAGE + 128, 16
)
COUNTS = {
    FULL: 1,
    FULL + 8: 1,
    EMPTY: 1,
    EMPTY + 8: 1,
    ACC_FULL: 1,
    ACC_EMPTY: 8,
    WORK_FULL: 1,
    WORK_EMPTY: 11,
}
FORM = 256 >> 4 << 24 | 32 >> 3 << 17 | 1 << 4  # M, N, and an f32 accumulator.

ROLES = [
    {"name": name, "first_warp": first, "warps": warps}
    for name, first, warps in (("writer", 0, 4), ("loader", 4, 1), ("mma", 5, 1))
]
SHARED = [{"name": "ring", "offset": 0, "bytes": FULL, "slots": 2}]
SHARED += [
    {"name": name, "offset": FULL + 16 * i, "bytes": 16, "slots": 1 + (i < 2)} for i, name in enumerate(NAMES)
]

_SLOT = f"""and.b32 %slot, %n, 1; bfe.u32 %phase, %n, 1, 1;
mad.lo.u32 %bar, %slot, 8, %s; mad.lo.u32 %at, %slot, {STAGE}, %s;"""
_LOAD = "cp.async.bulk.tensor.2d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
COMMIT = "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64"
ALLOC = f"@%owner tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%s+{COLUMNS}], 32;"
RELINQUISH = "@%owner tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;"
FREE = "@%owner tcgen05.dealloc.cta_group::2.sync.aligned.b32 %tmem, 32;"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
WAIT_WORK = wait(f"%s+{WORK_FULL}", "%turn")
_MMAS = "\n".join(
    f"tcgen05.mma.cta_group::2.kind::f16 [%tmem], %d0, %d1, {FORM}, %sum;"
    "add.u64 %d0, %d0, 2; add.u64 %d1, %d1, 2; setp.eq.u32 %sum, 0, 0;"
    for _ in range(4)
)


def _next_tile(again):
    return f"""{WAIT_WORK} ld.shared.b128 %work, [%s+{RESPONSE}];
clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %more, %work;
@%more clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %first, %work;
fence.proxy.async; bar.warp.sync %lanes;
@%elected mbarrier.arrive.shared::cluster.b64 _, [%lead+{WORK_EMPTY}];
xor.b32 %turn, %turn, 1; @%more bra {again}; bra finish;"""


PTX = kernel(
    f""".reg .b32 %n, %slot, %phase, %bar, %at, %k, %rank, %warp, %row, %col;
.reg .b32 %first, %turn, %lead, %tmem, %lanes; .reg .b128 %work; .reg .b16 %both; mov.b16 %both, 3;
.reg .pred %owner, %elected, %sum, %more, %leads;
mov.u32 %rank, %cluster_ctarank; shr.u32 %warp, %t, 5; mov.u32 %first, %ctaid.x; mov.u32 %n, 0;
mov.u32 %turn, 0; mapa.shared::cluster.u32 %lead, %s, 0; setp.eq.u32 %leads, %rank, 0;
setp.eq.u32 %p0, %t, 0; setp.eq.u32 %owner, %warp, 0; elect.sync _|%elected, -1;
{" ".join(f"@%p0 mbarrier.init.shared.b64 [%s+{at}], {count};" for at, count in COUNTS.items())}
{ALLOC} {RELINQUISH}
{CLUSTER_SYNC} /* initialised */ ld.shared.u32 %tmem, [%s+{COLUMNS}];
mov.u32 %lanes, -1; setp.lt.u32 %p0, %warp, 4; @%p0 bra write;
@!%elected bra finish; /* one lane */ activemask.b32 %lanes;
setp.eq.u32 %p0, %warp, 4; @%p0 bra schedule; @%leads bra accumulate; bra finish;

schedule: mbarrier.arrive.expect_tx.shared.b64 _, [%s+{WORK_FULL}], 16;
mov.u32 %k, 0; @!%leads bra load; xor.b32 %phase, %turn, 1; {wait(f"%s+{WORK_EMPTY}", "%phase")} /* read */
clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::all.b128
  [%s+{RESPONSE}], [%s+{WORK_FULL}];
load: {_SLOT} xor.b32 %phase, %phase, 1; {wait(f"%bar+{EMPTY}", "%phase")}
@%leads mbarrier.arrive.expect_tx.shared.b64 _, [%bar+{FULL}], {2 * STAGE};
mad.lo.u32 %bar, %slot, 8, %lead; shl.b32 %col, %k, 6; shl.b32 %row, %rank, 7;
{_LOAD} [%at], [%a, {{%col, %row}}], [%bar+{FULL}];
or.b32 %row, %first, %rank; shl.b32 %row, %row, 4;
{_LOAD} [%at+{A_BYTES}], [%b, {{%col, %row}}], [%bar+{FULL}];
add.u32 %n, %n, 1; add.u32 %k, %k, 1; setp.lt.u32 %p0, %k, {STEPS}; @%p0 bra load;
{_next_tile("schedule")}

accumulate: xor.b32 %phase, %turn, 1; {wait(f"%s+{ACC_EMPTY}", "%phase")} /* drained */
tcgen05.fence::after_thread_sync; mov.u32 %k, 0; setp.ne.u32 %sum, 0, 0;
multiply: {_SLOT} {wait(f"%bar+{FULL}", "%phase")}
bfe.u32 %r60, %at, 4, 14; add.u32 %r61, %r60, {A_BYTES // 16};
mov.b64 %d0, {{%r60, 0x40004040}}; mov.b64 %d1, {{%r61, 0x40004040}};
{_MMAS}
{COMMIT} [%bar+{EMPTY}], %both;
add.u32 %n, %n, 1; add.u32 %k, %k, 1; setp.lt.u32 %p0, %k, {STEPS}; @%p0 bra multiply;
{COMMIT} [%s+{ACC_FULL}], %both;
{_next_tile("accumulate")}

write: {wait(f"%s+{ACC_FULL}", "%turn")} /* accumulated */
tcgen05.fence::after_thread_sync; shl.b32 %at, %warp, 21; add.u32 %at, %at, %tmem;
tcgen05.ld.sync.aligned.32x32b.x32.b32 {regs(0, 32)}, [%at];
tcgen05.wait::ld.sync.aligned; tcgen05.fence::before_thread_sync;
@%elected mbarrier.arrive.shared::cluster.b64 _, [%lead+{ACC_EMPTY}];
mad.lo.u32 %row, %rank, 128, %t; shr.u32 %col, %first, 1; mad.lo.u32 %row, %row, {TILES}, %col;
mad.wide.u32 %d0, %row, 128, %c;
{" ".join(f"st.global.v4.b32 [%d0+{16 * i}], {regs(4 * i, 4)};" for i in range(8))}
{_next_tile("write")}

finish: {CLUSTER_SYNC} /* finished */ {FREE}""",
    "map a, map b, u64 c",
    target="sm_100a",
)


def arguments():
    a = small_integers((256, 64 * STEPS), np.float16)
    b = small_integers((32 * TILES, 64 * STEPS), np.float16, 1)
    c = sim.Unwritten(np.empty((256, 32 * TILES), np.float32))
    return [sim.TensorMap(a, (128, 64), 128), sim.TensorMap(b, (16, 64), 128), c]


def is_right(args):
    a, b, c = (arg.array.astype(np.float64) for arg in args)
    return np.array_equal(c, a @ b.T)


LAUNCH = {"grid": 2 * TILES, "cluster": 2, "block": 192, "shared_bytes": COLUMNS + 16}
LAUNCH |= {"roles": ROLES, "shared": SHARED}
