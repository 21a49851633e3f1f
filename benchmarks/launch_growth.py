"""What a million launches, and a million refused ones, add to host memory, device memory and reference counts.

    python benchmarks/launch_growth.py [torch cupy numba jax]

It needs a GPU that nothing else is using, PyTorch and CuPy; JAX and Numba are measured if they are installed.
"""

import contextlib
import resource
import sys
import time
from pathlib import Path

import torch
from launch_cost import N, tile_kernels, vectors_by_library

import cutile as ct

LAUNCHES = 1_000_000


def usage(arrays):
    torch.cuda.synchronize()
    time.sleep(0.1)  # DLPack capsules are released by a thread that polls
    resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resident_bytes, -torch.cuda.mem_get_info()[0], sum(map(sys.getrefcount, arrays))


def report(label, kernel, arguments, refusal=()):
    def launch(count):
        for _ in range(count):
            with contextlib.suppress(refusal):
                ct.launch(None, 1, kernel, arguments)
        return usage(arguments[:3])

    before, after = launch(LAUNCHES // 50), launch(LAUNCHES)
    host_bytes, device_bytes, references = (late - early for early, late in zip(before, after, strict=True))
    print(f"{label:28}host {host_bytes:+9} bytes, device {device_bytes:+} bytes, references {references:+}")


def main():
    add, _ = tile_kernels(ct)
    vectors = vectors_by_library()
    for library, three in vectors.items():
        if not sys.argv[1:] or library.split()[0] in sys.argv[1:]:
            report(library, add, (*three, N))
    report("torch, refused", add, (*vectors["torch"], [N]), TypeError)


if __name__ == "__main__":
    main()
