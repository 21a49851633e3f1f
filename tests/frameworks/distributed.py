"""Two processes share a batch, by gloo over loopback. The op and the kernel reach them by pickle."""

import contextlib
import os
import pickle
import sys

import pytest
import torch
import torch._dynamo
import torch.distributed as distributed
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import cutile as ct
from examples.rms_norm import rms_norm
from tests.frameworks.kernels import scale, times, times_in_place

PROCESSES = 2


def work(rank, rendezvous, pickled):
    norm, kernel = pickle.loads(pickled)
    distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=PROCESSES)
    x, weight = torch.arange(96.0).sin().reshape(8, 12), torch.linspace(1, 2, 12, requires_grad=True)
    (gradient,) = torch.autograd.grad(norm(x.chunk(PROCESSES)[rank], weight).square().mean(), weight)
    distributed.all_reduce(gradient)
    ct.launch(None, 2, kernel, (gradient, gradient, 1 / PROCESSES))
    whole = torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5).square().mean()
    torch.testing.assert_close(gradient, torch.autograd.grad(whole, weight)[0])
    with_dtensors(norm)
    distributed.destroy_process_group()
    os.write(1, b"agrees\n")


def with_dtensors(norm):
    """Seven rows, so that the shards are uneven."""
    mesh = init_device_mesh("cpu", (PROCESSES,))
    x, weight = torch.arange(84.0).sin().reshape(7, 12).requires_grad_(), torch.linspace(1, 2, 12, requires_grad=True)
    result = torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)
    expected = result, *torch.autograd.grad(result.square().sum(), (x, weight))
    cases = [(norm, 0, False), (norm, 1, True), (norm.function, 0, True)]
    for function, axis, is_gathered in [*cases, (torch.compile(norm, backend="aot_eager", fullgraph=True), 0, None)]:
        given = distribute_tensor(x.detach(), mesh, [Shard(axis)]), distribute_tensor(weight.detach(), mesh)
        with CommDebugMode() if is_gathered is not None else contextlib.nullcontext() as counter:
            result = function(*(each.requires_grad_() for each in given))
        assert counter is None or bool(counter.get_total_counts()) == is_gathered
        found = result, *torch.autograd.grad(result.square().sum(), given)
        torch.testing.assert_close([each.full_tensor() for each in found], expected)

    sharded = distribute_tensor(torch.arange(16.0), mesh, [Shard(0)])
    loss = (sharded.clone().requires_grad_() * sharded).sum()
    ct.op(times_in_place, axes="n, n -> n")(sharded, sharded)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    torch.testing.assert_close(sharded.full_tensor(), torch.arange(16.0) ** 2)
    with pytest.raises(NotImplementedError, match="in place only if"):
        times_in_place(sharded, sharded)

    # The result is replicated, and its gradient arrives sharded.
    x = distribute_tensor(ramp := torch.arange(16.0), mesh, [Shard(0)]).requires_grad_()
    is_old = torch.__version__ < "2.13"
    with pytest.raises(NotImplementedError, match="second derivative") if is_old else contextlib.nullcontext():
        (gradient,) = torch.autograd.grad((times(x, x) * x).sum(), x, create_graph=True)
        torch.testing.assert_close(torch.autograd.grad(gradient.sum(), x)[0].full_tensor(), 6 * ramp)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    arguments = sys.argv[1], pickle.dumps((rms_norm, scale.replace_hints(occupancy=2)))
    # Importing PyTorch and its compiler takes longer than all the rest, so the workers inherit them.
    torch.multiprocessing.start_processes(work, arguments, PROCESSES, start_method="fork")
