"""One of two processes that train a model together, on the simulator: `ranks.py RANK STORE`."""

import copy
import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import mlsysc.torch  # noqa: F401

RANKS = 2


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False)

    def forward(self, x):
        return self.down(self.up(x).relu())


def compiled(model, reports):
    return torch.compile(
        model, backend="mlsysc", options={"rest": "error", "device": "sim", "report": reports.append}
    )


def data_parallel(model, mesh, reports):
    # With such small buckets, Dynamo cuts the graph between the layers.
    distributed._DEFAULT_FIRST_BUCKET_BYTES = 64
    return compiled(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-4), reports)


def sharded(model, mesh, reports):
    model.forward = compiled(model.forward, reports)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh, reports):
    return compiled(
        parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()}), reports
    )


def main(rank, store):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    torch.manual_seed(0)
    whole = Layers()
    batches = torch.randn(RANKS, 8, 16)
    for parallel in (data_parallel, sharded, tensor_parallel):
        torch.compiler.reset()
        alone, model, reports = copy.deepcopy(whole), copy.deepcopy(whole), []
        own, seen = (batches[0], batches[0]) if parallel is tensor_parallel else (batches[rank], batches)
        together = parallel(model, mesh, reports)
        result = together(own)
        torch.testing.assert_close(result + 0, alone(own))
        result.square().mean().backward()
        alone(seen).square().mean().backward()
        for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
            gradient = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
            torch.testing.assert_close(gradient, theirs.grad)
        assert {report.graph for report in reports if report.launches} == {"forward", "backward"}, reports
        print(parallel.__name__, flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
