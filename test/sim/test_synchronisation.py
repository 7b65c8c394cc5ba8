"""Divergence, cp.async, flags between CTAs and the rules for A in registers."""

import numpy as np
import pytest
from simtest import SEEDS, hazard, kernel, regs, small_integers, store_words, wait
from simtest.pipeline import mutated

from mlsysc.runtime import sim


def words(ptx, count=32, **launch):
    """The output of a kernel, which every kind of timing must agree on."""
    outs = [np.zeros(count, np.int32) for _ in SEEDS]
    for seed, out in zip(SEEDS, outs, strict=True):
        sim.launch(ptx, **{"block": 32, "shared_bytes": 1024} | launch, args=[out], seed=seed)
        np.testing.assert_array_equal(out, outs[0])
    return outs[0].tolist()


def test_lanes_meet_again_after_a_cold_block_and_a_loop():
    body = f"""mov.u32 %r1, 0; setp.lt.u32 %p0, %t, 5; @%p0 bra cold;
    joined: add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra joined;
    activemask.b32 %r0; {store_words(0, 1)} ret;
    cold: mov.u32 %r1, 2; bra joined;"""
    assert words(kernel(body)) == [-1] * 32


def test_lanes_may_meet_at_different_barrier_instructions():
    body = f"""setp.lt.u32 %p0, %t, 40; @%p0 bra other;
    setp.eq.u32 %p1, %t, 63; @%p1 st.shared.u32 [%s], 7; barrier.sync 0; bra done;
    other: barrier.sync 0;
    done: ld.shared.u32 %r0, [%s]; {store_words(0, 1)}"""
    assert words(kernel(body), 64, block=64) == [7] * 64


def test_a_lane_may_spin_on_another_of_its_warp():
    body = f"""st.shared.u32 [%s], 0; bar.warp.sync -1; setp.eq.u32 %p0, %t, 31; @%p0 bra set;
    spin: ld.volatile.shared.u32 %r0, [%s]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin;
    set: mov.u32 %r0, 9; st.volatile.shared.u32 [%s], %r0; {store_words(0, 1)}"""
    assert words(kernel(body)) == [9] * 32


def test_exited_warps_do_not_hold_up_a_barrier():
    body = f"""setp.ge.u32 %p0, %t, 16; @%p0 ret; bar.sync 0;
    shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; {store_words(0, 1)}"""
    assert words(kernel(body), 16, block=96) == [lane ^ 1 for lane in range(16)]


def test_a_shuffle_that_some_of_its_lanes_never_reach():
    body = "setp.lt.u32 %p0, %t, 8; @%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, -1; bar.sync 0;"
    assert "shfl.sync.idx.b32 for lanes 8-31" in hazard("deadlock", kernel(body, ""), block=32)


NEIGHBOURS = f"""mad.lo.u32 %r1, %t, 4, %s; xor.b32 %r2, %r1, 4;
st.shared.u32 [%r1], %t; ld.shared.u32 %r3, [%r1];
bar.warp.sync -1; /* written */ ld.shared.u32 %r0, [%r2]; bar.warp.sync -1; /* read */
st.shared.u32 [%r1], 0; {store_words(0, 1)}"""


def test_lanes_exchange_values_through_shared_memory():
    assert words(kernel(f"st.shared.u32 [%s], 5; ld.shared.u32 %r0, [%s]; {store_words(0, 1)}")) == [5] * 32
    assert words(kernel(NEIGHBOURS)) == [lane ^ 1 for lane in range(32)]


@pytest.mark.parametrize("which", ["written", "read"])
def test_lanes_that_do_not_meet_race(which):
    ptx = kernel(mutated(f"bar.warp.sync -1; /* {which}", "/*", text=NEIGHBOURS))
    assert "another of its lanes" in hazard(
        "race", ptx, block=32, shared_bytes=128, args=[np.zeros(32, np.int32)]
    )


