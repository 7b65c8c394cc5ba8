"""Break a right kernel in each way that Blackwell kernels get broken, and read the report."""

import re

import pytest
from simtest import hazard, pair, wait
from simtest.pair import (
    ACC_FULL,
    ALLOC,
    CLUSTER_SYNC,
    COMMIT,
    EMPTY,
    FREE,
    LAUNCH,
    PTX,
    RELINQUISH,
)
from simtest.pipeline import mutated

from mlsysc.runtime import sim

RELEASE_STAGE, ANNOUNCE = f"{COMMIT} [%bar+{EMPTY}], %both;", f"{COMMIT} [%s+{ACC_FULL}], %both;"
LOAD_ONE = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0}, [%at]; tcgen05.wait::ld.sync.aligned;"
AFTER = "tcgen05.fence::after_thread_sync;"

# The edits, the kinds of report that may come first, and what the reports must mention.
MUTATIONS = {
    "no commit for a stage": ([RELEASE_STAGE, ""], "deadlock", "empty[0]", "(loader)"),
    "no commit for the accumulator": ([ANNOUNCE, ""], "deadlock", "acc_full", "(writer)"),
    "a commit to one CTA of the pair": (
        [ANNOUNCE, ANNOUNCE.replace(", %both;", ", 1;")],
        "deadlock",
        "acc_full",
    ),
    "a plain arrival for a commit": (
        [ANNOUNCE, ANNOUNCE.replace(", %both;", ", 2;") + f"mbarrier.arrive.shared.b64 _, [%s+{ACC_FULL}];"],
        "race",
        "tensor memory",
        "tcgen05.commit",
    ),
    "a commit by a thread that issued nothing": (
        [
            "@!%elected bra finish; /* one lane */",
            "and.b32 %r70, %t, 31; setp.eq.u32 %p3, %r70, 1; setp.eq.and.u32 %p3, %warp, 5, %p3;"
            "or.pred %p4, %p3, %elected; @!%p4 bra finish;",
            "tcgen05.mma",
            "@%elected tcgen05.mma",
            ANNOUNCE,
            f"@%elected {ANNOUNCE}",
            RELEASE_STAGE,
            f"@%p3 {RELEASE_STAGE}",
        ],
        "race",
        "ring[0]",
        "tcgen05.mma",
    ),
    "no election": (["@!%elected bra finish; /* one lane */", ""], "arrival-count", "(loader)"),
    "no wait for the load": (["tcgen05.wait::ld.sync.aligned;", ""], "race", "tcgen05.wait::ld"),
    "no fence after the writer's wait": ([f"{AFTER} shl", "shl"], "tcgen05-fence", "tcgen05.ld", "(writer)"),
    "no fence after the issuer's wait": ([f"{AFTER} mov", "mov"], "tcgen05-fence", "tcgen05.mma", "(mma)"),
    "no fence before the signal": (["tcgen05.fence::before_thread_sync;", ""], "tcgen05-fence", "tcgen05.ld"),
    "accumulator overwritten while live": (
        ["@%more bra write;", f"{LOAD_ONE} @%more bra write;"],
        "race",
        "tcgen05.ld",
        "tcgen05.mma",
    ),
    "Hopper's descriptor": (["{%r60, 0x40004040}", "{%r60, 0x40000040}"], "descriptor", "bits 46 to 48"),
    "another swizzle": (["{%r61, 0x40004040}", "{%r61, 0x80004040}"], "swizzle", "swizzle 64"),
    "a shape for one CTA": ([str(pair.FORM), str(pair.FORM - (12 << 24))], "descriptor", "M = 64"),
    "first MMA accumulates": (
        ["setp.ne.u32 %sum, 0, 0;", "setp.eq.u32 %sum, 0, 0;"],
        "poison",
        "tensor memory",
    ),
    "one lane allocates": (
        [ALLOC, ALLOC.replace("%owner", "%p0")],
        "deadlock",
        "tcgen05.alloc",
        "lanes 1-31",
    ),
    "one CTA allocates": ([ALLOC, "@!%leads bra rest;" + ALLOC + "rest:"], "deadlock", "peer"),
    "an allocation grows": ([ALLOC, ALLOC + ALLOC.replace("32;", "64;")], "tensor-memory", "cannot grow"),
    "more than there is": ([ALLOC, 2 * ALLOC.replace("32;", "512;")], "tensor-memory", "512 of 512"),
    "an odd size": ([ALLOC, ALLOC.replace("32;", "48;")], "tensor-memory", "48 columns"),
    "allocation after relinquishing": ([RELINQUISH, RELINQUISH + ALLOC], "tensor-memory", "relinquished"),
    "a leak": ([FREE, ""], "tensor-memory", "without freeing"),
    "every warp frees": ([FREE, FREE.replace("@%owner", "")], "tensor-memory", "free"),
    "mixed groups": (["permit.cta_group::2", "permit.cta_group::1"], "tensor-memory", "mixes"),
    "freed while in use": (
        [f"{CLUSTER_SYNC} /* finished */ {FREE}", FREE + CLUSTER_SYNC],
        "race tensor-memory",
        "tcgen05.dealloc",
    ),
    "freed while the peer uses it": (
        [f"{CLUSTER_SYNC} /* finished */ {FREE}", "bar.sync 0;" + FREE + CLUSTER_SYNC],
        "race",
        "tcgen05.dealloc",
    ),
    "only a CTA barrier after initialisation": (
        [f"{CLUSTER_SYNC} /* init", "bar.sync 0; /*"],
        "barrier-init",
        "cluster barrier",
    ),
    "another warp's lanes": (["shl.b32 %at, %warp, 21;", "mov.u32 %at, 0;"], "tensor-memory", "reaches only"),
    "columns that are not allocated": ([", [%at];", ", [%at+8];"], "tensor-memory", "not allocated"),
    "the response is read early": ([pair.WAIT_WORK, ""], "race launch-control", "response"),
    "the response is overwritten early": (
        [wait(f"%s+{pair.WORK_EMPTY}", "%phase"), ""],
        "race byte-count",
        "try_cancel",
    ),
    "the CTA of a failed request": (
        ["@%more clusterlaunchcontrol", "clusterlaunchcontrol"],
        "launch-control",
        "failed",
    ),
    "a request after a failure": (
        ["@%more bra schedule;", "bra schedule;"],
        "launch-control",
        "seen a request fail",
    ),
}


def test_the_right_kernel_runs_every_tile_once():
    taken_over = set()
    for seed in range(8):
        args = pair.arguments()
        counters = sim.launch(PTX, args=args, seed=seed, strict=True, **LAUNCH)
        assert pair.is_right(args)
        assert counters.mmas == pair.TILES * pair.STEPS * 4
        taken_over.add(pair.TILES - counters.opcodes["tcgen05.dealloc.cta_group::2.sync.aligned.b32"] // 2)
    assert max(taken_over) > 3 and len(taken_over) > 1


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_kernel_is_reported(name):
    edits, kinds, *mentions = MUTATIONS[name]
    reports = hazard(kinds, mutated(*edits, text=PTX), args=pair.arguments, **LAUNCH)
    assert not [text for text in mentions if text not in reports], reports


def test_a_kernel_without_any_fence_is_reported_only_when_strict():
    bare, args = re.sub(r"tcgen05\.fence::\w+;", "", PTX), pair.arguments()
    sim.launch(bare, args=args, **LAUNCH)
    assert pair.is_right(args)
    hazard("tcgen05-fence", bare, args=pair.arguments, strict=True, **LAUNCH)
