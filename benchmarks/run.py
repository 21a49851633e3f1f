"""Checks and times the same work under cutile and its peers, in one run on one GPU.

Each implementation gets the best of a case's configurations. The implementations are

    cutile              also with choices of its planner: cutile+portable, cutile+stages=3+persistent=False,
                        or a sweep such as cutile+threads=128/256/512
    by-hand             in the suite of gradients, hand-written kernels in place of the derived ones
    tileir              cutile's Tile IR back end
    cuda.tile, triton   NVIDIA's compiler and Triton
    torch               the vendor's library (cuBLAS, cuDNN, ATen), or torch.compile

Without a GPU the cases run on the CPU, for which --shrink makes those of the field small enough.
The exit status is 1 if anything that is not a peer's fails.
"""

import argparse
import compileall
import importlib
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import cutile
from benchmarks import implementations, report
from benchmarks.measuring import Job, Settings
from benchmarks.workers import Pool

SUITES = {
    "yardstick": ["benchmarks.yardstick.cases"],
    "gallery": ["benchmarks.gallery.row_cases", "benchmarks.gallery.product_cases"],
    "gradients": ["benchmarks.gradients.cases"],
    "science": ["benchmarks.science.cases"],
    "extents": ["benchmarks.extents.cases"],
    "field-rows": ["benchmarks.field.row_cases"],
    "field-products": ["benchmarks.field.product_cases"],
    "ports": ["benchmarks.ports.cases"],
}


def listed(text):
    return tuple(text.split(","))


def parser_for(description, suites):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--suite", type=listed, default=("",), help=f"prefixes of {', '.join(suites)} (default: all)")
    add("--only", type=listed, default=("",), help="prefixes of the names of cases")
    add("--impl", type=listed, help="implementations, separated by commas")
    add("--quick", action="store_true", help="only cutile unless --impl is given, with its best-known tile sizes")
    add("--rounds", type=int, help=f"of timing (default: {Settings.rounds}, or 3 with --quick)")
    add("--json", type=Path, metavar="FILE", help="write every configuration's figures here, as they come")
    add("--jobs", type=int, default=min(os.cpu_count(), 16), help="worker processes (default: %(default)s)")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for one step of a case (default: %(default)s)")
    add("--seconds", type=float, default=math.inf, help="start no case after this long")
    add("--shrink", type=int, default=1, metavar="N", help="divide the largest extents by N")
    return parser


def settings_from(parser, options, default_implementations):
    chosen = options.impl or (("cutile",) if options.quick else default_implementations)
    try:
        names = tuple(dict.fromkeys(name for each in chosen for name in implementations.expanded(each)))
    except (ValueError, TypeError, SyntaxError) as error:
        parser.error(f"--impl: {error}")
    return Settings(names, options.quick, options.rounds or (3 if options.quick else Settings.rounds))


def jobs_from(parser, options, suites):
    modules = [(suite, module) for suite in suites if suite.startswith(options.suite) for module in suites[suite]]
    jobs = [Job(suite, *case) for suite, module in modules for case in importlib.import_module(module).CASES.items()]
    if not (chosen := [job for job in jobs if job.name.startswith(options.only)]):
        parser.error(f"no case matches; there are {', '.join(job.name for job in jobs) or 'none in such a suite'}")
    return chosen


def measure(jobs, settings, options, show):
    """The results, each of which `show` has been given."""
    compileall.compile_dir(cutile.__path__[0], quiet=1)  # as pip has for the peers, but not if it is editable
    results, start = [], time.monotonic()
    with tempfile.TemporaryDirectory() as cache:  # a first call finds nothing on disk
        os.environ |= {"CUDA_TILE_CACHE_DIR": "off", "TRITON_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        os.environ["BENCHMARK_SHRINK"] = str(options.shrink)
        for result in Pool(jobs, settings, options.jobs, options.timeout).results(options.seconds):
            results.append(result)
            show(result)
            if options.json:
                options.json.write_text(report.as_json(results))
    devices = ", ".join({result.device for result in results if result.device})
    print(f"\n{len(results)} of {len(jobs)} cases in {time.monotonic() - start:.0f} s, on {devices}")
    return results


def exit_status(results):
    own = [
        each for result in results for each in result.configurations if each.implementation not in implementations.PEERS
    ]
    return int(any(each.error for each in (*results, *own)))


def main(argv=None, suites=SUITES):
    parser = parser_for(__doc__, suites)
    parser.add_argument("--rates", action="store_true", help="show TB/s or TFLOP/s in place of microseconds")
    options = parser.parse_args(argv)
    settings, jobs = settings_from(parser, options, ("cutile", "triton", "torch")), jobs_from(parser, options, suites)
    results = measure(jobs, settings, options, report.Table(jobs, settings.implementations, options.rates).add)
    print(*report.summary(results, settings.implementations), sep="\n")
    return exit_status(results)


if __name__ == "__main__":
    sys.exit(main())