def test_one_lane_stores_by_tma_what_the_others_may_not_have_written():
    body = """mad.lo.u32 %r1, %t, 4, %s; st.shared.u32 [%r1], %t; fence.proxy.async; setp.eq.u32 %p0, %t, 0;
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 128;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    assert words(kernel(body.replace("setp", "bar.warp.sync -1; setp"))) == list(range(32))
    assert "lane 1 writes" in hazard(
        "race", kernel(body), block=32, shared_bytes=128, args=[np.zeros(32, np.int32)]
    )


def test_an_indexed_branch():
    body = f"""rem.u32 %r1, %t, 2; table: .branchtargets even, odd; brx.idx %r1, table;
    odd: mov.u32 %r0, 5; bra done; even: mov.u32 %r0, 4; done: {store_words(0, 1)}"""
    assert words(kernel(body)) == [4, 5] * 16


def test_timers_advance():
    body = f"""mov.u64 %d0, %globaltimer; again: mov.u64 %d1, %clock64; sub.u64 %d1, %d1, %d0;
    setp.lt.u64 %p0, %d1, 500; @%p0 bra again; cvt.u32.u64 %r0, %d1; {store_words(0, 1)}"""
    out = np.zeros(32, np.int32)
    sim.launch(kernel(body), block=32, args=[out])
    assert out.min() >= 500


# Warp 0 copies four rows through a ring of one slot, and warp 1 adds them up.
RING = kernel(
    f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+512], 32;
    @%p0 mbarrier.init.shared.b64 [%s+520], 1;
    bar.sync 0; and.b32 %r1, %t, 31; mad.lo.u32 %r2, %r1, 4, %s; mad.wide.u32 %d0, %r1, 4, %in;
    mov.u32 %r0, 0; mov.u32 %r3, 0; setp.ge.u32 %p0, %t, 32; @%p0 bra consume;
    produce: and.b32 %r4, %r3, 1; xor.b32 %r4, %r4, 1; {wait("%s+520", "%r4")}
    cp.async.ca.shared.global [%r2], [%d0], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%s+512];
    add.u64 %d0, %d0, 128; add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 4; @%p0 bra produce; ret;
    consume: and.b32 %r4, %r3, 1; {wait("%s+512", "%r4")} ld.shared.u32 %r5, [%r2]; add.u32 %r0, %r0, %r5;
    bar.warp.sync -1; elect.sync _|%p1, -1; @%p1 mbarrier.arrive.shared.b64 _, [%s+520];
    add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 4; @%p0 bra consume; {store_words(0, 1, "%r1")}""",
    "u64 out, u64 in",
)
BY_BARRIER = "cp.async.mbarrier.arrive.noinc.shared.b64 [%s+512];"
ARRIVE = "mbarrier.arrive.shared.b64 _, [%s+512];"


def ring_arguments():
    return [np.zeros(32, np.int32), small_integers((4, 32), np.int32)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "completion",
    [
        BY_BARRIER,
        BY_BARRIER.replace(".noinc", "") + ARRIVE,
        f"cp.async.commit_group; cp.async.wait_group 0; {ARRIVE}",
        f"cp.async.wait_all; {ARRIVE}",
    ],
)
def test_each_way_to_complete_cp_async(completion, seed):
    out, rows = ring_arguments()
    sim.launch(
        mutated(BY_BARRIER, completion, text=RING), block=64, shared_bytes=528, args=[out, rows], seed=seed
    )
    np.testing.assert_array_equal(out, rows.sum(0))


@pytest.mark.parametrize(
    "wrong", ["", "cp.async.wait_group 0;", "cp.async.commit_group; cp.async.wait_group 1;"]
)
def test_a_cp_async_that_nothing_waits_for(wrong):
    ptx = mutated(BY_BARRIER, wrong + ARRIVE, text=RING)
    assert "may still be in flight" in hazard("race", ptx, block=64, shared_bytes=528, args=ring_arguments)


