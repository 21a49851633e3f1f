"""Shows that the suite can fail: plants one fault at a time in a copy of the compiler, and runs the quick tests.

python -m property_tests.plant_faults [NAME ...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_COPIED = ("cutile", "adapters", "tests", "property_tests")
_TESTS = [f"property_tests/test_{name}.py" for name in ("extents", "programs", "atomics", "caching", "scalars")]

# The file under cutile/, the text in it, and what takes its place.
FAULTS = {
    "no-barrier-after-a-store": ("backends/cuda/memory/barriers.py", "return races or ", "return "),
    "no-barrier-between-iterations": ("backends/cuda/memory/barriers.py", "(self._exposed[op]):", "(set()):"),
    "no-barrier-after-a-branch": (
        "backends/cuda/memory/barriers.py",
        "op.then, state) | self",
        "op.then, state) and self",
    ),
    "replicated-atomic": (
        "backends/cuda/printer/atomics.py",
        "conditions = [*is_leader(layout), *addressing.conditions(index)]",
        "conditions = addressing.conditions(index)",
    ),
    "truncating-division": ("backends/cuda/prelude/integer_division.cuh", "? ~quotient", "? 0 - quotient"),
    "every-array-aligned": ("runtime/signatures.py", 'if facts["aligned"] else 1', ""),
    "offset-keeps-alignment": (
        "analysis/facts.py",
        "min(self[op.pointer].divisor, offset_bytes)",
        "self[op.pointer].divisor",
    ),
    "sum-keeps-divisor": (
        "analysis/facts.py",
        "divisor = min(self.known_along(bits).divisor, other.known_along(bits).divisor)",
        "divisor = self.known_along(bits).divisor",
    ),
    "mask-off-by-one": ("analysis/facts.py", "case Fn.LT | Fn.GE |", "case Fn.LT | Fn.LE | Fn.GE |"),
    "signed-promotes-with-unsigned": ("language/operands.py", "a.kind is not b.kind or a.bitwidth ==", "a.bitwidth =="),
    "aliases-ignored": ("runtime/signatures.py", "if written[first] or written[second]:", "if False:"),
    "carried-values-not-swapped": ("backends/cuda/printer/control_flow.py", " and elements not in variables", ""),
    "scan-taken-to-commute": (
        "backends/cuda/printer/combining.py",
        "(own, other) if self.commutes else",
        "(own, other) if True else",
    ),
    "float-padding-copied-as-zero": (
        "backends/cuda/pipelining/rings.py",
        "if not pads_with_zero(load):",
        "if False:",
    ),
    "load-runs-ahead-of-its-store": (
        "backends/cuda/pipelining/lookahead.py",
        "if not (self._precedes_writes(op) if op is load else self._aliasing.is_read_only(op)):",
        "if False:",
    ),
    "reduction-sees-absent-lanes": ("passes/absence/combining.py", "t.masked(tile, crossed, identity)", "tile"),
    "product-sees-absent-lanes": ("passes/absence/combining.py", "for e in crossed + moving", "for e in moving"),
    "accumulator-sees-absent-lanes": ("passes/absence/elementwise.py", "t.masked(term, skipped, identity)", "term"),
    "reduction-sees-a-piece's-padding": ("passes/pieces/combining.py", "hide_padding=True", "hide_padding=False"),
    "store-writes-a-piece's-padding": ("passes/pieces/effects.py", "if not piece.is_padded:", "if True:"),
    "narrowing-round-trip-removed": ("passes/simplification.py", "wide.bitwidth > narrow.bitwidth", "True"),
}


def first_failure(file, text, replacement):
    with tempfile.TemporaryDirectory() as folder:
        for name in _COPIED:
            shutil.copytree(ROOT / name, Path(folder, name))
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        (ROOT / "build").mkdir(exist_ok=True)
        Path(folder, "build").symlink_to(ROOT / "build")  # the emulator's cache, whose keys are hashes of the code
        path = Path(folder, "cutile", file)
        if (source := path.read_text()).count(text) != 1:
            sys.exit(f"{file} no longer has {text!r} exactly once")
        path.write_text(source.replace(text, replacement))
        command = [sys.executable, "-m", "pytest", "--exitfirst", "--quiet", *_TESTS]
        environment = os.environ | {"PYTHONPATH": folder, "SHRINKING_SECONDS": "0", "COLUMNS": "250"}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode and not (failure := re.search(r"^FAILED \S+::(.*)", done.stdout, re.MULTILINE)):
        sys.exit(f"the tests did not run:\n{done.stdout}{done.stderr}")
    return failure[1] if done.returncode else None


if __name__ == "__main__":
    names, caught = sys.argv[1:] or list(FAULTS), 0
    if unknown := set(names) - set(FAULTS):
        sys.exit(f"no such fault: {', '.join(unknown)}; there are {', '.join(FAULTS)}")
    for name in names:
        failure = first_failure(*FAULTS[name])
        caught += bool(failure)
        print(f"{name}: {failure or 'MISSED'}", flush=True)
    print(f"caught {caught} of {len(names)}")
    sys.exit(caught < len(names))
