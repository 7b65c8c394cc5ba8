"""Cluster Launch Control: taking over a cluster that has not started (PTX ISA 9.7.13.17 and 9.7.13.18)."""

from functools import partial

import numpy as np

from ...addressing import locate, require_aligned
from ...decoder import Decoder, instruction
from ...grid import Cluster, Cta, Run, Warp
from ...hazards import Violation
from ...special import coordinates
from ...values import B32, PRED, U32, Array, lane_indices
from .. import phases

RESPONSE_BYTES = 16  # Here they hold x, y, z, and whether the request succeeded.
_SPURIOUS_FAILURE = 0.1  # A request may fail with work still pending.


class _Failure:
    """Whether a request by a cluster has failed, or a CTA has seen that."""

    def __init__(self, owner: Cluster | Cta) -> None:
        self.happened = False


def _respond(cluster: Cluster) -> Array:
    machine, failure = cluster.machine, cluster.unit(_Failure)
    refused = failure.happened or machine.random.random() < _SPURIOUS_FAILURE
    if refused or (index := machine.take_cluster()) is None:
        failure.happened = True
        return np.zeros((1, RESPONSE_BYTES), np.uint8)
    machine.finished_clusters += 1
    machine.note_headway()
    first = np.multiply(coordinates(index, machine.config.clusters), machine.config.cluster)
    return np.array([[*first, 1]], np.uint32).view(np.uint8)


@instruction("clusterlaunchcontrol.try_cancel.async")
def try_cancel(d: Decoder) -> Run:
    space, multicast = d.space(), d.flag("multicast::cluster::all")
    d.choice("mbarrier::complete_tx::bytes")
    d.type("b128")
    target, signal = (d.address(operand) for operand in d.operands(2))

    def run(warp: Warp, lanes: int) -> None:
        if warp.cta.unit(_Failure).happened:
            raise Violation(
                "launch-control", f"{warp.name} asks for more work after its CTA has seen a request fail"
            )
        for at, barrier_at in zip(target(warp, lanes).tolist(), signal(warp, lanes).tolist(), strict=True):
            require_aligned(warp, at, RESPONSE_BYTES, "a response")
            offsets = np.array([locate(warp, space, at, RESPONSE_BYTES, True)[1]])
            offset, response = phases.position(warp, space, barrier_at)[1], _respond(warp.cta.cluster)
            clock = warp.release()
            for cta in warp.cta.cluster.ctas if multicast else [warp.cta]:
                cta.shared.require(offsets[0], offsets[0] + RESPONSE_BYTES, warp.name, True)
                access, move = (
                    warp.async_access("try_cancel", True, ""),
                    partial(cta.shared.write, offsets, response),
                )
                phases.find(warp, cta, offset).deliver(warp, access, clock, offsets, RESPONSE_BYTES, move)

    return run


@instruction("clusterlaunchcontrol.query_cancel")
def query(d: Decoder) -> Run:
    question = d.choice("is_canceled", "get_first_ctaid", *(f"get_first_ctaid::{axis}" for axis in "xyz"))
    dest, response = d.operands(2)
    if question == "is_canceled":
        d.type("pred")
        results = {3: d.dest(dest, PRED)}
    elif question == "get_first_ctaid":
        d.choice("v4")
        d.type("b32")
        results = dict(enumerate(d.dest(item, B32) for item in d.items(dest, 4)))
    else:
        results = {"xyz".index(question[-1]): d.dest(dest, d.type("b32"))}
    slot = d.source(response, d.type("b128"))

    def run(warp: Warp, lanes: int) -> None:
        words = warp.get(slot, U32.dtype).reshape(-1, 4).T.copy()
        if not words[3, lane_indices(lanes)].all():
            warp.cta.unit(_Failure).happened = True
            if question != "is_canceled":
                raise Violation("launch-control", f"{warp.name} reads the CTA of a request that has failed")
        for word, result in results.items():
            warp.put(result, words[word] != 0 if question == "is_canceled" else words[word], lanes)

    return run