def test_only_a_strict_launch_wants_a_proxy_fence_after_cp_async():
    body = """cp.async.cg.shared.global [%s], [%out], 16; cp.async.wait_all;
    cp.async.bulk.global.shared::cta.bulk_group [%out+16], [%s], 16;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    out = np.arange(8, dtype=np.int32)
    sim.launch(kernel(body), block=1, shared_bytes=16, args=[out])
    assert out.tolist() == [0, 1, 2, 3] * 2
    hazard("proxy-fence", kernel(body), block=1, shared_bytes=16, args=[out], strict=True)


def test_a_waiter_that_can_be_lapped():
    """Warp 1 only watches, so nothing keeps warp 0 from finishing two phases first."""
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 1; bar.sync 0;
    @%p0 mbarrier.arrive.shared.b64 _, [%s]; {wait("%s", 0)} @%p0 mbarrier.arrive.shared.b64 _, [%s];"""
    assert "warp 1" in hazard("parity deadlock", kernel(body, ""), block=64, shared_bytes=8)


# Each CTA adds one to what the CTA above it passes down, so the first to start must wait for the last.
CHAIN = kernel(
    """mov.u32 %r0, %ctaid.x; mov.u32 %r1, %nctaid.x; sub.u32 %r1, %r1, 1; mov.u32 %r3, 0;
    mad.wide.u32 %flags, %r0, 4, %flags; mad.wide.u32 %out, %r0, 4, %out;
    setp.eq.u32 %p0, %r0, %r1; setp.eq.u32 %p2, %t, 0; @%p0 bra publish;
    @!%p2 bra ready;
    spin: ld.acquire.gpu.global.u32 %r2, [%flags+4]; setp.eq.u32 %p1, %r2, 0; @%p1 bra spin; /* acquired */
    ready: bar.sync 0; ld.global.u32 %r3, [%out+4];
    publish: add.u32 %r3, %r3, 1; setp.eq.u32 %p1, %t, 63; @%p1 st.global.u32 [%out], %r3;
    bar.sync 0; @%p2 st.release.gpu.global.u32 [%flags], 1;""",
    "u64 out, u64 flags",
)
FENCED = ["ld.acquire", "ld.relaxed", "/* acquired */", "fence.acq_rel.gpu;"]
FENCED += ["@%p2 st.release", "fence.acq_rel.gpu; @%p2 st.relaxed"]


