"""Break a right kernel in each way that Hopper kernels get broken, and read the report."""

import pytest
from simtest import SEEDS, gpu, hazard, pipeline, wait
from simtest.pipeline import EMPTY, FULL, LAUNCH, PTX, STAGE, mutated

from mlsysc.runtime import sim

WAIT_FULL, WAIT_EMPTY = wait(f"%bar+{FULL}", "%phase"), wait(f"%bar+{EMPTY}", "%phase")
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
RELEASE = f"@%p1 mbarrier.arrive.shared::cluster.b64 _, [%bar+{EMPTY}];"
MMA_WAIT = "wgmma.wait_group.sync.aligned 0;"

# The edits, the kinds of report that may come first, and what the reports must mention.
MUTATIONS = {
    "too few arrivals": (["], 16;", "], 17;"], "deadlock", "empty[0]", "16 of 17 arrivals", "(producer)"),
    "too many arrivals": (["], 16;", "], 8;"], "arrival-count race", "empty["),
    "every lane arrives": ([RELEASE, RELEASE[5:]], "arrival-count", "empty[0]", "a count of 16"),
    "too many bytes": (
        [f"], {STAGE};", f"], {STAGE + 16};"],
        "deadlock",
        f"{STAGE} of {STAGE + 16} expected bytes",
    ),
    "too few bytes": ([f"], {STAGE};", f"], {STAGE - 4096};"], "byte-count", "full[0]"),
    "bytes of one operand only": ([f"], {STAGE};", "], 16384;"], "byte-count", "full[0]"),
    "no initialisation": (["%first, %t, 0;", "%first, %t, 999;"], "barrier-init", "not initialised"),
    "no barrier after initialisation": ([f"{CLUSTER_SYNC} /* init", "/*"], "barrier-init", "barrier"),
    "only a CTA barrier after it": ([f"{CLUSTER_SYNC} /* init", "bar.sync 0; /*"], "barrier-init", "cluster"),
    "CTA barrier in one role": (
        ["bar.sync %id, 128; /* staged", "bar.sync 0; /*"],
        "deadlock",
        "named barrier 0",
        "256 of 384 threads",
    ),
    "shared named barrier": (
        ["add.u32 %id, %group, 1;", "mov.u32 %id, 1;"],
        "named-barrier race",
        "barrier 1",
    ),
    "a consumer never advances": (
        [
            "add.u32 %tile, %tile, 1; /* advanced */",
            "@%leader add.u32 %tile, %tile, 1; next: setp.eq.u32 %p0, %tile, 0; @%p0 bra next;",
        ],
        "endless-loop",
        "(consumer)",
    ),
    "different trip counts": (
        ["%k, 3; @%p0 bra load", "%k, 2; @%p0 bra load"],
        "deadlock",
        "full[0]",
        "phase 2",
        "gemm.mlir:30",
    ),
    "producer's first parity": (
        ["xor.b32 %phase, %phase, 1;", ""],
        "deadlock",
        "empty[0] in CTA 0 with parity 0",
        "gemm.mlir:20",
    ),
    "consumer's first parity": (
        [WAIT_FULL, f"xor.b32 %phase, %phase, 1; {WAIT_FULL}"],
        "race parity deadlock",
        "full[0]",
        "parity 1",
    ),
    "parity never flips": (
        [WAIT_FULL, wait(f"%bar+{FULL}", 0)],
        "race parity deadlock arrival-count",
        "full[0]",
        "parity 0",
    ),
    "ring restarts with each tile": (
        ["/* consumer's tile */", "mov.u32 %n, 0;", "/* producer's tile */", "mov.u32 %n, 0;"],
        "race parity deadlock arrival-count",
        "parity",
    ),
    "a skipped release": (
        ["%p1, %lane, 2;", "%p1, %lane, 2; setp.ne.and.u32 %p1, %k, 2, %p1;"],
        "deadlock",
        "empty[0]",
    ),
    "no wgmma commit": (["wgmma.commit_group.sync.aligned;", ""], "race", "wgmma", "may still be in flight"),
    "no store commit": (["@%leader cp.async.bulk.commit_group;", ""], "race", "TMA store", "staging["),
    "commit by the other threads": (
        ["@%leader cp.async.bulk.commit_group;", "@!%leader cp.async.bulk.commit_group;"],
        "race",
        "TMA store",
    ),
    "election in every warp": (["@%p0 bra finish; /* one warp */", ""], "arrival-count race", "(producer)"),
    "no proxy fence": (
        ["fence.proxy.async.shared::cta;", ""],
        "proxy-fence",
        "gemm.mlir:41",
        "gemm.mlir:40",
        "stmatrix",
    ),
    "proxy fence in the wrong space": (["async.shared::cta;", "async.global;"], "proxy-fence", "staging["),
    "no barrier before the store": (["bar.sync %id, 128; /* staged", "/*"], "race", "staging[", "TMA store"),
    "staging reused too soon": (
        ["@%leader cp.async.bulk.wait_group.read 0; bar.sync", "bar.sync"],
        "race",
        "cp.async.bulk.wait_group",
    ),
    "only the leader knows it drained": (["bar.sync %id, 128; /* drained", "/*"], "race", "staging["),
    "no wgmma fence": (["wgmma.fence.sync.aligned;", ""], "wgmma-fence", "gemm.mlir:31"),
    "accumulator zeroed after the fence": (
        ["wgmma.fence.sync.aligned;", "wgmma.fence.sync.aligned; mov.b32 %r5, 0; setp.eq.u32 %sum, 0, 0;"],
        "wgmma-fence",
        "accumulator",
    ),
    "accumulator read before the wait": (
        [MMA_WAIT, f"add.f32 %r70, %r3, %r3; {MMA_WAIT}"],
        "wgmma-wait",
        "gemm.mlir:31",
    ),
    "stage released before the wait": (
        [MMA_WAIT, "", "/* released */", MMA_WAIT],
        "race",
        "gemm.mlir:22",
        "gemm.mlir:31",
        "ring[0]",
        "empty[0]",
        "phase 0",
    ),
    "no wait for the empty stage": ([WAIT_EMPTY, ""], "race arrival-count", "(producer)"),
    "no wait for the full stage": ([WAIT_FULL, ""], "race arrival-count", "ring[0]"),
    "descriptor with another swizzle": (
        ["{%r61, 0x40000040}", "{%r61, 0x80000040}"],
        "swizzle",
        "swizzle 64",
        "swizzle 128",
    ),
    "first MMA accumulates": (
        ["setp.ne.u32 %sum, 0, 0;", "setp.eq.u32 %sum, 0, 0;"],
        "poison",
        "a register that nothing wrote",
    ),
    "peer exits early": ([f"finish: {CLUSTER_SYNC}", "finish:"], "early-exit", "arrival"),
    "exit before the store has read": (
        ["@%leader cp.async.bulk.wait_group.read 0; /* last */", ""],
        "early-exit",
        "TMA store",
    ),
    "descriptor beyond shared memory": (
        ["{%r61, 0x40000040}", "{%r61, 0x40000400}"],
        "out-of-bounds",
        "wgmma",
    ),
    "a warp skips the wgmma": (
        ["/* full */", "setp.ge.u32 %p2, %t, 224; @%p2 bra finish;"],
        "deadlock",
        "for warp 7 to issue the same wgmma",
    ),
    "buffer overlaps a barrier": (
        ["/* drained */", f"@%first st.shared.u32 [%s+{FULL}], 0;"],
        "barrier-init",
        "overwritten",
    ),
}

