"""The `pipe.*` attributes that passes put on ops of any dialect. Another name with that prefix is an error.

`pipe.stage`, `pipe.order` and `pipe.role` are public: they make a loop's plan. The rest are internal.
"""

MEANINGS: dict[str, str] = {}


def _declare(name: str, meaning: str) -> str:
    MEANINGS[f"pipe.{name}"] = meaning
    return f"pipe.{name}"


STAGE = _declare("stage", "On an op in a loop: how many iterations it runs behind the newest.")
ORDER = _declare("order", "On an op in a loop: its place in the pipelined body.")
ROLE = _declare(
    "role", "The name of the role that `warp-specialize` moves this op, or this slot's copies, to."
)

WAS_WHILE = _declare(
    "was_while",
    "On a loop: it ends when its flag is false. Any op beside the flag's branch only serves that.",
)
RUN = _declare("run", "On a gather, scatter or copy: how many neighbours its indices let it move at once.")
ASSUMES = _declare("assumes", "The condition on the host's sizes under which `pipe.run` holds.")
BY_ELEMENT = _declare("by_element", "On a copy: it moves one element at a time, and so assumes no alignment.")
IM2COL = _declare(
    "im2col",
    "On a TMA copy: its rows are consecutive pixels of a convolution with these `outputs`, `strides` and "
    "`lower` corner. Its offsets are the first pixel, the tap along each axis, and the first channel.",
)
EVICT_FIRST = _declare(
    "evict_first", "On a copy, load or store: nothing reads its elements soon, so L2 need not keep them."
)
LATER_GROUPS = _declare("later_groups", "On a wait: how many younger cp.async groups may stay in flight.")
ORDERED = _declare("ordered", "On an atomic: it also releases and acquires.")
OVER_CLUSTER = _declare("over_cluster", "On a reduction or a scan: its axis goes on in the next CTA.")
TO_PEERS = _declare(
    "to_peers",
    "On a write whose first axis counts the cluster's CTAs: each CTA gets its part, at the sender's place.",
)
TO_L2 = _declare("to_l2", "On a load whose result is unused: it only brings its elements to L2.")

WHOLE_ROWS = _declare(
    "whole_rows", "On an MMA: each warp holds whole rows, even if warps then repeat each other."
)
AFTER_WORK = _declare(
    "after_work", "On an MMA or its wait: the vector work before it must really be issued first."
)
COMPLETE = _declare("complete", "On a wait for an MMA: an earlier wait has covered it.")
CROWDED = _declare("crowded", "On a role: its tiles leave so few registers that it computes addresses again.")
SKIPPED = _declare("skip_identity", "On arithmetic: skip it while its right operand is the identity.")
PERCENT = _declare("polynomial", "On an exp2: the percentage of its elements to compute by a polynomial.")
IN_PAIRS = _declare("paired", "On a kernel: each long work item has been paired with a short one.")

SCRATCH = _declare("scratch", "On a ring: it is drained as soon as it is filled, so it can share its memory.")
LOOSE = _declare("loose", "On a role's own ring: it has mbarriers, so that the warps can drift apart.")
OVERWRITES = _declare(
    "overwrites",
    "On a ring in tensor memory: the label of the ring of accumulators, its host, whose columns it uses. The "
    "two go round in step. A slot is written once the host's has been read, and the host's is acquired again "
    "only when both have been released.",
)
ALL_PROXIES = _declare("all_proxies", "On a sync: it also orders the threads' accesses with those of TMA.")
BUFFERS = _declare("buffers", "On a ring: where each of its buffers starts.")
BARRIERS = _declare(
    "barriers", "On a ring, or a write to peers: where its `full` and then its `empty` barriers start."
)
SHARED_BYTES = _declare("shared_bytes", "On a kernel: the shared memory that it takes.")
SHARED_MAP = _declare("shared_map", "On a kernel: the names of the parts of that memory, for reports.")
TENSOR_COLUMNS = _declare("tensor_columns", "On a kernel: the columns of tensor memory that it takes.")
TENSOR_ADDRESS = _declare("tensor_address", "On a kernel: where the address of its tensor memory is kept.")
