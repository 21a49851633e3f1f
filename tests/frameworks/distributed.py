"""Two processes share a batch, by gloo over loopback. The op and the kernel reach them by pickle."""

import os
import sys

import torch
import torch.distributed as distributed

import cutile as ct
from examples.rms_norm import rms_norm
from tests.frameworks.kernels import scale

PROCESSES = 2


def work(rank, rendezvous, norm, kernel):
    distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=PROCESSES)
    x, weight = torch.arange(96.0).sin().reshape(8, 12), torch.linspace(1, 2, 12, requires_grad=True)
    (gradient,) = torch.autograd.grad(norm(x.chunk(PROCESSES)[rank], weight).square().mean(), weight)
    distributed.all_reduce(gradient)
    ct.launch(None, 2, kernel, (gradient, gradient, 1 / PROCESSES))
    whole = torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5).square().mean()
    torch.testing.assert_close(gradient, torch.autograd.grad(whole, weight)[0])
    distributed.destroy_process_group()
    os.write(1, b"agrees\n")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(work, (sys.argv[1], rms_norm, scale.replace_hints(occupancy=2)), PROCESSES)
