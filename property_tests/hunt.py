"""`python -m cutile conformance` on an executor of the tests: `python -m property_tests.hunt emulator-sm80 --help`."""

import argparse
import functools
import os
import sys

from cutile.conformance import command
from property_tests.support import target_for

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m property_tests.hunt")
    parser.add_argument("executor", help="one of those in tests/executors.py")
    parser.add_argument("--with-nvrtc", action="store_true", help="NVRTC must accept what the emulator runs, too")
    command.add_run_options(parser)
    options = parser.parse_args()
    os.environ |= {"CUTILE_VERIFY_IR": "1", "CUDA_TILE_CACHE_DIR": "off"}
    make_target = functools.partial(target_for, options.executor, options.with_nvrtc)
    sys.exit(command.run_and_report(make_target, {"executor": options.executor}, options))
