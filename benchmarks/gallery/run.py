"""Checks and times the gallery's kernels, the same algorithms in Triton, and torch, in one run on one GPU.

cutile and Triton each get the best of the same few tile sizes, and Triton also of its warps and stages. cutile gets no
hints. "ratio" is cutile's rate over Triton's. The exit status is 1 if any configuration fails.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch

import cutile as ct
from benchmarks import timing
from benchmarks.gallery import product_cases, row_cases

CASES = row_cases.CASES | product_cases.CASES
IMPLEMENTATIONS = ("cutile", "triton", "torch")


def configurations(case):
    """Yields each one's implementation, label and call."""

    def in_turn(calls):
        for call in calls:
            call()

    for launches in case.cutile:
        _, first_grid, first_args = launches[0]
        label = f"{timing.integers_among(first_args)} on {first_grid}"
        calls = [partial(ct.launch, None, grid, kernel, args) for kernel, grid, args in launches]
        yield "cutile", label, partial(in_turn, calls)
    for number, calls in enumerate(case.triton):
        yield "triton", f"#{number}", partial(in_turn, calls)


def check(case, call, expected):
    for output in case.outputs:
        output[...] = case.initial
    call()
    for number, pair in enumerate(zip(case.outputs, expected, strict=True)):
        if not (error := timing.relative_error(*pair)) <= case.tolerance:
            raise AssertionError(f"WRONG RESULT in output {number}, relative error {error:.2g}")


def measure(name, rounds, parent):
    """Runs in a process of its own. It compiles and checks beside the others, and then waits for its turn to time."""
    torch.set_default_device("cuda")
    case, right, failures = CASES[name](), [], 0
    expected = case.expected or case.torch()
    for implementation, label, call in configurations(case):
        try:
            check(case, call, expected)
            right.append((implementation, label, call))
        except Exception as error:
            print(f"{name} {implementation} {label}: {type(error).__name__}: {str(error)[:200]}", flush=True)
            failures += 1
    torch.cuda.empty_cache()
    parent.send("checked")

    parent.recv()
    tried, best = {}, {"torch": case.torch}
    timed = [(case.work / timing.seconds(call), implementation, label, call) for implementation, label, call in right]
    for rate, implementation, label, call in sorted(timed, key=lambda entry: entry[0]):
        tried[f"{implementation} {label}"], best[implementation] = rate, call
    rates = {each: case.work / seconds for each, seconds in timing.in_alternation(best, rounds).items()}
    ratio = rates["cutile"] / rates["triton"] if {"cutile", "triton"} <= set(rates) else None
    parent.send({"unit": case.unit, **rates, "ratio": ratio, "failures": failures, "configurations": tried})


class Worker:
    """A case's process. A fault or a hang there loses no other case."""

    def __init__(self, name, rounds):
        spawn = multiprocessing.get_context("spawn")
        self.name, (self.pipe, far_end) = name, spawn.Pipe()
        self.process = spawn.Process(target=measure, args=(name, rounds, far_end), daemon=True)
        self.process.start()

    def reply(self, timeout_sec):
        """None if the process has died, or is now killed for being late."""
        try:
            if self.pipe.poll(max(timeout_sec, 0)):
                return self.pipe.recv()
            print(f"{self.name}: timed out", flush=True)
        except EOFError:
            print(f"{self.name}: its process died", flush=True)
        self.process.kill()
        self.process.join()
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="prefixes of case names")
    parser.add_argument("--rounds", type=int, default=timing.ROUNDS)
    parser.add_argument("--timeout", type=float, default=300, help="seconds to compile all cases, and to time each")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(options.only.split(",")))]
    if not names:
        parser.error(f"no case starts with {options.only}; the cases are {', '.join(CASES)}")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")

    workers, deadline = [Worker(name, options.rounds) for name in names], time.monotonic() + options.timeout
    checked = [worker for worker in workers if worker.reply(deadline - time.monotonic())]
    device, results = torch.cuda.get_device_name(), {}
    print(f"{device:29}" + "".join(f"{column:>10}" for column in (*IMPLEMENTATIONS, "ratio")))
    for worker in checked:
        worker.pipe.send("time")
        if result := worker.reply(options.timeout):
            results[worker.name] = result
            cells = "".join(f"{result.get(column) or float('nan'):10.3f}" for column in (*IMPLEMENTATIONS, "ratio"))
            print(f"{worker.name:21}{result['unit']:8}{cells}", flush=True)
            if options.json:
                options.json.write_text(json.dumps({"device": device, "results": results}, indent=1))
    if ratios := [result["ratio"] for result in results.values() if result["ratio"]]:
        mean = statistics.geometric_mean(ratios)
        print(f"{len(ratios)} of {len(names)} cases: geometric mean {mean:.3f}, least {min(ratios):.3f}")
    return len(results) < len(names) or any(result["failures"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
