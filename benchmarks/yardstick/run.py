"""Checks and times the same kernels under several implementations, in one run on one GPU.

Each gets the best of a few tile sizes and hints. The implementations are

    cutile                      also with planner choices, as in cutile+portable or cutile+stages=3+persistent=False
    tileir                      cutile's Tile IR back end
    cuda.tile, triton           NVIDIA's compiler and Triton
    torch                       the vendor's library: cuBLAS, cuDNN or flash attention, ATen

cutile gets no hints, since they change none of its code. "ratio" is the first implementation over the fastest peer.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks import timing
from benchmarks.yardstick.cases import CASES
from benchmarks.yardstick.implementations import load_tile_kernels, overriding

PEERS = ("cuda.tile", "triton", "torch")


def configurations(case, implementation):
    """A call for each configuration, by label."""
    if implementation in ("triton", "torch"):
        return {f"#{number}": call for number, call in enumerate(getattr(case, implementation))}
    kernels = load_tile_kernels("cuda.tile" if implementation == "cuda.tile" else "cutile")
    backend = {"backend": "tileir"} if implementation == "tileir" else {}
    calls = {}
    for name, hints, grid, args in case.tile:
        if not (hints and implementation.startswith("cutile")):
            kernel = getattr(kernels, name).replace_hints(**hints, **backend)
            label = f"{timing.integers_among(args)} {hints}"
            calls[label] = partial(kernels.ct.launch, torch.cuda.current_stream(), grid, kernel, args)
    return calls


def first_call_seconds(case, implementation, call):
    """Raises on a wrong result."""
    case.out.fill_(float("nan") if case.out.is_floating_point() else 0)
    with overriding(implementation):
        start = time.perf_counter()
        returned = call()
        elapsed = time.perf_counter() - start
    error = timing.relative_error(returned if isinstance(returned, torch.Tensor) else case.out, case.expected)
    if not error <= case.tolerance:
        raise AssertionError(f"WRONG RESULT, relative error {error:.2g}")
    return elapsed


def check(name, implementations):
    """A record for each configuration that gives the right result. It leaves the disk caches warm."""
    case, records = CASES[name](), []
    for implementation in implementations:
        for label, call in configurations(case, implementation).items():
            try:
                elapsed = first_call_seconds(case, implementation, call)
            except Exception as error:
                print(f"{name} {implementation} {label}: {type(error).__name__}: {str(error)[:160]}", flush=True)
            else:
                records.append({"case": name, "impl": implementation, "config": label, "first_call_s": elapsed})
    return records


def check_in_parallel(names, implementations):
    """Each case has a process of its own, so that it starts with nothing compiled."""
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(min(os.cpu_count(), 12), spawn, max_tasks_per_child=1) as pool:
        checks = {name: pool.submit(check, name, implementations) for name in reversed(names)}  # the slowest first
        return {name: checks[name].result() for name in names}


def race(name, implementations, records, rounds):
    """The rate of each column's best configuration. Adds its own rate to each record."""
    case, entries = CASES[name](), []
    calls = {implementation: configurations(case, implementation) for implementation in implementations}
    for record in records:
        call = calls[record["impl"]][record["config"]]
        first_call_seconds(case, record["impl"], call)
        record["rate"] = case.work / timing.seconds(call)
        entries.append((record, call))
    finalists = {(record["impl"], record["config"]): call for record, call in finalists_among(entries)}
    slowest_first = sorted(timing.in_alternation(finalists, rounds).items(), key=lambda item: -item[1])
    return case.unit, {column: case.work / seconds for (column, _), seconds in slowest_first}


def finalists_among(entries):
    """Each column's best, and its runner-up if one timing cannot tell them apart: the power limit costs a tenth."""
    for column in dict.fromkeys(record["impl"] for record, _ in entries):
        own = sorted((entry for entry in entries if entry[0]["impl"] == column), key=lambda entry: -entry[0]["rate"])
        yield from (entry for entry in own[:2] if entry[0]["rate"] > 0.9 * own[0][0]["rate"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--impl", default="cutile,triton,torch")
    parser.add_argument("--only", default="", help="prefixes of case names")
    parser.add_argument("--rounds", type=int, default=timing.ROUNDS)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    implementations = options.impl.split(",")
    names = [name for name in CASES if name.startswith(tuple(options.only.split(",")))]
    records, results = check_in_parallel(names, implementations), {}

    columns = [*implementations, "ratio"]
    print_row(torch.cuda.get_device_name(), columns)
    for name in names:
        unit, rates = race(name, implementations, records[name], options.rounds)
        fastest_peer = max(rates.get(peer, 0) for peer in PEERS) or float("nan")
        results[name] = rates | {"ratio": rates.get(implementations[0], 0) / fastest_peer}
        print_row(f"{name:18}{unit}", [f"{results[name].get(column, 0):.3f}" for column in columns])
        if options.json:
            options.json.write_text(json.dumps({"results": results, "configurations": records}, indent=1))
    everything = [record for name in names for record in records[name]]
    firsts = [[r["first_call_s"] for r in everything if r["impl"] == each] or [0] for each in implementations]
    print_row("median first call, s", [f"{statistics.median(each):.3f}" for each in firsts])


def print_row(title, cells):
    print(f"{title:27}" + "".join(f" {cell:>10}" for cell in cells), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as caches:
        os.environ |= {"CUDA_TILE_CACHE_DIR": f"{caches}/tile", "TRITON_CACHE_DIR": f"{caches}/triton"}
        main()
