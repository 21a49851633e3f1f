"""Loads a CUDA source into the host process, and runs its kernels."""

import ctypes
import functools
import itertools
import math
import os
import re
import subprocess
import threading

import numpy as np

from tests.emulator import build, translation
from tests.emulator.traffic import Traffic

REGISTERS_PER_SM = 65536
TIME_LIMIT_SEC = 120

_ONE_LAUNCH_AT_A_TIME = threading.Lock()


class Fault(Exception):
    """The kernel did something that a GPU would fault on, hang in or get wrong."""


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("parameters", ctypes.c_void_p),
        ("parameter_bytes", ctypes.c_uint64),
        ("allocations", ctypes.c_void_p),
        ("allocation_count", ctypes.c_uint64),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("cluster_blocks", ctypes.c_uint32),
        ("shared_bytes", ctypes.c_uint32),
        ("registers_per_thread", ctypes.c_uint32),
        ("seed", ctypes.c_uint32),
        ("time_limit_sec", ctypes.c_uint32),
        ("logs_transfers", ctypes.c_uint32),
    )


@functools.cache
def _machine():
    machine = ctypes.CDLL(str(build.machine_library()), os.RTLD_GLOBAL)  # kernels take their models from it
    machine.emulator_launch.restype = ctypes.c_char_p
    machine.emulator_transfers.restype = ctypes.c_void_p
    return machine


def merged_spans(spans):
    """The same bytes, as sorted (start, end) pairs that neither overlap nor touch."""
    merged = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


class Module:
    def __init__(self, source, capability=(9, 0)):
        self.source = source
        host_source, entries = translation.translate(source, capability)
        self.path = build.kernel_library(host_source)
        _machine()
        self.library = ctypes.CDLL(str(self.path))
        self.functions = {entry.name: Function(self, entry) for entry in entries}

    def with_source_lines(self, report):
        """Replaces each @address@ in the report by the source line that is there."""

        @functools.cache
        def describe(address):
            found = subprocess.run(["addr2line", "-e", self.path, address], capture_output=True, text=True, check=True)
            number = re.search(r"kernel\.cu:(\d+)", found.stdout)
            lines = self.source.splitlines()
            if not number or int(number[1]) > len(lines):
                return "an unknown line"
            return f"line {number[1]}: `{lines[int(number[1]) - 1].strip()[:160]}`"

        kept = self.path.with_suffix(".cu")
        kept.write_text(self.source)
        return re.sub(r"@([0-9a-f]+)@", lambda match: describe(match[1]), report) + f"\nThe source is in {kept}"


class Function:
    def __init__(self, module, entry):
        self.module, self.name, self.cluster_blocks = module, entry.name, entry.cluster_blocks
        self.most_threads, self.fewest_blocks = (*entry.launch_bounds, 1)[:2] if entry.launch_bounds else (1024, 1)
        self.address = ctypes.cast(module.library[f"enter_{entry.name}"], ctypes.c_void_p)
        sizes = ctypes.cast(module.library[f"parameter_sizes_{entry.name}"], ctypes.POINTER(ctypes.c_int))
        self.parameter_sizes = list(itertools.takewhile(bool, (sizes[i] for i in itertools.count())))

    def launch(
        self, grid, block, shared_bytes, parameters, spans, *, cluster_blocks=None, seed=None, count_traffic=False
    ):
        """`parameters` are bytes, and `spans` the global memory that the kernel may touch."""
        slot = translation.PARAMETER_SLOT_BYTES
        packed = b"".join(value.ljust(slot, b"\0") for value in parameters)
        buffer = ctypes.create_string_buffer(len(packed) + slot)
        aligned = math.ceil(ctypes.addressof(buffer) / slot) * slot
        ctypes.memmove(aligned, packed, len(packed))
        allocations = np.array(merged_spans(spans), np.uint64)
        request = _Launch(
            entry=self.address,
            parameters=aligned,
            parameter_bytes=len(packed),
            allocations=allocations.ctypes.data,
            allocation_count=len(allocations),
            grid=tuple(grid),
            block=tuple(block),
            cluster_blocks=cluster_blocks or self.cluster_blocks,
            shared_bytes=shared_bytes,
            registers_per_thread=min(REGISTERS_PER_SM // (self.most_threads * self.fewest_blocks) // 8 * 8, 256),
            seed=int(os.environ.get("CUTILE_EMULATOR_SEED", "0")) if seed is None else seed,
            time_limit_sec=TIME_LIMIT_SEC,
            logs_transfers=count_traffic,
        )
        with _ONE_LAUNCH_AT_A_TIME:
            if report := _machine().emulator_launch(ctypes.byref(request)):
                raise Fault(self.module.with_source_lines(f"{self.name}: {report.decode()}"))
            count = ctypes.c_uint64()
            transfers = _machine().emulator_transfers(ctypes.byref(count))
            return Traffic.of_log(transfers, count.value) if count_traffic else None
