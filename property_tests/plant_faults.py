"""Shows that the suite can fail: plants one fault at a time in a copy of the compiler, and runs the quick tests.

python -m property_tests.plant_faults [NAME ...]

The miscompiles need a GPU, and run only by name. The first programs of one property must find each.
"""

import contextlib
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
        "divisor = min(self.divisor_along(bits), other.divisor_along(bits))",
        "divisor = self.divisor_along(bits)",
    ),
    "mask-off-by-one": ("analysis/facts.py", "case Fn.LT | Fn.GE |", "case Fn.LT | Fn.LE | Fn.GE |"),
    "signed-promotes-with-unsigned": (
        "language/operands.py",
        "a.category is not b.category or a.bitwidth ==",
        "a.bitwidth ==",
    ),
    "aliases-ignored": ("runtime/signatures.py", "if written[first] or written[second]:", "if False:"),
    "carried-values-not-swapped": (
        "backends/cuda/printer/control_flow.py",
        " and all(stored.name != variable.registers.name for variable in variables)",
        "",
    ),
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
        "backends/cuda/lookahead.py",
        "if not (self._precedes_writes(op) if op is load else self._aliasing.is_read_only(op)):",
        "if False:",
    ),
    "reduction-sees-absent-lanes": ("passes/absence/combining.py", "t.masked(x, crossed, identity)", "x"),
    "product-sees-absent-lanes": ("passes/absence/combining.py", "else crossed + moving", "else moving"),
    "accumulator-sees-absent-lanes": ("passes/absence/elementwise.py", "t.masked(term, skipped, identity)", "term"),
    "reduction-sees-a-piece's-padding": ("passes/pieces/combining.py", "hide_padding=True", "hide_padding=False"),
    "store-writes-a-piece's-padding": ("passes/pieces/effects.py", "if not piece.is_padded:", "if True:"),
    "wide-index-narrowed": ("passes/narrowing.py", "op.fn in _NARROWED and fits", "op.fn in _NARROWED"),
    "narrowing-round-trip-removed": ("passes/simplification.py", "wide.bitwidth > narrow.bitwidth", "True"),
}

# What NVVM and ptxas 13.0 get wrong unless the back end avoids it. Only a GPU shows these, and some take two edits.
_PLAIN_COMPARISONS = (
    "backends/cuda/printer/scalars.py",
    'return _call(f"float_{op.fn.label}", _hiding_constants(op, [_widened(dtype, operand) for operand in operands]))',
    "return _infix(op.fn, [_widened(dtype, operand) for operand in operands])",
)
_IN_PAIRS = "backends/cuda/printer/arithmetic.py", "elif op.result.dtype.bitwidth == 16 and"
_CASTS_ONE_BY_ONE = "backends/cuda/printer/casts.py", "if not (high and word(Index())):", "if True:"
MISCOMPILES = {
    "second-select-dropped": [_PLAIN_COMPARISONS],
    "nan-spreads-to-its-neighbour": [_PLAIN_COMPARISONS, (*_IN_PAIRS, f"{_IN_PAIRS[1]} op.fn.name != 'SELECT' and")],
    "half-of-abs-lost": [_CASTS_ONE_BY_ONE, (*_IN_PAIRS, f"{_IN_PAIRS[1]} op.fn.name != 'ABS' and")],
    "wrong-operand-compared": [("backends/cuda/printer/extrema.py", "x in extrema and", "False and")],
    "running-totals-merged": [("backends/cuda/prelude/wgmma.cuh", "scheduling_barrier();", "")],
}
# The property that must find each, and within how many cases. For the others, it is `special-values`.
_FINDERS = {"wrong-operand-compared": ("integer-chains", 200), "running-totals-merged": ("spelled-products", 200)}
EDITS = {name: [edit] for name, edit in FAULTS.items()} | MISCOMPILES


@contextlib.contextmanager
def planted(name):
    """Gives a function that runs Python in a copy of the project that has the fault."""
    with tempfile.TemporaryDirectory() as folder:
        for part in _COPIED:
            shutil.copytree(ROOT / part, Path(folder, part))
        for part in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / part, folder)
        (ROOT / "build").mkdir(exist_ok=True)
        Path(folder, "build").symlink_to(ROOT / "build")  # the emulator's cache, whose keys are hashes of the code
        for file, text, replacement in EDITS[name]:
            path = Path(folder, "cutile", file)
            path.write_text(path.read_text().replace(text, replacement))
        environment = os.environ | {"PYTHONPATH": folder, "SHRINKING_SECONDS": "0", "COLUMNS": "250"}
        yield lambda *arguments: subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
        )


def stale_edits():
    """Those whose text is no longer in its file exactly once."""
    edits = ((name, ROOT / "cutile" / file, text) for name in EDITS for file, text, _ in EDITS[name])
    return [f"{name}: {text!r}" for name, path, text in edits if not path.exists() or path.read_text().count(text) != 1]


def first_failure(name):
    with planted(name) as python:
        if name in MISCOMPILES:
            finder, cases = _FINDERS.get(name, ("special-values", 48))
            options = f"--framework torch --jobs {os.cpu_count()} --seed 0 --only {finder} --cases {cases}"
            done = python("-m", "cutile", "conformance", *options.split(), "--shrinking-seconds", "4")
            failure = re.search(rf"(?s)({finder}.*)", done.stdout)
        else:
            done = python("-m", "pytest", "--exitfirst", "--quiet", *_TESTS)
            failure = re.search(r"^FAILED \S+::(.*)", done.stdout, re.MULTILINE)
    if done.returncode and not failure:
        sys.exit(f"the tests did not run:\n{done.stdout}{done.stderr}")
    return failure[1] if done.returncode else None


if __name__ == "__main__":
    names, caught = sys.argv[1:] or list(FAULTS), 0
    if unknown := set(names) - set(EDITS):
        sys.exit(f"no such fault: {', '.join(unknown)}; there are {', '.join(EDITS)}")
    if stale := stale_edits():
        sys.exit("\n".join(["the compiler no longer has these exactly once:", *stale]))
    for name in names:
        failure = first_failure(name)
        caught += bool(failure)
        print(f"{name}: {failure or 'MISSED'}", flush=True)
    print(f"caught {caught} of {len(names)}")
    sys.exit(caught < len(names))