def chain_arguments():
    return [np.zeros(8, np.int32), np.zeros(8, np.int32)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("edits", [[], FENCED, ["st.release.gpu.global", "red.release.gpu.global.add"]])
def test_a_cta_may_wait_for_a_later_one(edits, seed):
    out, flags = chain_arguments()
    sim.launch(mutated(*edits, text=CHAIN), grid=8, block=64, args=[out, flags], seed=seed)
    assert out.tolist() == list(range(8, 0, -1))


@pytest.mark.parametrize(
    "edits",
    [
        ["ld.acquire", "ld.relaxed"],
        ["st.release", "st.relaxed"],
        ["release.gpu", "release.cta"],
        ["bar.sync 0; @%p2", "@%p2"],
    ],
)
def test_a_flag_that_orders_nothing(edits):
    launch = {"grid": 8, "block": 64, "args": chain_arguments, "names": ["out", "flags"]}
    assert "out[" in hazard("race", mutated(*edits, text=CHAIN), **launch)


def test_waiting_for_a_cta_that_cannot_become_resident():
    text = hazard("deadlock", CHAIN, grid=8, block=64, shared_bytes=200_000, sms=4, args=chain_arguments)
    assert "for argument 1[4] to change from 0" in text and "4 clusters of the grid cannot start" in text


@pytest.mark.parametrize("spins", [False, True])
def test_a_deadlock_in_a_large_grid_is_not_taken_for_a_loop(spins):
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 1; bar.sync 0;
    setp.ge.u32 %p0, %t, {32 * spins}; @%p0 bra sleep;
    spin: ld.acquire.gpu.global.u32 %r0, [%out]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin;
    sleep: {wait("%s", 0)}"""
    with pytest.raises(sim.Hazard, match="deadlock") as caught:
        sim.launch(kernel(body), grid=1000, block=384, shared_bytes=200_000, args=[np.zeros(1, np.int32)])
    assert ("868 clusters of the grid cannot start" in str(caught.value)) == spins


def test_ctas_that_write_one_element():
    ptx = kernel("mov.u32 %r0, %ctaid.x; st.global.u32 [%out+20], %r0;")
    text = hazard("race", ptx, grid=2, block=1, names=["C"], args=lambda: [np.full((2, 4), 9, np.int32)])
    assert "C[1, 1]" in text and "CTA 0" in text and "CTA 1" in text


def test_neighbouring_bytes_and_equal_values_do_not_race():
    body = """shr.u32 %r0, %t, 5; mad.wide.u32 %d0, %r0, 1, %out;
    st.global.u32 [%out+4], 5; st.global.u8 [%d0], %r0;"""
    assert words(kernel(body), 2, block=128) == [0x03020100, 5]


def test_ping_pong_on_named_barriers():
    body = """shr.u32 %r1, %t, 5; xor.b32 %r2, %r1, 1; mov.u32 %r3, 0;
    setp.eq.u32 %p0, %r1, 1; @%p0 bar.arrive 0, 64;
    turn: bar.sync %r1, 64; ld.global.u32 %r0, [%out]; mad.lo.u32 %r0, %r0, 2, %r1; st.global.u32 [%out], %r0;
    bar.arrive %r2, 64; add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 3; @%p0 bra turn;"""
    assert words(kernel(body), 1, block=64) == [0b010101]


FROM_REGISTERS = kernel(
    f"""shl.b32 %r9, %t, 2; add.u32 %r9, %r9, %s; st.shared.u32 [%r9], 0x3C003C00;
    fence.proxy.async; bar.sync 0;
    bfe.u32 %r9, %s, 4, 14; mov.b64 %d0, {{%r9, 0}}; and.b32 %r4, %t, 0; add.u32 %r4, %r4, 0x3C003C00;
    wgmma.fence.sync.aligned; /* fenced */
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {regs(0, 4)}, {{%r4, %r4, %r4, %r4}}, %d0, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned; /* issued */ wgmma.wait_group.sync.aligned 0;
    cvt.rni.s32.f32 %r0, %r0; {store_words(0, 1)}"""
)


def test_a_in_registers():
    assert words(FROM_REGISTERS, 128, block=128) == [16] * 128


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("/* fenced */", "add.u32 %r4, %r4, 0;", "wgmma-fence"),
        ("/* issued */", "add.u32 %r4, %r4, 0;", "wgmma-wait"),
        ("fence.proxy.async;", "", "proxy-fence"),
        ("bar.sync 0;", "", "race"),
        ("{%r9, 0}", "{%r9, %t}", "divergence"),
    ],
)
def test_misuse_of_a_wgmma(old, new, kind):
    ptx = mutated(old, new, text=FROM_REGISTERS)
    assert "wgmma" in hazard(kind, ptx, block=128, shared_bytes=512, args=[np.zeros(128, np.int32)])


def test_a_read_needs_a_proxy_fence_before_tma_overwrites_it():
    def load(parity):
        return f"""mbarrier.arrive.expect_tx.shared.b64 _, [%s+16], 16;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%out], 16, [%s+16];
        {wait("%s+16", parity)}"""

    def ptx(fence):
        start = "mbarrier.init.shared.b64 [%s+16], 1;"
        return kernel(f"{start} {load(0)} ld.shared.b32 %r0, [%s]; {fence} {load(1)}")

    launch = {"block": 1, "shared_bytes": 24, "args": [np.zeros(4, np.int32)]}
    assert "reads it through the generic proxy" in hazard("proxy-fence", ptx(""), **launch)
    assert sim.launch(ptx("fence.proxy.async.shared::cta;"), **launch).tma_copies == 2


def test_setmaxnreg_goes_the_way_that_it_says():
    body = "setmaxnreg.dec.sync.aligned.u32 40; setmaxnreg.dec.sync.aligned.u32 48;"
    assert "lowers its limit of 40 registers to 48" in hazard("trap", kernel(body, ""), block=128)