# What the ISA allows, or common practice does.
VARIANTS = {
    "as written": [],
    "one warp releases for its warpgroup": [
        "], 16;",
        "], 4;",
        "setp.lt.u32 %p1, %lane, 2;",
        "and.b32 %r70, %t, 127; setp.lt.u32 %p1, %r70, 2;",
    ],
    "the storing thread fences": [
        "fence.proxy.async.shared::cta; bar.sync %id, 128;",
        "bar.sync %id, 128; @%leader fence.proxy.async;",
    ],
    "copies of an accumulator in flight": [
        MMA_WAIT,
        f"mov.b32 %r70, %r3; mov.b32 %r3, 0; {MMA_WAIT} mov.b32 %r3, %r70;",
    ],
    "a relaxed arrival after an init fence": [
        f"{CLUSTER_SYNC} /* init",
        "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait; /*",
    ],
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_right_kernel_gets_no_report(name):
    for seed in SEEDS:
        args = pipeline.arguments()
        sim.launch(mutated(*VARIANTS[name]), args=args, seed=seed, **LAUNCH)
        assert pipeline.is_right(args)


@pytest.mark.gpu
@pytest.mark.parametrize("name", VARIANTS)
def test_a_right_kernel_is_right_on_the_hardware(name):
    args = pipeline.arguments()
    gpu.launch(mutated(*VARIANTS[name]), args=args, **pipeline.SHAPE)
    assert pipeline.is_right(args)


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_kernel_is_reported(name):
    edits, kinds, *mentions = MUTATIONS[name]
    reports = hazard(kinds, mutated(*edits), args=pipeline.arguments, patience=20_000, **LAUNCH)
    assert not [text for text in mentions if text not in reports], reports


def test_a_race_is_found_on_a_run_whose_numbers_are_right():
    broken, args = mutated(*MUTATIONS["stage released before the wait"][0]), pipeline.arguments()
    sim.launch(broken, args=args, seed=2, check=False, **LAUNCH)
    assert pipeline.is_right(args)
    with pytest.raises(sim.Hazard, match="race"):
        sim.launch(broken, args=args, seed=2, **LAUNCH)


def test_late_timing_turns_a_race_into_wrong_numbers():
    args = pipeline.arguments()
    sim.launch(mutated(*MUTATIONS["staging reused too soon"][0]), args=args, seed=1, check=False, **LAUNCH)
    assert not pipeline.is_right(args)


def test_a_seed_replays_its_report():
    def report(seed):
        with pytest.raises(sim.Hazard) as caught:
            sim.launch(mutated(WAIT_EMPTY, ""), args=pipeline.arguments(), seed=seed, **LAUNCH)
        assert caught.value.seed == seed and f"seed {seed} replays" in str(caught.value)
        return str(caught.value).replace(f"seed {seed}", "")

    reports = [report(seed) for seed in range(8)]
    assert reports == [report(seed) for seed in range(8)]
    assert len(set(reports)) > 1


def test_counters():
    counters = sim.launch(PTX, args=pipeline.arguments(), **LAUNCH)
    steps = 2 * pipeline.TILES * pipeline.STEPS
    assert counters.mmas == steps * 2 * 4
    assert counters.flops == 2 * 256 * 128 * 192
    assert counters.tma_copies == steps * 2 + 8
    assert counters.global_read_bytes == steps * (STAGE - 4096)  # Each CTA loads half of B.
    assert counters.global_written_bytes == 2 * 256 * 128
    assert not counters.bank_conflicts
    assert (counters + counters).as_dict()["opcodes"]["wgmma.fence.sync.aligned"] == 2 * steps * 8

    unswizzled = sim.launch(mutated("xor.b32 %col, %col, %r53;", ""), args=pipeline.arguments(), **LAUNCH)
    assert unswizzled.bank_conflicts == {
        "gemm.mlir:40": counters.opcodes["stmatrix.sync.aligned.m8n8.x4.shared.b16"] * 4 * 7
    }
    assert "at gemm.mlir:40" in str(unswizzled)
