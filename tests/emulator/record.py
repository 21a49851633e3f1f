"""Records every probe on an H100: `python -m tests.emulator.record [OUTPUT.npz]`."""

import concurrent.futures
import sys
from pathlib import Path

import numpy as np

from tests.emulator.probes import PROBES
from tests.executors import Gpu

RECORDING = Path(__file__).with_name("h100.npz")
FORMAT_VERSION = 1


def observe(name):
    return PROBES[name].observe(Gpu())


def record():
    """A fault ruins its process's context, so the probes run in a child that can be replaced."""
    observed, remaining = {}, list(PROBES)
    while remaining:
        with concurrent.futures.ProcessPoolExecutor(1) as child:
            try:
                while remaining:
                    name = remaining.pop(0)
                    observed[name] = child.submit(observe, name).result()
            except Exception as error:
                print(f"{name} failed: {error}", flush=True)
    return observed


if __name__ == "__main__":
    observed = record()
    np.savez_compressed(sys.argv[1] if sys.argv[1:] else RECORDING, format_version=FORMAT_VERSION, **observed)
    print(f"recorded {len(observed)} of {len(PROBES)} probes")
    sys.exit(len(observed) < len(PROBES))
