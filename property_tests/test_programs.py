"""Generated kernels. The numbered ones are those on which the planted faults were measured (plant_faults.py)."""

import pytest

from cutile.conformance.suite import PROPERTIES
from property_tests.support import check, check_examples, target_of

_PER_TEST = 10
_BATCHES = [
    ("streams", [2]),
    ("accesses", range(2)),
    ("products", [0, 1, 2, 6]),
    ("programs", range(6)),
    ("extents", range(1)),
]


@pytest.mark.parametrize(("name", "batch"), [(name, batch) for name, batches in _BATCHES for batch in batches])
def test_numbered_programs(name, batch, target):
    for number in range(batch * _PER_TEST, (batch + 1) * _PER_TEST):
        check(PROPERTIES[name].drawn(target, 0, number), target)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize("name", ["products", "programs"])
def test_random_programs(name, target):
    check_examples(name, target, on_cpu=40, compiled=10)


@pytest.mark.parametrize("name", ["spelled-products", "small-blocks", "pairs", "ports"])
def test_programs_that_compilers_rearrange_for_speed(name, target):
    check_examples(name, target, on_cpu=8, compiled=5)


def test_compiled_code_fuses_and_rounds_as_the_interpreter_does(run):
    check_examples("agreement", target_of(run), on_cpu=8, compiled=8)


def test_derivatives_of_random_programs(target):
    check_examples("derivatives", target, on_cpu=12, compiled=2)
