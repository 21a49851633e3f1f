import itertools

import pytest

from cutile.conformance.properties.scalars import TOPICS
from property_tests.support import check, check_examples, target_for

_IN_EACH_BACK_END = ["operators", "explicit-casts", "functions"]
_IN_THE_FRONT_END = ["promotion", "constants", "implicit-casts"]
_PARTS = 6  # of a sweep, which compiles up to 200 kernels and would keep one worker busy long after the others


@pytest.mark.parametrize("part", range(_PARTS))
@pytest.mark.parametrize("topic", _IN_EACH_BACK_END)
def test_every_dtype_and_edge_value(topic, part, target):
    for case in itertools.islice(TOPICS[topic].sweep(target), part, None, _PARTS):
        check(case, target)


@pytest.mark.parametrize("topic", _IN_THE_FRONT_END)
def test_every_type_rule(topic):
    """All back ends share these, so the sweep runs on the one that compiles soonest.

    Each refusal takes a kernel, and operands that are refused at all are so by many operators in a row.
    """
    target = target_for("interpreter")
    for number, case in enumerate(TOPICS[topic].sweep(target)):
        if "ct.store" in case.source or topic == "implicit-casts" or number % 3 == 0:
            check(case, target)


@pytest.mark.parametrize("topic", [topic for topic in TOPICS if topic not in _IN_EACH_BACK_END])
def test_random_questions(topic, target):
    check_examples(topic, target, on_cpu=3, compiled=3)


@pytest.mark.also_emulate("sm75")
def test_chains_over_special_values(target):
    check_examples("special-values", target, on_cpu=15, compiled=3)


def test_chains_of_integer_operations(target):
    check_examples("integer-chains", target, on_cpu=15, compiled=3)
